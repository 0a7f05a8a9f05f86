"""The staged schedule: the fused schedule's maths, with every intermediate image in memory.

`state` first holds the horizontally blurred rows. They are dead once the gradients exist, so it then holds the forest.
"""

from taichi_canny.kernels.canny.forest import count_tiles, flag_tiles, plant, union_pass
from taichi_canny.kernels.canny.gradient import (
    blur_across,
    descend,
    empty_history,
    replicate_border,
    signed_gradient,
    strongest,
)
from taichi_canny.kernels.canny.holes import Holes, Marks, Strided, may_have_holes, near_holes, reset_alarm
from taichi_canny.kernels.canny.lanes import Arithmetic, columns_inside
from taichi_canny.kernels.canny.output import output_pass
from taichi_canny.kernels.canny.suppression import Thresholds, empty_window, frame_thresholds, suppress_row
from taichi_canny.kernels.canny.tiles import pixels_inside, read_tile
from taichi_canny.kernels.common.bit_tricks import bits_to_bytes, nonzero_bytes, truth
from taichi_canny.kernels.common.memory import (
    Pairs,
    Rows,
    Samples,
    Size,
    Words,
    frame_start,
    read_samples,
    read_words,
    write_samples,
)
from taichi_canny.kernels.common.sharing import ceil_divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Passes, Static

SPAN = 4  # columns per thread in the gradient passes: few, so that a warp's stores fall close together
BAND = 8  # rows per thread


