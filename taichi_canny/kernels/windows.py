"""Separable windows: the Gaussian blur's weighted sum, and the maximum that dilates.

Rows are plain bytes here, with a pixel's neighbour `stride` bytes on. Erosion dilates the inverted image.
Both operations keep a result at the top of a word, above bits that do not matter. The blur here takes only
8-bit samples.
"""

from typing import Any, NamedTuple

from taichi_canny.kernels.common.memory import Rows, Size, Words, align_words, fetch_words, read_words
from taichi_canny.kernels.common.samples import read_sample
from taichi_canny.kernels.common.sharing import divide, share
from taichi_canny.kernels.common.strips import Strips, join_bytes, join_samples, locate_strip, plane_start, write_strip
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, U32, Passes, Record, Static

MAX_SLIDING = 15  # the largest window that `slide` keeps in registers
# From the window's start. Both halves are given: a compiler that sees the symmetry shares products, at a loss.
Taps: Any = Record(**{str(index): U32 for index in range(MAX_SLIDING)})
Counts: Any = Record(across=I32, down=I32)


class Window(NamedTuple):
    blurs: bool
    step: int  # samples per pixel
    size: int = 0  # of a square, or 0 where a table lists the taps
    depth: int = 1  # bytes per sample
    cells: tuple[tuple[int, int], ...] = ()  # each row's first and how many, where a maximum takes less than the square

    @property
    def stride(self) -> int:
        return self.step * self.depth

    @property
    def span(self) -> int:
        """Bytes per strip. More would scatter a warp's stores, or outgrow the registers."""
        return 8 if self.size <= 7 else 4

    @property
    def registers(self) -> int:
        """About how many a thread needs."""
        totals = (self.size - 1) * self.span
        return 64 if totals <= 16 else 80 if totals <= 32 and self.step == 1 else 96 if totals <= 32 else 128

    @property
    def carried_words(self) -> int:
        """What a strip's row takes between the two passes of `gather`: 16-bit sums, or samples."""
        return self.span // (2 if self.blurs else 4)

    @property
    def identity(self) -> int:
        """What a column's total starts from: the half that rounds a blur, or black."""
        return 2**23 if self.blurs else 0

    @property
    def rows(self) -> list[tuple[int, int]]:
        """The different ones among the `cells`."""
        return sorted({*self.cells}) or [(0, self.size)]

    def row_above_last(self, distance: int) -> int:
        """Which of the `rows` that is."""
        return self.rows.index(self.cells[-1 - distance]) if self.cells else 0


def doublings(width: int) -> list[int]:
    """Shifts by which maxima over one pixel grow to cover that many."""
    return [min(2**k, width - 2**k) for k in range((width - 1).bit_length())]


@ti.func
def tap_vector(taps: Static):
    return ti.Vector(ti.static(list(vars(taps).values())))


@ti.func
def stand_in(position, length, window: Static):
    """The position that is read for one that may be outside: its mirror image in a blur, else the nearest."""
    if ti.static(window.blurs):
        period, folded = 2 * (length - 1), ti.abs(position)
        if folded > period:
            folded = divide(folded, ti.max(period, 1))[1]
        return ti.min(folded, period - folded)
    else:
        return ti.max(ti.min(position, length - 1), 0)


@ti.func
def mend_border(words: Static, src: Static, row, width, first, stop, window: Static):
    """`words` holds a row's bytes from `first` on. Give those before `stop` that lie outside it their stand-ins."""
    length = width * window.stride
    place = ti.select(first < 0, first, ti.max(first, length))
    while place < stop:
        column = place // window.stride
        level = read_sample(src, row + place + (stand_in(column, width, window) - column) * window.stride, 1)
        index, shift = (place - first) >> 2, ti.u32((place - first) & 3) << 3
        for k in ti.static(range(words.n)):
            words[k] = ti.select(index == k, (words[k] & ~(ti.u32(255) << shift)) | (level << shift), words[k])
        place = ti.select(place == -1, length, place + 1)


