"""The CPU's walk for resizing: along the rows of wide strips, in the lines of `lines.py`."""

from typing import Any

from taichi_canny.kernels.common.image_list import Listing
from taichi_canny.kernels.common.memory import Rows, Size, Words
from taichi_canny.kernels.common.rounding import add_product, as_bits, as_floats
from taichi_canny.kernels.common.runs import (
    Shorts,
    bounded,
    in_samples,
    next_run,
    read_run,
    samples_as_in,
    unsigned,
    write_run,
)
from taichi_canny.kernels.common.sharing import divide, share
from taichi_canny.kernels.common.strips import Strips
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
    Strip,
    row_entry,
    share_list,
    strip_of_batch,
    strip_of_list,
)
from taichi_canny.kernels.resize.lines import (
    LANES,
    LINE,
    LINES,
    SPAN,
    Sweep,
    advance,
    as_samples,
    find_starts,
    gather,
    line_start,
    pixel_entry,
    read_levels,
    read_line,
    read_taps,
    step_within,
    tap_offset,
    target_row,
    write_levels,
    write_line,
)
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import U32, Static

Pixels: Any = samples_as_in("method")
# The lines of words in an average. The first four hold those words of each sample's entry.
COUNT, FIRST, INNER, LAST, ACROSS, TOTAL = range(1, 7)
# In a blend: the ring's first line, of shorts for 8-bit linear and otherwise of words; and linear's two weights.
RING, WEIGHTS_DOWN = 2, 4


@ti.func
def copy(sweep: Static):
    strip = ti.static(sweep.strip)
    y = strip.top
    while y < strip.bottom:
        source = bounded(strip.source + y * strip.source_pitch + sweep.left * strip.method.step)
        target = target_row(sweep, y)
        for x in range(sweep.length):
            sweep.dst[target + x] = sweep.src[source + x]
        y = step_within(y, 1, strip.bottom)


@ti.func
def pick(sweep: Static):
    for y in range(sweep.strip.top, sweep.strip.bottom):
        gather(sweep, row_entry(sweep.table, sweep.strip, y, 0), 0, sweep.dst, target_row(sweep, y))


@ti.func
def blend(sweep: Static):
    """The latest source rows, blended across, are kept in a ring of lines."""
    strip, taps, is_deep = ti.static(sweep.strip, sweep.strip.method.taps, sweep.strip.method.depth == 2)
    first_weight, x = line_start(sweep, LINES if ti.static(is_deep) else 0), 0
    while x < sweep.length:
        for tap in ti.static(range(taps)):
            weight = pixel_entry(sweep, divide(x, strip.method.step)[0], 1 + tap)
            place = first_weight + x * sweep.together + tap_offset(sweep, tap)
            if ti.static(is_deep):
                sweep.words[place] = ti.u32(weight)
            else:
                sweep.shorts[place] = ti.u16(weight)
        x = step_within(x, 1, sweep.length)
    ring, kept, down = ti.static(
        (sweep.shorts, ti.u16, linear_down) if taps == 2 and not is_deep else (sweep.words, ti.u32, words_down)
    )
    unread = -taps
    for y in range(strip.top, strip.bottom):
        first = row_entry(sweep.table, strip, y, 0)
        for row in range(ti.max(unread, first), first + taps):
            gather(sweep, ti.max(ti.min(row, strip.source_height - 1), 0), 0, sweep.levels, sweep.first_line)
            x = 0
            while x < sweep.length:
                blended = taps_across(sweep, first_weight, x)
                write_line(ring, sweep, RING + (row & (taps - 1)), x, ti.cast(blended, kept))
                x = advance(sweep, x)
        lines = [RING + ((first + tap) & (taps - 1)) for tap in ti.static(range(taps))]
        weights = [row_entry(sweep.table, strip, y, 1 + tap) for tap in ti.static(range(taps))]
        down(sweep, lines, weights, target_row(sweep, y))
        unread = first + taps


@ti.func
def taps_across(sweep: Static, first_weight, x):
    from_weights = ti.static(sweep._replace(first_line=first_weight))
    levels = read_levels(sweep, x)
    if ti.static(sweep.strip.method.depth == 2):
        return deep_across(levels, read_taps(sweep.words, from_weights, x, ti.i32), sweep.strip.zero)
    else:
        return blend_across(levels, read_taps(sweep.shorts, from_weights, x, ti.i16))


@ti.func
def linear_down(sweep: Static, lines: Static, weights: Static, target):
    for tap in ti.static(range(2)):  # LLVM takes 16-bit multiplications only if it sees both factors loaded as such
        write_line(sweep.shorts, sweep, WEIGHTS_DOWN + tap, 0, ti.Vector([ti.u16(weights[tap])] * LANES))
    x = 0
    while x < sweep.length:
        rows = [ti.cast(read_line(sweep.shorts, sweep, line, x), ti.i32) for line in ti.static(lines)]
        loaded = [ti.cast(read_line(sweep.shorts, sweep, WEIGHTS_DOWN + tap, 0), ti.i32) for tap in ti.static(range(2))]
        write_levels(sweep, target, x, blend_down(rows, loaded, ti.u16))
        x = advance(sweep, x)


