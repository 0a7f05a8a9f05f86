"""Resizing. A thread makes one word of each row in its band, so it keeps that word's columns and weights throughout.

Each of the word's four samples finds its own source bytes, which makes the number of channels a run-time value.
`resize_tables` describes the tables.
"""

from typing import Any, NamedTuple

import taichi as ti

from taichi_canny.kernels.convert import read_sample, round_half_even
from taichi_canny.kernels.strips import Strips, join_bytes, locate_strip, plane_start
from taichi_canny.kernels.words import Rows, Size, Static, Words, share
from taichi_canny.runtime.records import Record

Source: Any = Record(height=ti.i32, width=ti.i32, step=ti.i32)
# A block's mean is its sum times `share`, plus `bias`, rounded. `zero` is never set: see `settled`.
Averaging: Any = Record(rule=ti.i32, share=ti.f32, bias=ti.f32, zero=ti.u32)
BLEND, BLOCKS, AREAS = range(3)  # the rules
HELD = 3  # an area's first taps across, which are unrolled so that their loads overlap


class Method(NamedTuple):
    taps: int  # of an interpolation: 1, 2 or 8
    averages: bool = False  # it follows `Averaging.rule`, so that no change of size compiles anything


class Strip(NamedTuple):
    """A thread's item. Addresses are of the plane in the source, and of the strip's word in the target."""

    source: Any
    source_pitch: Any
    target: Any
    target_pitch: Any
    top: Any
    bottom: Any
    step: Any
    pixels: Any  # of the four samples, in the target
    channels: Any
    ends: Any  # the offsets of those channels in a source row's last pixel


@ti.func
def column_entries(table: Static, strip: Static, length: Static, index: Static):
    return ti.Vector([ti.i32(table[strip.pixels[k] * length + index]) for k in ti.static(range(4))])


@ti.func
def read_tap(src: Static, strip: Static, y, starts, tap):
    """The four samples `tap` pixels on from byte offsets `starts` in source row y. The last pixel repeats."""
    row = strip.source + y * strip.source_pitch
    places = ti.min(row + starts + tap * strip.step, row + strip.ends)
    return ti.Vector([ti.i32(read_sample(src, places[k], 1)) for k in ti.static(range(4))])


@ti.func
def write_row(dst: Static, strip: Static, y, levels):
    dst[(strip.target + y * strip.target_pitch) >> 2] = join_bytes(levels)


@ti.func
def pick(src: Static, dst: Static, columns: Static, rows: Static, strip: Static):
    starts = column_entries(columns, strip, 1, 0) * strip.step + strip.channels
    for y in range(strip.top, strip.bottom):
        write_row(dst, strip, y, read_tap(src, strip, ti.i32(rows[y]), starts, 0))


@ti.func
def blend(src: Static, dst: Static, columns: Static, rows: Static, strip: Static, height, taps: Static):
    """Linear or Lanczos interpolation. The latest rows, blended across, are kept for the next row of the target."""
    starts = column_entries(columns, strip, taps + 1, 0) * strip.step + strip.channels
    weights = [column_entries(columns, strip, taps + 1, tap + 1) for tap in ti.static(range(taps))]
    recent = [ti.Vector.zero(ti.i32, 4) for _ in ti.static(range(taps))]
    unread = -taps
    for y in range(strip.top, strip.bottom):
        first = ti.i32(rows[y * (taps + 1)])
        for row in range(ti.max(unread, first), first + taps):
            inside, blended = ti.max(ti.min(row, height - 1), 0), ti.Vector.zero(ti.i32, 4)
            for tap in ti.static(range(taps)):
                blended += read_tap(src, strip, inside, starts, tap) * weights[tap]
            for tap in ti.static(range(taps - 1)):
                recent[tap] = recent[tap + 1]
            recent[taps - 1] = blended >> ti.static(4 if taps == 2 else 0)
        unread, total = first + taps, ti.Vector.zero(ti.i32, 4)
        for tap in ti.static(range(taps)):
            total += (recent[tap] * ti.i32(rows[y * (taps + 1) + tap + 1])) >> ti.static(16 if taps == 2 else 0)
        if ti.static(taps == 2):
            write_row(dst, strip, y, (total + 2) >> 2)
        else:
            write_row(dst, strip, y, ti.max(ti.min((total + 2**21) >> 22, 255), 0))