@ti.func
def mirror_at(words: Static, edge: Static, outwards: Static, window: Static):
    """Mirror a window's reach of pixels about the one at byte `edge` of `words`, with no loads and no loop."""
    for distance, channel in ti.static(ti.ndrange((1, window.size // 2 + 1), window.stride)):
        source, target = ti.static([edge + channel + side * distance * window.stride for side in (-outwards, outwards)])
        level = (words[source // 4] >> (source % 4 * 8)) & 255
        words[target // 4] = (words[target // 4] & ~ti.u32(255 << (target % 4 * 8))) | (level << (target % 4 * 8))


@ti.func
def mirror_border(words: Static, src: Static, row, width, x, window: Static):
    """`mend_border` for a strip at byte `x`. The usual two cases are quick, since a whole warp waits for them."""
    reach, span = ti.static(window.size // 2 * window.stride, window.span)
    length = width * window.stride
    if x < reach or x + span + reach > length:
        if x == 0 and span + reach <= length:
            mirror_at(words, reach, -1, window)
        elif x + span == length and x >= reach:
            mirror_at(words, reach + span - window.stride, 1, window)
        else:
            mend_border(words, src, row, width, x - reach, ti.min(x + span, length) + reach, window)


@ti.func
def bytes_inside(first, length, count: Static):
    """Masks for `count` words from byte `first` of a row, which keep the bytes that lie inside it."""
    places = first + ti.Vector(ti.static(list(range(4 * count))))
    return join_bytes(ti.select(ti.cast(places, ti.u32) < ti.u32(length), 255, 0))


@ti.func
def lanes(words, start: Static, span: Static):
    """`span` bytes from `start` on, in 16-bit lanes: for every four, a word of the even ones and one of the odd."""
    pairs = ti.Vector.zero(ti.u32, span // 2)
    for k in ti.static(range(span // 2)):
        index, byte = ti.static(divmod(start + k // 2 * 4 + k % 2, 4))
        if ti.static(byte < 2):
            pairs[k] = words[index] >> (8 * byte)
        else:
            pairs[k] = (words[index] >> (8 * byte)) | (words[index + 1] << (32 - 8 * byte))
    return pairs & 0x00FF00FF


@ti.func
def from_lanes(pairs):
    """A word for each lane, in the order of the bytes that they came from."""
    return ti.Vector([pairs[k // 4 * 2 + k % 2] >> (k % 4 // 2 * 16) for k in ti.static(range(2 * pairs.n))]) & 0xFFFF


@ti.func
def to_tops(words, count: Static, depth: Static):
    """A word for each sample in `count` bytes, with that sample at its top."""
    return ti.Vector([words[k // 4] << (32 - (depth + k % 4) * 8) for k in ti.static(range(0, count, depth))])


@ti.func
def from_tops(values, depth: Static):
    return join_samples(values >> (32 - 8 * depth), depth)


@ti.func
def running_maxima(values, shifts: Static, step: Static):
    if ti.static(len(shifts) == 0):
        return values
    else:
        apart = ti.static(shifts[0] * step)
        return running_maxima(ti.max(values[: values.n - apart], values[apart:]), ti.static(shifts[1:]), step)


@ti.func
def across_window(words, taps, cells: Static, window: Static):
    """The horizontal result for each sample of a strip, over one row's `cells`."""
    radius, step, span = ti.static(window.size // 2, window.stride, window.span)
    if ti.static(window.blurs):
        sums = lanes(words, radius * step, span) * taps[radius]
        for k in ti.static(range(1, radius + 1)):
            sums += (lanes(words, (radius - k) * step, span) + lanes(words, (radius + k) * step, span)) * taps[
                radius - k
            ]
        return from_lanes(sums)
    else:
        first, width = ti.static(cells)
        values = to_tops(words, span + (first + width - 1) * step, window.depth)
        return running_maxima(values[first * window.step :], ti.static(doublings(width)), window.step)


@ti.func
def larger(these, those):
    """Taichi's `max` aborts on vectors of 8 or 16 bits."""
    return ti.select(these > those, these, those)


@ti.func
def include(totals, values, weight, window: Static):
    """Totals down columns, with one more row. A blur's `weight` is out of 2**16."""
    if ti.static(window.blurs):
        return totals + values * weight
    elif ti.static(totals.element_type() != ti.u32):
        return larger(totals, values)
    else:
        return ti.max(totals, values)


@ti.func
def deep_level(high, low):
    """A 16-bit blur's result, from the totals of its column sums' high halves and of their low halves."""
    return (high + (low >> ti.u32(16)) + ti.u32(2**15)) >> ti.u32(16)


@ti.kernel
def slide(
    src: Words,
    src_at: Rows,
    dst: Words,
    dst_at: Rows,
    size: Size,
    strips: Strips,
    across: Taps,
    down: Taps,
    invert: U32,  # every bit, to erode
    window: Window,
    grid: Grid,
):
    """A small window in one pass. Each row read joins the totals of all the rows that it bears on."""
    before, after, span = ti.static(window.size // 2, (window.size - 1) // 2, window.span)
    count, depth = ti.static((span + (window.size - 1) * window.stride + 3) // 4, window.depth)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            plane, top, bottom, column = locate_strip(item, strips, size)
            source, target = plane_start(src_at, size, strips, plane), plane_start(dst_at, size, strips, plane)
            source_pitch, target_pitch, height, width = src_at.row, dst_at.row, size.height, size.width
            across_taps, down_taps = tap_vector(across), tap_vector(down)
            flip = ti.u32(0) if ti.static(window.blurs) else invert
            x, length = column * span, width * window.stride
            first = x - before * window.stride
            inside = bytes_inside(first, length, count)
            totals = [ti.Vector.zero(ti.u32, span // depth) for _ in ti.static(range(window.size))]
            totals[window.size - 1] += window.identity  # this one never changes
            row = source + stand_in(top - before, height, window) * source_pitch
            ahead, address = fetch_words(src, row, length, first, count)
            for y in range(top - before - after, bottom):
                words = align_words(ahead, address)
                if ti.static(window.blurs):
                    mirror_border(words, src, row, width, x, window)
                else:
                    words = (words ^ flip) & inside
                # The next row is asked for now, so that its latency passes while this one is worked on.
                row = source + stand_in(y + after + 1, height, window) * source_pitch
                ahead, address = fetch_words(src, row, length, first, count)
                values = [across_window(words, across_taps, cells, window) for cells in ti.static(window.rows)]
                done = include(totals[0], values[window.row_above_last(0)], down_taps[0], window)
                for k in ti.static(range(1, window.size)):
                    totals[k - 1] = include(totals[k], values[window.row_above_last(k)], down_taps[k], window)
                if y >= top:
                    write_strip(dst, target + y * target_pitch, length, x, from_tops(done, depth) ^ flip)
            item += step


@ti.kernel
def gather(
    src: Words,
    src_at: Rows,
    dst: Words,
    dst_at: Rows,
    carried: Words,  # by plane, row, word of the strip and strip, so that a warp's words are adjacent
    size: Size,
    strips: Strips,
    taps: Words,  # (offset, weight) of each tap across, and then of each tap down
    counts: Counts,
    invert: U32,
    window: Window,
    grid: Grid,
    passes: Passes("horizontal", "vertical"),
):
    """Any window, in two passes over lists of taps."""
    span, kept, depth = ti.static(window.span, window.carried_words, window.depth)
    if ti.static("horizontal" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            item, stop, step = share(worker, strips.count, grid)
            while item < stop:
                plane, top, bottom, column = locate_strip(item, strips, size)
                source, x, length = plane_start(src_at, size, strips, plane), column * span, size.width * window.stride
                for y in range(top, bottom):
                    row, result = source + y * src_at.row, ti.Vector.zero(ti.u32, kept)
                    maxima = ti.Vector.zero(ti.u32, span // depth)
                    for tap in range(counts.across):
                        first = x + ti.i32(taps[2 * tap]) * window.stride
                        words = read_words(src, row, length, first, span // 4)
                        mend_border(words, src, row, size.width, first, first + ti.min(span, length - x), window)
                        if ti.static(window.blurs):
                            result += lanes(words, 0, span) * taps[2 * tap + 1]
                        else:
                            maxima = ti.max(maxima, to_tops(words ^ invert, span, depth))
                    if ti.static(not window.blurs):
                        result = from_tops(maxima, depth)
                    for k in ti.static(range(kept)):
                        carried[((plane * size.height + y) * kept + k) * strips.across + column] = result[k]
                item += step
    if ti.static("vertical" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            item, stop, step = share(worker, strips.count, grid)
            while item < stop:
                plane, top, bottom, column = locate_strip(item, strips, size)
                target, length = plane_start(dst_at, size, strips, plane), size.width * window.stride
                for y in range(top, bottom):
                    totals = ti.Vector.zero(ti.u32, span // depth) + window.identity
                    for tap in range(counts.across, counts.across + counts.down):
                        row = plane * size.height + stand_in(y + ti.i32(taps[2 * tap]), size.height, window)
                        words = ti.Vector(
                            [carried[(row * kept + k) * strips.across + column] for k in ti.static(range(kept))]
                        )
                        if ti.static(window.blurs):
                            totals += from_lanes(words) * taps[2 * tap + 1]
                        else:
                            totals = ti.max(totals, to_tops(words, span, depth))
                    write_strip(dst, target + y * dst_at.row, length, column * span, from_tops(totals, depth) ^ invert)
                item += step
