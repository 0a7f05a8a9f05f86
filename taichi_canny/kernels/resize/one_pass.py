"""Resizing in one pass. A thread makes a few pixels of each row in its band, and keeps their columns and weights.

Vectors hold a value for each sample of those pixels. `tables.py` describes the tables.
"""

from taichi_canny.kernels.common.image_list import Listing
from taichi_canny.kernels.common.memory import Rows, Size, Words, read_samples
from taichi_canny.kernels.common.rounding import add_product, as_floats, settled
from taichi_canny.kernels.common.sharing import share
from taichi_canny.kernels.common.strips import Strips, join_samples, write_strip
from taichi_canny.kernels.resize.averaging import (
    BLEND,
    BLOCKS,
    Averaging,
    area_weight,
    block_levels,
    later_weight,
    to_levels,
)
from taichi_canny.kernels.resize.blending import blend_across, blend_down, deep_across, deep_down
from taichi_canny.kernels.resize.items import (
    Method,
    Source,
    column_entry,
    row_entry,
    share_list,
    strip_of_batch,
    strip_of_list,
)
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import U32, Static


@ti.func
def column_entries(table: Static, strip: Static, index: Static):
    """For each pixel, one word of its entry."""
    pixels = ti.static(strip.method.pixels)
    columns = [ti.min(strip.column * pixels + k, strip.target_width - 1) for k in ti.static(range(pixels))]
    return ti.Vector([column_entry(table, strip, x, index) for x in ti.static(columns)])