@ti.pyfunc
def blurred_pitch(width, depth):
    """Bytes in a blurred row. Entry i lies between columns i - 1 and i."""
    return (width // SPAN + 1) * SPAN * 2 * depth


@ti.func
def blurred_plane(size: Static, samples: Static):
    """Bytes in a blurred row, and in a channel's rows."""
    pitch = blurred_pitch(size.width, samples.depth)
    return pitch, pitch * size.height


@ti.func
def next_row_near_holes(near: Static, holes: Static, size: Static, frame, y, x, reach: Static):
    """For a thread that asks at every row of its band. `near` holds the rest of the tile."""
    if y & 3 == 0:
        near = near_holes(holes, size, frame, y, x, reach)
    return (near >> ti.u32(8 * (y & 3))) & 0xFF


@ti.func
def horizontal_pass(
    src: Static,
    src_at: Static,
    holes: Static,
    state: Static,
    size: Static,
    samples: Static,
    maths: Static,
    grid: Static,
):
    radius = ti.static(maths.aperture // 2)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        bands, strips = ceil_divide(size.height, BAND), size.width // SPAN + 1
        reset_alarm(holes, worker == 0 and size.frames > 0)
        pitch, plane = blurred_plane(size, samples)
        item, stop, step = share(worker, size.frames * bands * strips, grid)
        while item < stop:
            frame, band, strip = locate(item, bands, strips)
            x, start = strip * SPAN, frame_start(src_at, size, frame)
            inside = columns_inside(x - radius, size.width, SPAN + 2 * radius - 1, maths)
            for y in range(band * BAND, ti.min((band + 1) * BAND, size.height)):
                row = start + y * src_at.row
                pixels = read_samples(src, row, src_at.plane, size.width, x - radius, inside.n, samples, 0)
                for channel in ti.static(range(samples.channels)):
                    if x == 0:
                        replicate_border(pixels[channel], inside, radius)
                    # The last strip may start just past the image.
                    blurred = blur_across(
                        pixels[channel], inside, radius - 1, x > 0 and x + inside.n > size.width, maths
                    )
                    target = (frame * samples.channels + channel) * plane + y * pitch
                    write_samples(state, target, size.width + 1, x, blurred, 2 * samples.depth)
            item += step


@ti.func
def vertical_pass(
    state: Static,
    dx: Static,
    dx_at: Static,
    dy: Static,
    dy_at: Static,
    holes: Static,
    size: Static,
    samples: Static,
    maths: Static,
    grid: Static,
):
    radius, blurred = ti.static(maths.aperture // 2, Samples(2 * samples.depth, samples.channels))
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        bands, strips = ceil_divide(size.height, BAND), ceil_divide(size.width, SPAN)
        pitch, plane = blurred_plane(size, samples)
        item, stop, step = share(worker, size.frames * bands * strips, grid)
        while item < stop:
            frame, band, strip = locate(item, bands, strips)
            top, x = band * BAND, strip * SPAN
            dx_start, dy_start = frame_start(dx_at, size, frame), frame_start(dy_at, size, frame)
            is_doubtful, near = may_have_holes(holes), ti.u32(0)
            histories = [empty_history(SPAN + 1, maths) for _ in ti.static(range(samples.channels))]
            for y in range(top - 2 * radius, ti.min(top + BAND, size.height)):
                row = frame * samples.channels * plane + ti.max(ti.min(y + radius, size.height - 1), 0) * pitch
                rows = read_samples(state, row, plane, size.width + 1, x, SPAN + 1, blurred, 0)
                slopes = [descend(histories[c], rows[c], maths) for c in ti.static(range(samples.channels))]
                gradient = strongest(slopes, maths)
                if y >= top:
                    along_x, along_y = signed_gradient(gradient)
                    if is_doubtful:
                        blind = next_row_near_holes(near, holes, size, frame, y, x, radius)
                        known = ti.Vector([((blind >> k) & 1) - 1 for k in ti.static(range(SPAN))])
                        along_x, along_y = along_x & known, along_y & known
                    write_samples(dx, dx_start + y * dx_at.row, size.width, x, along_x, blurred.depth)
                    write_samples(dy, dy_start + y * dy_at.row, size.width, x, along_y, blurred.depth)
            item += step


@ti.func
def tile_pass(labels: Static, labels_at: Static, state: Static, size: Static, grid: Static):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        down, across, tiles = count_tiles(size)
        tile, stop, step = share(worker, tiles, grid)
        while tile < stop:
            frame, tile_row, column = locate(tile, down, across)
            words = read_tile(labels, labels_at, size, frame, 4 * tile_row, 8 * column)
            inside = pixels_inside(size, 4 * tile_row, 8 * column)
            plant(state, tile, tiles, nonzero_bytes(words) & inside, nonzero_bytes(words & ti.u32(0xFEFEFEFE)) & inside)
            tile += step


@ti.kernel
def stages(
    src: Words,
    src_at: Rows,
    dx: Words,
    dx_at: Rows,
    dy: Words,
    dy_at: Rows,
    labels: Words,
    labels_at: Rows,
    dst: Words,
    dst_words: Words,
    dst_pairs: Pairs,
    dst_at: Rows,
    stores: I32,
    state: Words,
    size: Size,
    thresholds: Thresholds,
    table: Words,
    mask: Words,
    mask_at: Rows,
    holes: Words,
    holes_at: Strided,
    alarm: Words,
    samples: Samples,
    marks: Marks,
    gradients: Samples,  # the samples of dx and dy
    maths: Arithmetic,
    per_frame: bool,
    masked: bool,
    grid: Grid,
    passes: Passes("horizontal", "vertical", "suppress", "tile", "union", "flag", "output"),
):
    missing = ti.static(Holes(holes, holes_at, marks, alarm, alarm_word=1))
    if ti.static("horizontal" in passes):
        horizontal_pass(src, src_at, missing, state, size, samples, maths, grid)
    if ti.static("vertical" in passes):
        vertical_pass(state, dx, dx_at, dy, dy_at, missing, size, samples, maths, grid)
    if ti.static("suppress" in passes):
        columns = ti.static(maths.span + 2)
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            bands, strips = ceil_divide(size.height, BAND), ceil_divide(size.width, maths.span)
            item, stop, step = share(worker, size.frames * bands * strips, grid)
            while item < stop:
                frame, band, strip = locate(item, bands, strips)
                top, x = band * BAND, strip * maths.span
                dx_start, dy_start = frame_start(dx_at, size, frame), frame_start(dy_at, size, frame)
                labels_start = frame_start(labels_at, size, frame)
                low, high = frame_thresholds(thresholds, table, frame, per_frame, maths)
                inside, window = columns_inside(x - 1, size.width, columns, maths), empty_window(maths)
                is_doubtful, near = may_have_holes(missing), ti.u32(0)
                for y in range(top - 2, ti.min(top + BAND, size.height)):
                    below = ti.max(ti.min(y + 1, size.height - 1), 0)
                    dx_row, dy_row = dx_start + below * dx_at.row, dy_start + below * dy_at.row
                    along_x = read_samples(dx, dx_row, dx_at.plane, size.width, x - 1, columns, gradients, 0)
                    along_y = read_samples(dy, dy_row, dy_at.plane, size.width, x - 1, columns, gradients, 0)
                    gradient = strongest([[along_x[c], along_y[c]] for c in ti.static(range(len(along_x)))], maths)
                    counted = inside & truth(below == y + 1)
                    weak, strong = suppress_row(window, gradient, counted, y >= top, low, high, maths, not maths.wide)
                    if y >= top:
                        if is_doubtful:
                            weak &= ~next_row_near_holes(near, missing, size, frame, y, x, maths.margin)
                        if ti.static(masked):
                            row = frame_start(mask_at, size, frame) + y * mask_at.row
                            weak &= nonzero_bytes(read_words(mask, row, size.width, x, maths.span // 4))
                        for k in ti.static(range(0, maths.span, 4)):
                            if x + k < size.width:
                                word = bits_to_bytes(weak >> k) + bits_to_bytes((weak & strong) >> k)
                                labels[(labels_start + y * labels_at.row + x + k) >> 2] = word
                item += step
    if ti.static("tile" in passes):
        tile_pass(labels, labels_at, state, size, grid)
    if ti.static("union" in passes):
        union_pass(state, size, grid)
    if ti.static("flag" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            flag_tiles(state, size, worker, grid)
    if ti.static("output" in passes):
        output_pass(state, (dst, dst_words, dst_pairs), dst_at, stores, size, True, grid)
