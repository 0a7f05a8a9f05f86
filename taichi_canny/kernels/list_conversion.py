"""The conversion pass for a list: each image, with any strides, to a dense one at its place among the list's pixels."""

from taichi_canny.kernels.common.image_list import (
    BLOCK_PIXELS,
    FIRST_PIXEL,
    HEIGHT,
    Listing,
    entries,
    find_row,
    share_window,
)
from taichi_canny.kernels.common.memory import Words
from taichi_canny.kernels.common.samples import Range, read_sample
from taichi_canny.kernels.common.sharing import divide, locate
from taichi_canny.kernels.conversion import GPU_NEIGHBOURS, Conversion, convert_sample, raise_alarm
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid


@ti.kernel
def convert_list(
    src: Words,
    dst: Words,
    images: Words,
    listing: Listing,
    table: Words,
    alarm: Words,
    limits: Range,
    source_columns: int,
    planar: bool,  # the target's axes are C, H and W, or else H, W and C
    how: Conversion,  # its group is the number of channels
    grid: Grid,
):
    # An item is a thread's words in one block of an image. On a GPU, neighbouring threads take neighbouring words.
    neighbours, each = ti.static(1 if grid.contiguous else GPU_NEIGHBOURS, 4 // how.target_depth)
    unit, block_samples = ti.static(BLOCK_PIXELS // neighbours, BLOCK_PIXELS * how.group)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share_window(worker, images, listing, FIRST_PIXEL, unit, grid)
        largest = ti.u32(0)
        while item < stop:
            row, first_pixel = find_row(images, listing, FIRST_PIXEL, item * unit)
            height, width = entries(images, listing, HEIGHT, 2, row)
            offset, by_row, by_plane, by_column = entries(images, listing, source_columns, 4, row)
            lengths, strides = ti.Vector([width, how.group]), ti.Vector([by_row, by_column, by_plane])
            if ti.static(planar):
                lengths, strides = ti.Vector([height, width]), ti.Vector([by_plane, by_row, by_column])
            block, lane = divide(item, neighbours)
            start, samples = first_pixel * how.group, height * width * how.group
            sample = block * block_samples + lane * each - start
            end = (block + 1) * block_samples - start  # past the image, the rest of its last block is cleared
            while sample < end:
                outer, middle, inner = locate(sample, lengths[0], lengths[1])
                word = ti.u32(0)
                for k in ti.static(range(each)):
                    if sample + k < samples:
                        address = offset + outer * strides[0] + middle * strides[1] + inner * strides[2]
                        bits = read_sample(src, address, how.source_depth)
                        bits = convert_sample(bits, table, 0, limits, largest, how, grid)
                        word |= bits << (8 * how.target_depth * k)
                    inner += 1
                    if inner == lengths[1]:
                        middle, inner = middle + 1, 0
                        if middle == lengths[0]:
                            outer, middle = outer + 1, 0
                dst[(start + sample) >> ti.static(each // 2)] = word
                sample += neighbours * each
            item += step
        raise_alarm(alarm, largest, how)