@ti.func
def words_down(sweep: Static, lines: Static, weights: Static, target):
    x = 0
    while x < sweep.length:
        rows = [ti.cast(read_line(sweep.words, sweep, line, x), ti.i32) for line in ti.static(lines)]
        if ti.static(sweep.strip.method.depth == 2):
            write_levels(sweep, target, x, deep_down(rows, weights, sweep.strip.zero))
        else:
            write_levels(sweep, target, x, blend_down(rows, weights, ti.i32))
        x = advance(sweep, x)


@ti.func
def is_halved(sweep: Static):
    """Whether the result is the mean of each 2x2 block with ties up, as from `BLEND`, or `BLOCKS` with a bias."""
    strip = ti.static(sweep.strip)
    halves = strip.source_width == 2 * strip.target_width and strip.source_height == 2 * strip.target_height
    return halves and (strip.rule == BLEND or strip.bias > 0)


@ti.func
def as_sum(sweep: Static, levels):
    return ti.cast(levels, unsigned(2 * sweep.strip.method.depth))


@ti.func
def halve(sweep: Static):
    """The taps are evenly spaced, so none needs copying."""
    strip, step = ti.static(sweep.strip, sweep.strip.method.step)
    lefts = ti.static([k // step * 2 * step + k % step for k in range(LANES * step)])
    y, two = strip.top, as_sum(sweep, 2)
    while y < strip.bottom:
        source, target, x = strip.source + 2 * (y * strip.source_pitch + sweep.left * step), target_row(sweep, y), 0
        while x < sweep.length:
            upper, lower = [
                as_sum(sweep, read_run(sweep.src, source + row * strip.source_pitch + 2 * x, 2 * LANES * step))
                for row in ti.static(range(2))
            ]
            sums = upper + lower
            left, right = [ti.Vector([sums[k + tap * step] for k in ti.static(lefts)]) for tap in ti.static(range(2))]
            write_run(sweep.dst, target + x, as_samples(sweep, (left + right + two) >> two))
            x = next_run(x, sweep.length, LANES * step)
        y = step_within(y, 1, strip.bottom)


@ti.func
def clear(sweep: Static, line):
    x = 0
    while x < sweep.length:
        write_line(sweep.words, sweep, line, x, ti.Vector.zero(ti.u32, LANES))
        x = advance(sweep, x)


@ti.func
def average_blocks(sweep: Static):
    strip = ti.static(sweep.strip)
    across, down = pixel_entry(sweep, 0, 1), row_entry(sweep.table, strip, 0, 1)
    for y in range(strip.top, strip.bottom):
        clear(sweep, TOTAL)
        for row in range(y * down, (y + 1) * down):
            for pair in range((across + 1) >> 1):
                gather(sweep, row, 2 * pair, sweep.levels, sweep.first_line)
                mask, x = ti.select(2 * pair + 1 < across, ti.static(256**strip.method.depth - 1), 0), 0
                while x < sweep.length:
                    first, second = read_levels(sweep, x)
                    total = read_line(sweep.words, sweep, TOTAL, x) + ti.cast(first + (second & mask), ti.u32)
                    write_line(sweep.words, sweep, TOTAL, x, total)
                    x = advance(sweep, x)
        target, x = target_row(sweep, y), 0
        while x < sweep.length:
            totals = ti.cast(read_line(sweep.words, sweep, TOTAL, x), ti.i32)
            write_levels(sweep, target, x, block_levels(totals, strip, strip.method.depth))
            x = advance(sweep, x)


@ti.func
def read_floats(sweep: Static, line, x):
    return as_floats(read_line(sweep.words, sweep, line, x))


@ti.func
def sum_across(sweep: Static, row, most_taps):
    clear(sweep, ACROSS)
    for pair in range((most_taps + 1) >> 1):
        gather(sweep, row, 2 * pair, sweep.levels, sweep.first_line)
        x = 0
        while x < sweep.length:
            levels, count = (
                read_levels(sweep, x),
                ti.cast(read_line(sweep.words, sweep, COUNT, x), ti.i32),
            )
            total, weight, inner, last = [
                read_floats(sweep, line, x) for line in ti.static((ACROSS, FIRST, INNER, LAST))
            ]
            if pair > 0:
                weight = later_weight(2 * pair, count, inner, last)
            total = add_product(total, levels[0], weight, sweep.strip.zero)
            total = add_product(total, levels[1], later_weight(2 * pair + 1, count, inner, last), sweep.strip.zero)
            write_line(sweep.words, sweep, ACROSS, x, as_bits(total))
            x = advance(sweep, x)


@ti.func
def average_areas(sweep: Static):
    strip = ti.static(sweep.strip)
    latest, most_taps, sample = -1, 0, 0
    padded = (sweep.length + LANES - 1) & -LANES  # since junk may be subnormal, which is slow
    while sample < padded:
        pixel = ti.min(divide(sample, strip.method.step)[0], sweep.pixels - 1)
        most_taps = ti.max(most_taps, pixel_entry(sweep, pixel, COUNT))
        for line in ti.static((COUNT, FIRST, INNER, LAST)):
            sweep.words[line_start(sweep, line) + sample] = ti.u32(pixel_entry(sweep, pixel, line))
        sample = step_within(sample, 1, padded)
    for y in range(strip.top, strip.bottom):
        top, height = row_entry(sweep.table, strip, y, 0), row_entry(sweep.table, strip, y, COUNT)
        first, inner, last = [
            ti.bit_cast(row_entry(sweep.table, strip, y, index), ti.f32) for index in ti.static((FIRST, INNER, LAST))
        ]
        clear(sweep, TOTAL)
        for row in range(top, top + height):
            if row != latest:  # a row that two areas share is summed once
                latest = row
                sum_across(sweep, row, most_taps)
            weight, x = area_weight(row - top, height, first, inner, last), 0
            while x < sweep.length:
                total = add_product(read_floats(sweep, TOTAL, x), read_floats(sweep, ACROSS, x), weight, strip.zero)
                write_line(sweep.words, sweep, TOTAL, x, as_bits(total))
                x = advance(sweep, x)
        target, x = target_row(sweep, y), 0
        while x < sweep.length:
            write_levels(sweep, target, x, to_levels(read_floats(sweep, TOTAL, x), strip.method.depth))
            x = advance(sweep, x)


@ti.func
def resize_by_taps(sweep: Static):
    find_starts(sweep)
    if ti.static(sweep.strip.method.taps == 1):
        pick(sweep)
    elif ti.static(not sweep.strip.method.averages) or sweep.strip.rule == BLEND:
        blend(sweep)
    elif ti.static(sweep.strip.method.averages):
        if sweep.strip.rule == BLOCKS:
            average_blocks(sweep)
        else:
            average_areas(sweep)


@ti.real_func
def sweep_strip(src, dst, table, levels, shorts, words, worker, method, integers, floats):
    """A real function, so that the arrays' addresses stay in registers. The vectors hold a `Strip`'s numbers."""
    numbers = [integers[k] for k in ti.static(range(integers.n))]
    strip = ti.static(Strip(method, *numbers, floats[0], floats[1]))
    left = strip.column * (SPAN // method.step)
    pixels = ti.i32(ti.min(ti.u32(strip.target_width - left), SPAN // method.step))
    first_line, length = (worker & 0xFFFF) * (LINES * LINE * method.depth), pixels * method.step
    sweep = ti.static(Sweep(src, dst, table, levels, shorts, words, strip, first_line, left, pixels, length))
    if strip.source_width == strip.target_width and strip.source_height == strip.target_height:
        copy(sweep)
    elif ti.static(method.taps != 2):
        resize_by_taps(sweep)
    elif is_halved(sweep) and pixels >= LANES:
        halve(sweep)
    else:
        resize_by_taps(sweep)


@ti.func
def as_arguments(strip: Static):
    integers = ti.Vector([ti.i32(number) for number in ti.static(strip[1:-2])])
    for name in ti.static(("source", "source_pitch", "target", "target_pitch")):
        integers[Strip._fields.index(name) - 1] = in_samples(getattr(strip, name), strip.method.depth)
    return [
        strip.method,
        integers,
        ti.Vector([strip.share, strip.bias]),
    ]


@ti.kernel
def resize_in_runs(
    src: Pixels,
    src_at: Rows,
    source: Source,
    dst: Pixels,
    dst_at: Rows,
    size: Size,
    strips: Strips,
    table: Words,
    averaging: Averaging,
    levels: Pixels,
    shorts: Shorts,
    words: Words,
    method: Method,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, strips.count, grid)
        while item < stop:
            strip = ti.static(strip_of_batch(item, strips, src_at, source, dst_at, size, averaging, method))
            sweep_strip(src, dst, table, levels, shorts, words, worker, *as_arguments(strip))
            item += step


@ti.kernel
def resize_list_in_runs(
    src: Pixels,
    images: Words,
    listing: Listing,
    dst: Pixels,
    dst_at: Rows,
    size: Size,
    strips: Strips,
    table: Words,
    zero: U32,
    levels: Pixels,
    shorts: Shorts,
    words: Words,
    method: Method,
    grid: Grid,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share_list(worker, images, listing, strips, grid)
        while item < stop:
            strip = ti.static(strip_of_list(item, strips, images, listing, dst_at, size, zero, method))
            sweep_strip(src, dst, table, levels, shorts, words, worker, *as_arguments(strip))
            item += step