@ti.func
def per_sample(per_pixel, strip: Static):
    return ti.Vector([per_pixel[k // strip.method.step] for k in ti.static(range(strip.method.span))])


@ti.func
def read_taps(src: Static, strip: Static, y, starts, count: Static):
    """A vector for each of `count` taps, from each pixel's column in `starts` on. Past the row's end they are junk."""
    method = ti.static(strip.method)
    row = strip.source + y * strip.source_pitch
    runs = [
        read_samples(src, row, 0, strip.source_width, starts[k], count, method.samples, 0)
        for k in ti.static(range(starts.n))
    ]
    return [
        ti.cast(
            ti.Vector([runs[k // method.step][k % method.step][tap] for k in ti.static(range(method.span))]), ti.i32
        )
        for tap in ti.static(range(count))
    ]


@ti.func
def write_row(dst: Static, strip: Static, y, levels):
    method = ti.static(strip.method)
    row, length = strip.target + y * strip.target_pitch, strip.target_width * method.samples.step
    write_strip(dst, row, length, strip.column * (method.span * method.depth), join_samples(levels, method.depth))


@ti.func
def pick(src: Static, dst: Static, table: Static, strip: Static):
    starts = column_entries(table, strip, 0)
    for y in range(strip.top, strip.bottom):
        write_row(dst, strip, y, read_taps(src, strip, row_entry(table, strip, y, 0), starts, 1)[0])


@ti.func
def blend(src: Static, dst: Static, table: Static, strip: Static):
    """Linear or Lanczos interpolation. The latest rows, blended across, are kept for the next row of the target."""
    taps, span, is_deep = ti.static(strip.method.taps, strip.method.span, strip.method.depth == 2)
    starts = column_entries(table, strip, 0)
    weights = [per_sample(column_entries(table, strip, tap + 1), strip) for tap in ti.static(range(taps))]
    recent, unread = [ti.Vector.zero(ti.i32, span) for _ in ti.static(range(taps))], -taps
    for y in range(strip.top, strip.bottom):
        first = row_entry(table, strip, y, 0)
        for row in range(ti.max(unread, first), first + taps):
            levels = read_taps(src, strip, ti.max(ti.min(row, strip.source_height - 1), 0), starts, taps)
            for tap in ti.static(range(1, taps)):
                recent[tap - 1] = recent[tap]
            if ti.static(is_deep):
                recent[taps - 1] = ti.cast(deep_across(levels, weights, strip.zero), ti.i32)
            else:
                recent[taps - 1] = blend_across(levels, weights)
        unread, down = first + taps, [row_entry(table, strip, y, tap + 1) for tap in ti.static(range(taps))]
        if ti.static(is_deep):
            write_row(dst, strip, y, deep_down(recent, down, strip.zero))
        else:
            write_row(dst, strip, y, blend_down(recent, down, ti.i32))


@ti.func
def average_blocks(src: Static, dst: Static, table: Static, strip: Static):
    starts = column_entries(table, strip, 0)
    across, down = column_entry(table, strip, 0, 1), row_entry(table, strip, 0, 1)
    for y in range(strip.top, strip.bottom):
        total = ti.Vector.zero(ti.i32, strip.method.span)
        for row in range(y * down, (y + 1) * down):
            for tap in range(across):
                total += read_taps(src, strip, row, starts + tap, 1)[0]
        write_row(dst, strip, y, block_levels(total, strip, strip.method.depth))


@ti.func
def average_areas(src: Static, dst: Static, table: Static, strip: Static, zero):
    starts, count = column_entries(table, strip, 0), column_entries(table, strip, 1)
    first, inner, last = [as_floats(column_entries(table, strip, index)) for index in ti.static(range(2, 5))]
    latest, across = -1, ti.Vector.zero(ti.f32, strip.method.span)
    for y in range(strip.top, strip.bottom):
        top, height = row_entry(table, strip, y, 0), row_entry(table, strip, y, 1)
        down = as_floats(ti.Vector([row_entry(table, strip, y, index) for index in ti.static(range(2, 5))]))
        total = ti.Vector.zero(ti.f32, strip.method.span)
        for row in range(top, top + height):
            if row != latest:  # a row that two areas share is summed once
                levels = read_taps(src, strip, row, starts, 3)  # which serve a shrinking by up to 2, or by 2.5
                latest, across = row, settled(levels[0] * per_sample(first, strip), zero)
                for tap in ti.static((1, 2)):
                    across = add_product(
                        across, levels[tap], per_sample(later_weight(tap, count, inner, last), strip), zero
                    )
                for tap in range(3, count.max()):
                    weights = per_sample(later_weight(tap, count, inner, last), strip)
                    across = add_product(across, read_taps(src, strip, row, starts + tap, 1)[0], weights, zero)
            weight = area_weight(row - top, height, down[0], down[1], down[2])
            total = add_product(total, across, weight, zero)
        write_row(dst, strip, y, to_levels(total, strip.method.depth))


@ti.func
def resize_strip(src: Static, dst: Static, table: Static, strip: Static):
    if ti.static(strip.method.taps == 1):
        pick(src, dst, table, strip)
    elif ti.static(not strip.method.averages) or strip.rule == BLEND:
        blend(src, dst, table, strip)
    elif ti.static(strip.method.averages):
        if strip.rule == BLOCKS:
            average_blocks(src, dst, table, strip)
        else:
            average_areas(src, dst, table, strip, strip.zero)


@ti.kernel
def resize(
    src: Words,
    src_at: Rows,
    source: Source,
    dst: Words,
    dst_at: Rows,
    size: Size,
    strips: Strips,
    table: Words,  # an entry for each column of the target, and then for each row
    averaging: Averaging,
    method: Method,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            strip = ti.static(strip_of_batch(item, strips, src_at, source, dst_at, size, averaging, method))
            resize_strip(src, dst, table, strip)
            item += step


@ti.kernel
def resize_list(
    src: Words,
    images: Words,
    listing: Listing,
    dst: Words,
    dst_at: Rows,
    size: Size,
    strips: Strips,  # of one image
    table: Words,  # one for each image
    zero: U32,
    method: Method,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share_list(worker, images, listing, strips, grid)
        while item < stop:
            strip = ti.static(strip_of_list(item, strips, images, listing, dst_at, size, zero, method))
            resize_strip(src, dst, table, strip)
            item += step
