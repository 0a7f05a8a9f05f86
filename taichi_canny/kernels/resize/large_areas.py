"""Averages of areas that are too large for one thread. Rows are summed across in parallel, and then those sums down.

OpenCV's order of float32 additions leaves no more to share out: each sum along a row or a column is one chain.
So a thread takes a single channel of a single column of the result, and loads many terms of its chain at once.
Whole ratios have integer sums, in any order, so their longest blocks are summed in tiles instead of rows.
Not so with 16-bit samples, where OpenCV's sum of a whole block is a single float32 chain.
"""

from typing import Any, NamedTuple

from taichi_canny.kernels.common.atomics import write_clipped
from taichi_canny.kernels.common.memory import Rows, Size, Words, align_words, run_from
from taichi_canny.kernels.common.rounding import add_product, as_floats, settled
from taichi_canny.kernels.common.sharing import divide, locate, share
from taichi_canny.kernels.common.strips import Strips, locate_strip, plane_start
from taichi_canny.kernels.resize.averaging import Averaging, area_weight, block_levels, to_levels
from taichi_canny.kernels.resize.tables import AVERAGING_WORDS
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Record, Static

BLOCK_RUNS = (64, 16, 4)  # samples of a 16-bit block that a thread loads at once
# A block of a whole ratio is cut into `down` by `across` tiles of this size, or less at its bottom and right.
Tiles: Any = Record(height=I32, width=I32, down=I32, across=I32, block_height=I32)


class Summing(NamedTuple):
    """The compile-time choices of a pass."""

    whole: bool  # both ratios are, so sums are integers and have no weights
    step: int  # samples per pixel
    depth: int  # bytes per sample
    runs: tuple[int, ...]  # how many terms a thread loads at once, longest first. Each is a multiple of 4
    rows: int = 1  # that a thread sums side by side

    @property
    def dtype(self) -> Any:
        return ti.i32 if self.whole and self.depth == 1 else ti.f32

    @property
    def pixel_bytes(self) -> int:
        return self.step * self.depth


class Line(NamedTuple):
    """Where the terms of a thread's sums lie: term `k` is at `starts + k * stride`."""

    read: Any  # the function that gives a list of terms, each a vector like `starts`
    words: Any
    starts: Any
    stride: Any
    across: Any = None  # for `read_row_sums`: the area along a row


@ti.func
def area_at(table: Static, entry, summing: Static):
    """An area's first pixel along one axis, its number of pixels, and the weights of the first, inner and last."""
    at, weights = entry * AVERAGING_WORDS, ti.Vector.zero(ti.f32, 3)
    if ti.static(not summing.whole):
        weights = as_floats(ti.Vector([table[at + k] for k in ti.static(range(2, 5))]))
    return [ti.i32(table[at]), ti.i32(table[at + 1]), weights]


@ti.func
def add_term(total, term, weight, zero, summing: Static):
    if ti.static(summing.whole):
        return total + term
    else:
        return add_product(total, term, weight, zero)


@ti.func
def sum_in_order(line: Static, area: Static, zero, summing: Static):
    """An area's weighted sum along a line. Only inner terms, which share a weight, are loaded in runs."""
    first, count, weights = ti.static(area)
    total, tap = ti.Vector.zero(summing.dtype, line.starts.n), 0
    while tap < count:
        weight = area_weight(tap, count, weights[0], weights[1], weights[2])
        total = add_term(total, line.read(line, first + tap, 1, zero, summing)[0], weight, zero, summing)
        tap += 1
        for run in ti.static(summing.runs):
            while tap + run < count:
                terms = line.read(line, first + tap, run, zero, summing)
                for k in ti.static(range(run)):
                    total = add_term(total, terms[k], weights[1], zero, summing)
                tap += run
    return total


