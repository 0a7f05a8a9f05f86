"""Counting levels: into many copies of each frame's histogram, which follow the records, and then into one.

Samples come in units: eight words of an image, or 32 keys of magnitudes. There are three ways to count them:
"sliced", on a GPU, counts 32 samples at once in registers, since an atomic for each would take longer than Canny.
"private", on the CPU, gives each reader copies of its own. "shared", for 16 bits on a GPU, uses atomics.
"""

from typing import Any, NamedTuple

from taichi_canny.kernels.auto_thresholds.left_out import add_to_tally, counted_samples
from taichi_canny.kernels.auto_thresholds.magnitudes import frame_words, read_keys
from taichi_canny.kernels.auto_thresholds.quantile import levels_of_keys, rank_of, search_before
from taichi_canny.kernels.auto_thresholds.sum_tree import histogram_start
from taichi_canny.kernels.common.atomics import add_count, count_in
from taichi_canny.kernels.common.bit_tricks import truth
from taichi_canny.kernels.common.memory import frame_start, read_words
from taichi_canny.kernels.common.sharing import ceil_divide, clear, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import I32, Record, Static

# Per frame: its units, the readers that share them, and the copies that those fill. And the bytes in a row.
Count: Any = Record(units=I32, readers=I32, copies=I32, row_bytes=I32)

UNIT_ROWS = 8
STACKED_UNITS = 2  # above each other, so that a warp's patch is squarer, and so has fewer levels
SLICED_LEVELS = 64  # that one thread counts
MAX_SLICED_UNITS = 2047  # for one reader, whose counts have 16 bits
NEIGHBOURS = 32  # threads that run in step
BUNDLE = 8  # sliced copies that lie interleaved, so that their readers' stores fill 32-byte sectors
COPIES_PER_ITEM = 128  # many, because the atomics that end each item queue at a few cache lines


class Source(NamedTuple):
    """A kernel's arguments that say what is counted."""

    src: Any
    src_at: Any
    keys: Any
    rule: Any
    left_out: Any


@ti.func
def read_levels(src: Static, src_at: Static, size: Static, count: Static, start, unit):
    """A word from each of eight rows, with zeros outside the image."""
    stack, place = divide(unit, STACKED_UNITS)
    plane, band, column = locate(stack, ceil_divide(size.height, STACKED_UNITS * UNIT_ROWS), (count.row_bytes + 3) >> 2)
    top, pitch, words = UNIT_ROWS * (STACKED_UNITS * band + place), src_at.row, ti.Vector.zero(ti.u32, UNIT_ROWS)
    first = start + plane * src_at.plane + top * pitch
    beyond = ti.max(4 * column + 4 - count.row_bytes, 0)
    if ((first | pitch) & 3) | beyond == 0 and top + UNIT_ROWS <= size.height:
        words = ti.Vector([src[(first >> 2) + column + k * (pitch >> 2)] for k in ti.static(range(UNIT_ROWS))])
    else:
        for k in ti.static(range(UNIT_ROWS)):
            row = first + ti.min(k, size.height - 1 - top) * pitch
            words[k] = read_words(src, row, count.row_bytes, 4 * column, 1)[0] & truth(top + k < size.height)
        words &= ti.u32(0xFFFFFFFF) >> ti.u32(8 * beyond)
    return words


@ti.func
def open_frame(source: Static, state: Static, size: Static, frame, maths: Static, census: Static, grid: Static):
    """Where a frame starts, and any search so far."""
    if ti.static(census.rounds):
        skipped = ti.u32(0)  # the first round has no use for it, and comes before the tally
        if ti.static(census.turn):
            skipped = rank_of(source.rule, counted_samples(state, frame, source.rule.samples, source.left_out, grid))[0]
        return frame * frame_words(size, maths), search_before(state, frame, skipped, census)
    else:
        return frame_start(source.src_at, size, frame), 0


@ti.func
def fetch_unit(source: Static, size: Static, count: Static, start, unit, maths: Static, census: Static):
    if ti.static(census.rounds):
        return read_keys(source.keys, size, start, unit, maths)
    else:
        return read_levels(source.src, source.src_at, size, count, start, unit)


@ti.func
def levels_of(fetched, search, census: Static):
    if ti.static(census.rounds):
        return levels_of_keys(fetched, search, census)
    else:
        return fetched


@ti.func
def clear_histograms(state: Static, size: Static, left_out: Static, worker, census: Static, grid: Static):
    """In the first round, the tally too."""
    if ti.static(left_out.is_possible and census.turn == 0):
        clear(state, left_out.tally.first, size.frames * left_out.tally.counters, worker, grid)
    index, stop, step = share(worker, size.frames * census.levels, grid)
    while index < stop:
        frame, level = divide(index, census.levels)
        state[histogram_start(frame, census) + level] = ti.u32(0)
        index += step


