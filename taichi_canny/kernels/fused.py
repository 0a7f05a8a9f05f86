"""The fused schedule: from pixels to bit tiles in one pass, then union and output."""

import taichi as ti

from taichi_canny.kernels.forest import count_tiles, plant, union_pass
from taichi_canny.kernels.gradient import empty_history, row_slopes, strongest
from taichi_canny.kernels.lanes import columns_inside, truth
from taichi_canny.kernels.output import output_pass
from taichi_canny.kernels.suppression import Thresholds, empty_window, frame_thresholds, suppress_row
from taichi_canny.kernels.tiles import read_tile
from taichi_canny.kernels.words import (
    Pairs,
    Rows,
    Size,
    Static,
    Words,
    ceil_divide,
    fetch_samples,
    frame_start,
    locate,
    nonzero_bytes,
    share,
    unpack_samples,
)


@ti.kernel
def canny(
    src: Words,
    src_at: Rows,
    dst: Words,
    dst_words: Words,
    dst_pairs: Pairs,
    dst_at: Rows,
    stores: ti.i32,
    state: Words,
    size: Size,  # its band is a multiple of 4
    thresholds: Thresholds,
    table: Words,
    mask: Words,
    mask_at: Rows,
    samples: Static,
    maths: Static,
    per_frame: Static,
    masked: Static,
    grid: Static,
    passes: Static,
):
    if ti.static("classify" in passes):
        # Each thread slides down a strip one tile wide, with its rows in registers, and plants a tile every four rows.
        margin, columns = ti.static(maths.aperture // 2 + 1, maths.span + 2)
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            down, across, tiles = count_tiles(size)
            height, width, pitch, band = size.height, size.width, src_at.row, size.band
            bands = ceil_divide(height, band)
            item, stop, step = share(worker, size.frames * bands * across, grid.heavy)
            while item < stop:
                frame, band_index, strip = locate(item, bands, across)
                top, x, start = band_index * band, 8 * strip, frame_start(src_at, size, frame)
                low, high = frame_thresholds(thresholds, table, frame, per_frame, maths)
                inside = columns_inside(x - margin, width, maths.span + 2 * margin, maths)
                at_border = x == 0 or x + 8 + margin > width
                histories = [empty_history(columns + 1, maths) for _ in ti.static(range(samples.channels))]
                window = empty_window(maths)
                candidates, strong = ti.u32(0), ti.u32(0)
                row = start + ti.max(top - margin, 0) * pitch
                ahead = fetch_samples(src, row, src_at.plane, width, x - margin, 8 + 2 * margin, samples)
                # Row y + margin gives the gradient of row y + 1, which decides row y.
                for y in range(top - 2 * margin, ti.min(top + band, 4 * down)):
                    pixels = unpack_samples(ahead, inside.n, samples, 8 - maths.span)
                    # The next row loads while this one is worked on.
                    row = start + ti.max(ti.min(y + margin + 1, height - 1), 0) * pitch
                    fetched = fetch_samples(src, row, src_at.plane, width, x - margin, 8 + 2 * margin, samples)
                    for k in ti.static(range(len(ahead))):
                        ahead[k][0], ahead[k][1] = fetched[k]
                    slopes = row_slopes(histories, pixels, inside, margin, at_border, maths)
                    if y >= top - 2:
                        gradient = strongest(slopes, maths)
                        counted = inside[margin - 1 : margin - 1 + columns] & truth(ti.u32(y + 1) < ti.u32(height))
                        peaks, above_high = suppress_row(window, gradient, counted, y >= top, low, high, maths, False)
                        candidates, strong = (candidates >> 8) | (peaks << 24), (strong >> 8) | (above_high << 24)
                        if y >= top and y & 3 == 3:
                            if ti.static(masked):
                                if candidates:
                                    candidates &= nonzero_bytes(read_tile(mask, mask_at, size, frame, y - 3, x))
                            tile = (frame * down + (y >> 2)) * across + strip
                            plant(state, tile, tiles, candidates, strong & candidates)
                item += step
    if ti.static("union" in passes):
        union_pass(state, size, grid)
    if ti.static("output" in passes):
        output_pass(state, (dst, dst_words, dst_pairs), dst_at, stores, size, False, grid)