@ti.func
def read_levels(line: Static, x, count: Static, zero, summing: Static):
    """One channel of `count` pixels, in each of a few rows. The pixel after a run exists, so loads need no bounds."""
    white = ti.static(256**summing.depth - 1)
    at = line.starts + x * line.stride
    if ti.static(count == 1):
        words = ti.Vector([line.words[at[row] >> 2] for row in ti.static(range(at.n))])
        return [ti.cast((words >> ti.cast((at & 3) << 3, ti.u32)) & white, ti.i32)]
    else:
        runs = [read_run(line.words, at[row], count * line.stride // 4) for row in ti.static(range(at.n))]
        return [
            ti.Vector([ti.i32((run[byte // 4] >> (byte % 4 * 8)) & white) for run in ti.static(runs)])
            for byte in ti.static(range(0, count * line.stride, line.stride))
        ]


@ti.func
def read_run(src: Static, address, count: Static):
    first = run_from(address >> 2)
    return align_words(ti.Vector([src[first + k] for k in ti.static(range(count + 1))]), address)


@ti.func
def read_stored_sums(line: Static, y, count: Static, zero, summing: Static):
    first = line.starts[0] + y * line.stride
    return [
        ti.Vector([ti.bit_cast(line.words[first + k * line.stride], summing.dtype)]) for k in ti.static(range(count))
    ]


@ti.func
def read_row_sums(line: Static, y, count: Static, zero, summing: Static):
    """The sums of `count` rows, straight from the image."""
    starts = line.starts[0] + (y + ti.Vector(ti.static(list(range(count))))) * line.stride
    rows = ti.static(Line(read_levels, line.words, starts, summing.pixel_bytes))
    sums = sum_in_order(rows, line.across, zero, ti.static(summing._replace(runs=())))
    return [ti.Vector([sums[k]]) for k in ti.static(range(count))]


@ti.func
def sum_deep_block(line: Static, down: Static, zero, summing: Static):
    """OpenCV adds a block's samples four at a time, and a four may go on into the next row."""
    left, width, pitch = line.across[0], line.across[1], line.stride
    start, x, remaining = line.starts + down[0] * pitch, 0, width * down[1]
    row = ti.static(Line(read_levels, line.words, start, summing.pixel_bytes))
    total = ti.Vector([0.0])
    while remaining > 0:
        for run in ti.static(BLOCK_RUNS):
            while x + run < width:
                levels = read_levels(row, left + x, run, zero, summing)
                for k in ti.static(range(0, run, 4)):
                    total = settled(total + (levels[k] + levels[k + 1] + levels[k + 2] + levels[k + 3]), zero)
                x, remaining = x + run, remaining - run
        four = ti.Vector([0])
        for _ in range(ti.min(remaining, 4)):
            four += read_levels(row, left + x, 1, zero, summing)[0]
            x += 1
            if x == width:
                x, start[0] = 0, start[0] + pitch
        total, remaining = settled(total + four, zero), remaining - 4
    return total


@ti.kernel
def sum_across(
    src: Words,
    src_at: Rows,
    sums: Words,  # for each plane and source row, a word for each sample of a target row
    size: Size,
    strips: Strips,
    table: Words,
    averaging: Averaging,
    summing: Summing,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            plane, top, bottom, sample = locate_strip(item, strips, size)
            column, channel = divide(sample, summing.step)
            rows = ti.min(top + ti.Vector(ti.static(list(range(summing.rows)))), bottom - 1)
            starts = plane_start(src_at, size, strips, plane) + channel * summing.depth + rows * src_at.row
            line = ti.static(Line(read_levels, src, starts, summing.pixel_bytes))
            totals = sum_in_order(line, area_at(table, column, summing), averaging.zero, summing)
            for k in ti.static(range(summing.rows)):
                sums[(plane * size.height + rows[k]) * strips.across + sample] = ti.bit_cast(totals[k], ti.u32)
            item += step


@ti.kernel
def sum_tiles(
    src: Words,
    src_at: Rows,
    sums: Words,  # as from `sum_across`, with a block's tiles in place of its rows
    size: Size,
    strips: Strips,
    table: Words,
    tiles: Tiles,
    summing: Summing,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            plane, tile, _, sample = locate_strip(item, strips, size)
            column, channel = divide(sample, summing.step)
            y, row, place = locate(tile, tiles.down, tiles.across)
            top, left = row * tiles.height, place * tiles.width
            block_left, block_width, weights = area_at(table, column, summing)
            across = [block_left + left, ti.min(tiles.width, block_width - left), weights]
            down = [y * tiles.block_height + top, ti.min(tiles.height, tiles.block_height - top), weights]
            starts = ti.Vector([plane_start(src_at, size, strips, plane) + channel])
            line = ti.static(Line(read_row_sums, src, starts, src_at.row, across))
            sums[item] = ti.u32(sum_in_order(line, down, 0, summing)[0])
            item += step


@ti.kernel
def average_down(
    src: Words,
    src_at: Rows,
    sums: Words,  # read if `stored`. Otherwise the rows of `src` are summed on the way
    rows: I32,  # in a plane of `sums`
    dst: Words,  # without integer atomics, each sample has a word to itself
    dst_at: Rows,
    size: Size,
    strips: Strips,
    table: Words,
    averaging: Averaging,
    summing: Summing,
    stored: bool,
    grid: Grid,
):
    depth = ti.static(summing.depth)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            plane, y, _, sample = locate_strip(item, strips, size)
            total = ti.Vector.zero(summing.dtype, 1)
            area = area_at(table, size.width + y, summing)
            if ti.static(stored):
                starts = ti.Vector([plane * rows * strips.across + sample])
                line = ti.static(Line(read_stored_sums, sums, starts, strips.across))
                total = sum_in_order(line, area, averaging.zero, summing)
            else:
                column, channel = divide(sample, summing.step)
                starts = ti.Vector([plane_start(src_at, size, strips, plane) + channel * depth])
                across = area_at(table, column, summing)
                line = ti.static(Line(read_row_sums, src, starts, src_at.row, across))
                if ti.static(summing.whole and depth == 2):
                    total = sum_deep_block(line, area, averaging.zero, summing)
                else:
                    total = sum_in_order(line, area, averaging.zero, summing)
            level = (block_levels(total, averaging, depth) if ti.static(summing.whole) else to_levels(total, depth))[0]
            row = plane_start(dst_at, size, strips, plane) + y * dst_at.row
            if ti.static(grid.integer_atomics):
                address, everywhere = (
                    row + sample * depth,
                    ti.u32(level) * ti.static(0x01010101 if depth == 1 else 0x00010001),
                )
                write_clipped(dst, address, depth, -(address & 3), everywhere, grid)
            else:
                dst[(row >> 2) + sample] = ti.u32(level)
            item += step