@ti.func
def bit_planes(words, zero):
    """Transpose 32 bytes, so that word k has bit k of each.

    `zero` hides the masks from the compiler, which would split each blend into two instructions with a constant each.
    """
    for distance, mask in ti.static(((4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555))):
        for k in ti.static([k for k in range(8) if not k & distance]):
            a, b = words[k], words[k + distance]
            up, down = b << distance, a >> distance
            words[k], words[k + distance] = up ^ ((up ^ a) & (mask + zero)), b ^ ((b ^ down) & (mask + zero))
    return words


@ti.func
def decode(low, high):
    """Which samples have each of the four values of two bits."""
    return ti.Vector([~high & ~low, ~high & low, high & ~low, high & low])


@ti.func
def sliced_pass(
    source: Static, state: Static, size: Static, count: Static, maths: Static, census: Static, grid: Static
):
    """A thread counts four runs of 16 levels, with k and k + 8 in a word. A run that a warp does not meet is free.

    With 256 levels, four warps share each reader's work. They take the runs in turn, so similar levels spread evenly.
    """
    ways = ti.static(census.levels // SLICED_LEVELS)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        clear_histograms(state, size, source.left_out, worker, census, grid)
        copies = size.frames * count.copies
        item, stop, step = share(worker, ceil_divide(copies, NEIGHBOURS) * NEIGHBOURS * ways, grid)
        while item < stop:
            warp, lane = divide(item, NEIGHBOURS)
            group, way = divide(warp, ways)
            copy = group * NEIGHBOURS + lane
            if copy < copies:
                frame, unit = divide(copy, count.copies)
                counts = [ti.Vector.zero(ti.u32, 8) for _ in ti.static(range(4))]
                start, search = open_frame(source, state, size, frame, maths, census, grid)
                fetched = fetch_unit(source, size, count, start, ti.min(unit, count.units - 1), maths, census)
                while unit < count.units:
                    bits = bit_planes(levels_of(fetched, search, census), ti.u32(count.units >> 31))
                    unit += count.copies
                    if unit < count.units:  # the next unit loads while this one is counted
                        fetched = fetch_unit(source, size, count, start, unit, maths, census)
                    ones, fours, runs = decode(bits[0], bits[1]), decode(bits[2], bits[3]), decode(bits[4], bits[5])
                    if ti.static(ways == 4):
                        ours = (bits[4] ^ truth((way & 1) == 0)) & (bits[5] ^ truth(way < 2))
                        runs = decode(bits[6], bits[7]) & ours
                    lower = ti.Vector([fours[k // 4] & ones[k % 4] for k in ti.static(range(8))])
                    upper = ti.Vector([fours[k // 4] & ones[k % 4] for k in ti.static(range(8, 16))])
                    for run in ti.static(range(4)):
                        if runs[run]:
                            counts[run] += ti.math.popcnt(lower & runs[run]) + (ti.math.popcnt(upper & runs[run]) << 16)
                bundle, place = divide(copy, BUNDLE)
                first = size.frames * census.words + (bundle * (census.levels // 2) + 8 * way) * BUNDLE + place
                for run, k in ti.static(ti.ndrange(4, 8)):
                    state[first + (8 * run * ways + k) * BUNDLE] = counts[run][k]
            item += step


@ti.func
def private_pass(
    source: Static, state: Static, size: Static, count: Static, maths: Static, census: Static, grid: Static
):
    """A reader with four copies fills them in turn, so that equal samples do not wait for each other."""
    bits = ti.static(16 if census.levels > 256 else 8)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        clear_histograms(state, size, source.left_out, worker, census, grid)
        item, stop, step = share(worker, size.frames * count.readers, grid)
        while item < stop:
            frame, reader = divide(item, count.readers)
            own, each = ceil_divide(count.copies, count.readers), ceil_divide(count.units, count.readers)
            first = size.frames * census.words + item * own * census.levels
            apart = ti.select(own == 4, census.levels, 0)
            for index in range(first, first + own * census.levels):
                state[index] = ti.u32(0)
            start, search = open_frame(source, state, size, frame, maths, census, grid)
            for unit in range(reader * each, ti.min((reader + 1) * each, count.units)):
                words = levels_of(fetch_unit(source, size, count, start, unit, maths, census), search, census)
                for k, place in ti.static(ti.ndrange(words.n, 32 // bits)):
                    level = ti.i32((words[k] >> (bits * place)) & (2**bits - 1))
                    at = first + (k * 32 // bits + place) % 4 * apart + level
                    state[at] = state[at] + 1  # `+=` would be an atomic
            item += step


@ti.func
def clear_pass(state: Static, size: Static, left_out: Static, count: Static, census: Static, grid: Static):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        clear_histograms(state, size, left_out, worker, census, grid)
        clear(state, size.frames * census.words, size.frames * count.copies * census.levels, worker, grid)


@ti.func
def shared_pass(src: Static, src_at: Static, state: Static, size: Static, count: Static, census: Static, grid: Static):
    """A run of equal samples is one atomic, so that a flat image does not queue at one address."""
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, size.frames * count.readers, grid)
        while item < stop:
            frame, unit = divide(item, count.readers)
            first = size.frames * census.words + (frame * count.copies + divide(unit, count.copies)[1]) * census.levels
            start, level, run = frame_start(src_at, size, frame), 0, ti.u32(0)
            while unit < count.units:
                words = read_levels(src, src_at, size, count, start, unit)
                for k, place in ti.static(ti.ndrange(8, 2)):
                    sample = ti.i32((words[k] >> (16 * place)) & 0xFFFF)
                    if sample != level:
                        if level:
                            add_count(state, first + level, run, grid)
                        level, run = sample, ti.u32(0)
                    run += 1
                unit += count.readers
            if level:
                add_count(state, first + level, run, grid)
            item += step


@ti.func
def merge_pass(
    state: Static,
    size: Static,
    left_out: Static,
    count: Static,
    way: Static,
    maths: Static,
    census: Static,
    grid: Static,
):
    """Add up the copies, in slices. Neighbouring threads take neighbouring words, so their atomics travel together.

    Without integer atomics, a slice leaves its totals in its own first copies, and a second task adds those up.
    The first round also tallies what was left out, which spares a task.
    """
    packed, bundle = ti.static((2, BUNDLE) if way == "sliced" else (1, 1))
    words, at_once = ti.static(census.levels // packed, 1 if way == "private" else 32 // bundle)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        slices, bundles = ceil_divide(count.copies, COPIES_PER_ITEM), ceil_divide(count.copies, bundle)
        if ti.static(census.turn == 0):
            add_to_tally(state, size, left_out, worker, maths, grid)
        item, stop, step = share(worker, size.frames * slices * words, grid)
        while item < stop:
            frame, index, word = locate(item, slices, words)
            first = size.frames * census.words + (frame * bundles * words + word) * bundle
            own = first + index * words * bundle
            stagger = (word * bundle >> 5) & (bundle - 1)  # so that a warp's loads fall in different cache banks
            totals = ti.Vector.zero(ti.u32, 2)
            while index < bundles:
                for _ in ti.static(range(at_once)):  # so that the loads overlap
                    at = first + ti.min(index, bundles - 1) * words * bundle
                    counts = ti.Vector([state[at + (k ^ stagger)] for k in ti.static(range(bundle))])
                    if ti.static(way == "shared"):
                        counts[0] = count_in(counts[0], grid)
                    totals += ti.Vector([counts.sum(), (counts >> 16).sum()]) & truth(index < bundles)
                    index += slices
            if ti.static(packed == 2):
                totals[0] = totals[0] - (totals[1] << 16)
            for k in ti.static(range(packed)):
                level = level_at(word, k, packed)
                if ti.static(not grid.integer_atomics):
                    state[own + k] = totals[k]
                elif level != 0 and totals[k] != 0:
                    if slices == 1:
                        state[histogram_start(frame, census) + level] = totals[k]
                    else:
                        ti.atomic_add(state[histogram_start(frame, census) + level], totals[k])
            item += step
    if ti.static(not grid.integer_atomics):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            slices, bundles = ceil_divide(count.copies, COPIES_PER_ITEM), ceil_divide(count.copies, bundle)
            item, stop, step = share(worker, size.frames * census.levels, grid)
            while item < stop:
                frame, word, half = locate(item, words, packed)
                first = size.frames * census.words + (frame * bundles * words + word) * bundle + half
                total, index = ti.u32(0), 0
                while index < slices:
                    for _ in ti.static(range(16)):
                        total += state[first + ti.min(index, slices - 1) * words * bundle] & truth(index < slices)
                        index += 1
                if level_at(word, half, packed) != 0:
                    state[histogram_start(frame, census) + level_at(word, half, packed)] = total
                item += step


@ti.func
def level_at(word, half, packed: Static):
    """The level that a half of a copy's word counts, or the whole word unless two are `packed`."""
    return word + (word & -8) + 8 * half if ti.static(packed == 2) else word
