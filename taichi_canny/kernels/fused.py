"""The fused schedule: from pixels to bit tiles in one pass, then union and output."""

import taichi as ti

from taichi_canny.kernels.forest import count_tiles, flag_pass, output_pass, plant, union_pass
from taichi_canny.kernels.gradient import (
    descend,
    empty_gradient,
    empty_history,
    keep_strongest,
    pair_sums,
    replicate_border,
)
from taichi_canny.kernels.lanes import columns_inside, truth
from taichi_canny.kernels.suppression import Thresholds, empty_window, frame_thresholds, mask_bits, suppress_row
from taichi_canny.kernels.words import Rows, Size, Static, Words, ceil_divide, frame_start, locate, read_samples, share


@ti.kernel
def canny(
    src: Words,
    src_at: Rows,
    dst: Words,
    dst_at: Rows,
    state: Words,
    size: Size,
    band: ti.i32,  # rows per thread, a multiple of 4
    thresholds: Thresholds,
    table: Words,
    mask: Words,
    mask_at: Rows,
    samples: Static,
    maths: Static,
    per_frame: Static,
    masked: Static,
    tidy: Static,
    grid: Static,
    passes: Static,
):
    if ti.static("classify" in passes):
        # Each thread slides down a strip with its rows in registers, and plants a row of tiles every four rows.
        margin, columns = ti.static(maths.aperture // 2 + 1, maths.span + 2)
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            down, across, tiles = count_tiles(size)
            bands, strips = ceil_divide(size.height, band), ceil_divide(size.width, maths.strip)
            item, stop, step = share(worker, size.frames * bands * strips, grid.heavy)
            while item < stop:
                frame, band_index, strip = locate(item, bands, strips)
                top, x, start = band_index * band, strip * maths.strip, frame_start(src_at, size, frame)
                low, high = frame_thresholds(thresholds, table, frame, per_frame, maths)
                inside = columns_inside(x - margin, size.width, maths.span + 2 * margin, maths)
                histories = [empty_history(columns + 1, maths) for _ in ti.static(range(samples.channels))]
                window = empty_window(maths)
                candidates, strong = ti.Vector.zero(ti.u32, 2), ti.Vector.zero(ti.u32, 2)
                # Reading row y + margin gives the gradient of row y + 1, which decides row y.
                for y in range(top - 2 * margin, ti.min(top + band, 4 * down)):
                    row = start + ti.max(ti.min(y + margin, size.height - 1), 0) * src_at.row
                    pixels = read_samples(
                        src, row, src_at.plane, size.width, x - margin, inside.n, samples, maths.strip - maths.span
                    )
                    gradient = empty_gradient(columns, maths)
                    for channel in ti.static(range(samples.channels)):
                        replicate_border(pixels[channel], inside, margin)
                        dx, dy = descend(histories[channel], pair_sums(pixels[channel], maths.aperture - 2), maths)
                        keep_strongest(gradient, dx, dy, channel, maths)
                    counted = inside[margin - 1 : margin - 1 + columns] & truth(ti.u32(y + 1) < ti.u32(size.height))
                    above_low, above_high = suppress_row(window, gradient, counted, y >= top, low, high, maths, False)
                    if ti.static(masked):
                        if above_low:
                            above_low &= mask_bits(mask, mask_at, size, frame, y, x, maths)
                            above_high &= above_low
                    candidates = (candidates >> 8) | (ti.Vector([above_low, above_low >> 8]) << 24)
                    strong = (strong >> 8) | (ti.Vector([above_high, above_high >> 8]) << 24)
                    if (y >= top) & ((y & 3) == 3):
                        for k in ti.static(range(maths.strip // 8)):
                            if (x >> 3) + k < across:
                                tile = (frame * down + (y >> 2)) * across + (x >> 3) + k
                                plant(state, tile, tiles, candidates[k], strong[k])
                item += step
    if ti.static("union" in passes):
        union_pass(state, size, grid)
    if ti.static("flag" in passes):
        flag_pass(state, size, grid)
    if ti.static("output" in passes):
        output_pass(state, dst, dst_at, size, not tidy, tidy, grid)
