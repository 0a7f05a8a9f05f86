"""Leaving out of a histogram what is missing or masked: it becomes 0, whose count is never used, and is tallied."""

from typing import Any, NamedTuple

from taichi_canny.kernels.canny.holes import (
    Holes,
    Marks,
    Strided,
    is_missing,
    may_have_holes,
    near_holes,
    near_holes_in,
)
from taichi_canny.kernels.canny.tiles import pixels_inside, read_tile
from taichi_canny.kernels.common.atomics import add_count, count_in
from taichi_canny.kernels.common.bit_tricks import nonzero_bytes
from taichi_canny.kernels.common.memory import Rows, Samples, Size, Words, frame_start, sample_at
from taichi_canny.kernels.common.samples import read_sample
from taichi_canny.kernels.common.sharing import ceil_divide, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Record, Static

# Where the counters start in the state, how many each frame has, the threads that add to those, and the channels.
Tally: Any = Record(first=I32, counters=I32, readers=I32, channels=I32)


class LeftOut(NamedTuple):
    """A kernel's arguments that say what to leave out."""

    holes: Holes
    mask: Any
    mask_at: Any
    masked: bool
    tally: Any

    @property
    def is_possible(self) -> bool:
        return self.masked or self.holes.are_possible


@ti.func
def may_leave_out(left_out: Static):
    if ti.static(left_out.masked):
        return True
    else:
        return may_have_holes(left_out.holes)


@ti.func
def hidden_pixels(left_out: Static, size: Static, frame, top, x):
    """Those of a tile where the mask is 0."""
    if ti.static(left_out.masked):
        return ~nonzero_bytes(read_tile(left_out.mask, left_out.mask_at, size, frame, top, x))
    else:
        return ti.u32(0)


@ti.func
def without_gradient(left_out: Static, size: Static, frame, top, x, maths: Static):
    """A tile's pixels whose magnitudes are left out."""
    blind = near_holes(left_out.holes, size, frame, top, x, maths.aperture // 2)
    return (blind | hidden_pixels(left_out, size, frame, top, x)) & pixels_inside(size, top, x)


@ti.func
def count_left_out(left_out: Static, size: Static, frame, top, x, maths: Static):
    """In one tile: magnitudes if there is `maths`, and otherwise samples."""
    count = ti.u32(0)
    if ti.static(maths):
        count = ti.math.popcnt(without_gradient(left_out, size, frame, top, x, maths))
    else:
        hidden = hidden_pixels(left_out, size, frame, top, x)
        for channel in range(left_out.tally.channels):
            pixels = hidden
            if ti.static(left_out.holes.marks):
                pixels |= near_holes_in(left_out.holes, size, frame, channel, top, x, 0)
            count += ti.math.popcnt(pixels & pixels_inside(size, top, x))
    return count


@ti.func
def add_to_tally(state: Static, size: Static, left_out: Static, worker, maths: Static, grid: Static):
    """A worker's share of the tally, whose counters an earlier task has cleared."""
    if ti.static(left_out.is_possible):
        (tally,) = ti.static((left_out.tally,))
        item, stop, step = share(worker, size.frames * tally.readers, grid)
        while item < stop and may_leave_out(left_out):
            frame, reader = divide(item, tally.readers)
            across, tile, count = ceil_divide(size.width, 8), reader, ti.u32(0)
            while tile < ceil_divide(size.height, 4) * across:
                row, column = divide(tile, across)
                count += count_left_out(left_out, size, frame, 4 * row, 8 * column, maths)
                tile += tally.readers
            if count:
                add_count(state, tally.first + frame * tally.counters + divide(reader, tally.counters)[1], count, grid)
            item += step


@ti.func
def counted_samples(state: Static, frame, samples, left_out: Static, grid: Static):
    """Those of a frame's `samples` that are not left out."""
    tallied = ti.u32(0)
    if ti.static(left_out.is_possible):
        for counter in range(left_out.tally.counters):
            tallied += count_in(state[left_out.tally.first + frame * left_out.tally.counters + counter], grid)
    return samples - tallied


@ti.kernel
def blank(
    src: Words,
    src_at: Rows,
    dst: Words,  # tidy rows that lie as the source's do
    dst_at: Rows,
    holes: Words,
    holes_at: Strided,
    mask: Words,
    mask_at: Rows,
    size: Size,
    black: I32,
    samples: Samples,
    marks: Marks,
    masked: bool,
    grid: Grid,
):
    """Copy each sample's level above `black`, with 0 for those that are darker or left out."""
    depth, each = ti.static(samples.depth, 4 // samples.depth)
    planes, mixed = ti.static((1, samples.channels) if samples.interleaved else (samples.channels, 1))
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        words = ceil_divide(size.width * mixed, each)
        item, stop, step = share(worker, size.frames * planes * size.height * words, grid)
        while item < stop:
            whole_plane, y, place = locate(item, size.height, words)
            frame, plane = divide(whole_plane, planes)
            word = ti.u32(0)
            for k in ti.static(range(each)):
                x, channel = divide(ti.min(each * place + k, size.width * mixed - 1), mixed)
                channel += plane
                level = ti.i32(read_sample(src, sample_at(src_at, size, frame, channel, y, x, samples), depth))
                if ti.static(samples.signed):
                    level = (level ^ 0x8000) - 0x8000
                if ti.static(masked):
                    is_shown = read_sample(mask, frame_start(mask_at, size, frame) + y * mask_at.row + x, 1) != 0
                    level = ti.select(is_shown, level, 0)
                if ti.static(marks):
                    start = frame_start(holes_at, size, frame) + channel * holes_at.plane
                    missing = ti.static(Holes(holes, holes_at, marks))
                    level = ti.select(is_missing(missing, start + y * holes_at.row + x * holes_at.column), 0, level)
                word |= ti.u32(ti.max(level - black, 0)) << (8 * depth * k)
            dst[(sample_at(dst_at, size, frame, plane, y, 0, samples) >> 2) + place] = word
            item += step
