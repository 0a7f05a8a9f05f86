"""Mending a 16-bit blur around missing samples, so that it averages only those that are there.

A mended sample is the weighted sum of those, over the sum of their weights, rounded to nearest with halves up. The
weights along an axis add up to 2^16. So with none missing that is exactly the blur's own result, which is left alone.
The first pass marks the square blocks that hold a hole, and the others work only near those.
"""

from typing import Any, NamedTuple

from taichi_canny.kernels.canny.holes import Holes, Marks, Strided, is_missing, may_have_holes, near_holes
from taichi_canny.kernels.common.memory import Rows, Samples, Size, Words, frame_start, sample_at
from taichi_canny.kernels.common.samples import read_sample
from taichi_canny.kernels.common.sharing import ceil_divide, locate, share
from taichi_canny.kernels.windows import Window, stand_in
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Passes, Static

BLOCK = 16
MIRRORED = Window(blurs=True, step=1)


class Mending(NamedTuple):
    """What the passes along both axes share."""

    holes: Holes
    blocks: Any  # for each block, a word that is 0 unless it holds a hole
    sums: Any  # for each sample, planes apart: along its row, the weighted sum of the samples that are there
    present: Any  # and the sum of their weights
    weights: Any
    reach: Any
    size: Any
    samples: Samples


@ti.func
def count_blocks(size: Static):
    return ceil_divide(size.height, BLOCK), ceil_divide(size.width, BLOCK)


@ti.func
def has_holes_near(mending: Static, frame, band, x, bands_away):
    """Whether a block with a hole is within so many bands, and within the blur's reach of two columns from `x` on."""
    down, across = count_blocks(mending.size)
    left, right = ti.max(x - mending.reach, 0) // BLOCK, ti.min((x + 1 + mending.reach) // BLOCK + 1, across)
    found = ti.u32(0)
    for row in range(ti.max(band - bands_away, 0), ti.min(band + bands_away + 1, down)):
        for column in range(left, right):
            found |= mending.blocks[(frame * down + row) * across + column]
    return found != 0


@ti.func
def sum_across(src: Static, src_at: Static, mending: Static, frame, channel, y, x):
    holes, size, reach = ti.static((mending.holes, mending.size, mending.reach))
    row = sample_at(src_at, size, frame, channel, y, 0, mending.samples)
    marks = frame_start(holes.at, size, frame) + channel * holes.at.plane + y * holes.at.row
    total, present = ti.u32(0), ti.u32(0)
    for tap in range(2 * reach + 1):
        column = stand_in(x + tap - reach, size.width, MIRRORED)
        weight = ti.select(is_missing(holes, marks + column * holes.at.column), ti.u32(0), mending.weights[tap])
        total += weight * read_sample(src, row + column * mending.samples.step, 2)
        present += weight
    index = ((frame * mending.samples.channels + channel) * size.height + y) * size.width + x
    mending.sums[index], mending.present[index] = total, present


@ti.func
def rounded_quotient(upper, lower, divisor):
    """(upper * 2^16 + lower) / divisor, which must be under 2^16. It goes bit by bit, as words have only 32."""
    rest, quotient = upper + (lower >> 16), ti.u32(0)
    for bit in range(16):
        doubled = (rest << 1) | ((lower >> ti.u32(15 - bit)) & 1)
        fits = (rest >> 31) | ti.select(doubled >= divisor, ti.u32(1), ti.u32(0))
        rest, quotient = doubled - fits * divisor, 2 * quotient + fits
    return quotient + ti.select(rest >= divisor - rest, ti.u32(1), ti.u32(0))


@ti.func
def average_down(dst: Static, dst_at: Static, mending: Static, frame, channel, y, x):
    size, reach = ti.static((mending.size, mending.reach))
    first = (frame * mending.samples.channels + channel) * size.height * size.width + x
    upper, lower, present = ti.u32(0), ti.u32(0), ti.u32(0)
    for tap in range(2 * reach + 1):
        index, weight = first + stand_in(y + tap - reach, size.height, MIRRORED) * size.width, mending.weights[tap]
        total = mending.sums[index]
        upper, lower = upper + weight * (total >> 16), lower + weight * (total & 0xFFFF)
        present += weight * mending.present[index]
    if present != 0:  # else all are missing, or none is and the sum has wrapped around
        address = sample_at(dst_at, size, frame, channel, y, x, mending.samples)
        shift = ti.u32(address & 2) << 3
        others = dst[address >> 2] & ~(ti.u32(0xFFFF) << shift)
        dst[address >> 2] = others | (rounded_quotient(upper, lower, present) << shift)


@ti.func
def near_holes_pass(rule: Static, rows: Static, rows_at: Static, mending: Static, reaches: Static, grid: Static):
    """Apply `rule` to every sample that has a hole within the blur's reach across, and so many `reaches` down.

    An item is two columns of a band, so that it has its words to itself.
    """
    size, holes, reach = ti.static((mending.size, mending.holes, mending.reach))
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        bands, pairs = count_blocks(size)[0], (size.width + 1) >> 1
        item, stop, step = share(worker, size.frames * bands * pairs, grid)
        while item < stop and may_have_holes(holes):
            frame, band, pair = locate(item, bands, pairs)
            if has_holes_near(mending, frame, band, 2 * pair, reaches * ceil_divide(reach, BLOCK)):
                for y in range(band * BLOCK, ti.min((band + 1) * BLOCK, size.height)):
                    for x in range(2 * pair, ti.min(2 * pair + 2, size.width)):
                        for channel in range(mending.samples.channels):
                            rule(rows, rows_at, mending, frame, channel, y, x)
            item += step


@ti.kernel
def mend_blur(
    src: Words,
    src_at: Rows,
    dst: Words,  # the blur of `src`, in tidy rows
    dst_at: Rows,
    holes: Words,
    holes_at: Strided,
    alarm: Words,
    blocks: Words,
    sums: Words,
    present: Words,
    weights: Words,
    reach: I32,
    size: Size,
    samples: Samples,
    marks: Marks,
    grid: Grid,
    passes: Passes("holes", "mend_across", "mend_down"),
):
    missing = ti.static(Holes(holes, holes_at, marks, alarm))
    mending = ti.static(Mending(missing, blocks, sums, present, weights, reach, size, samples))
    if ti.static("holes" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            down, across = count_blocks(size)
            block, stop, step = share(worker, size.frames * down * across, grid)
            while block < stop and may_have_holes(missing):
                frame, row, column = locate(block, down, across)
                found = ti.u32(0)
                for tile in range(BLOCK * BLOCK // 32):
                    found |= near_holes(
                        missing, size, frame, BLOCK * row + 4 * (tile >> 1), BLOCK * column + 8 * (tile & 1), 0
                    )
                blocks[block] = found
                block += step
    if ti.static("mend_across" in passes):
        near_holes_pass(sum_across, src, src_at, mending, 2, grid)
    if ti.static("mend_down" in passes):
        near_holes_pass(average_down, dst, dst_at, mending, 1, grid)