@ti.func
def settled(values, zero):
    """Floats as they were rounded. No compiler knows that `zero` is 0, so none can fuse or reorder across this."""
    return ti.Vector([ti.bit_cast(ti.bit_cast(values[k], ti.u32) ^ zero, ti.f32) for k in ti.static(range(4))])


@ti.func
def to_levels(values):
    return ti.Vector([round_half_even(values[k]) for k in ti.static(range(4))])


@ti.func
def average_blocks(src: Static, dst: Static, columns: Static, rows: Static, strip: Static, averaging: Static):
    starts = column_entries(columns, strip, 2, 0) * strip.step + strip.channels
    across, down = ti.i32(columns[1]), ti.i32(rows[1])
    for y in range(strip.top, strip.bottom):
        total = ti.Vector.zero(ti.i32, 4)
        for row in range(y * down, (y + 1) * down):
            for tap in range(across):
                total += read_tap(src, strip, row, starts, tap)
        mean = settled(ti.cast(total, ti.f32) * averaging.share, averaging.zero) + averaging.bias
        write_row(dst, strip, y, to_levels(mean))


@ti.func
def area_weight(tap, count, first, inner, last):
    """The bits of a tap's weight, which is 0 past the last."""
    return ti.select(tap == 0, first, ti.select(tap < count - 1, inner, ti.select(tap == count - 1, last, 0)))


@ti.func
def add_product(total, values, weight_bits, zero):
    weights = ti.Vector([ti.bit_cast(weight_bits[k], ti.f32) for k in ti.static(range(4))])
    return settled(total + settled(ti.cast(values, ti.f32) * weights, zero), zero)


@ti.func
def average_areas(src: Static, dst: Static, columns: Static, rows: Static, strip: Static, zero):
    starts = column_entries(columns, strip, 5, 0) * strip.step + strip.channels
    count, first, inner, last = [column_entries(columns, strip, 5, index) for index in ti.static(range(1, 5))]
    held = [area_weight(tap, count, first, inner, last) for tap in ti.static(range(HELD))]
    latest, across = -1, ti.Vector.zero(ti.f32, 4)
    for y in range(strip.top, strip.bottom):
        entry = [ti.i32(rows[5 * y + index]) for index in ti.static(range(5))]
        total = ti.Vector.zero(ti.f32, 4)
        for row in range(entry[0], entry[0] + entry[1]):
            if row != latest:  # a row that two areas share is summed once
                latest, across = row, ti.Vector.zero(ti.f32, 4)
                for tap in ti.static(range(HELD)):
                    across = add_product(across, read_tap(src, strip, row, starts, tap), held[tap], zero)
                for tap in range(HELD, count.max()):
                    weights = area_weight(tap, count, first, inner, last)
                    across = add_product(across, read_tap(src, strip, row, starts, tap), weights, zero)
            weight = area_weight(row - entry[0], entry[1], entry[2], entry[3], entry[4])
            total = add_product(total, across, ti.Vector([weight] * 4), zero)
        write_row(dst, strip, y, ti.min(to_levels(total), 255))


@ti.kernel
def resize(
    src: Words,
    src_at: Rows,
    source: Source,
    dst: Words,
    dst_at: Rows,
    size: Size,
    strips: Strips,
    columns: Words,
    rows: Words,
    averaging: Averaging,
    method: Static,
    grid: Static,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, stride = share(worker, strips.count, grid)
        while item < stop:
            plane, top, bottom, column = locate_strip(item, strips, size)
            start = plane_start(src_at, size, strips, plane)
            target = plane_start(dst_at, size, strips, plane) + 4 * column
            source_pitch, target_pitch, step = src_at.row, dst_at.row, source.step
            samples = ti.min(4 * column + ti.Vector([0, 1, 2, 3]), size.width * step - 1)
            pixels = ti.select(step == 3, samples // 3, samples >> (step >> 1))
            channels = samples - pixels * step
            ends = channels + (source.width - 1) * step
            strip = ti.static(
                Strip(start, source_pitch, target, target_pitch, top, bottom, step, pixels, channels, ends)
            )
            if ti.static(method.taps == 1):
                pick(src, dst, columns, rows, strip)
            elif ti.static(not method.averages) or averaging.rule == BLEND:
                blend(src, dst, columns, rows, strip, source.height, method.taps)
            elif ti.static(method.averages):
                if averaging.rule == BLOCKS:
                    average_blocks(src, dst, columns, rows, strip, averaging)
                else:
                    average_areas(src, dst, columns, rows, strip, averaging.zero)
            item += stride
