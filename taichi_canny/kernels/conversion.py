"""The conversion pass: any strides and sample type to any other. Every rare input or output goes through it."""

from typing import Any, NamedTuple

from taichi_canny.kernels.common.atomics import write_clipped
from taichi_canny.kernels.common.memory import Words, run_from
from taichi_canny.kernels.common.samples import ALARM, Range, float32_bits, is_nan, quantise, read_sample, widened
from taichi_canny.kernels.common.sharing import ceil_divide, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Record, Static

# Four axes of runs. A run is contiguous in the destination, and is `length` groups of `group` samples.
Extent: Any = Record(a=I32, b=I32, c=I32, d=I32, length=I32)
# Strides along those axes, from one group to the next, and inside a group.
Walk: Any = Record(offset=I32, a=I32, b=I32, c=I32, d=I32, along=I32, within=I32)

BATCH = 8  # samples that a thread reads before it stores any, so that their loads overlap
GPU_WORDS, CPU_WORDS = 16, 64  # per item, to spread the cost of finding a run
GPU_NEIGHBOURS = 32  # threads that store adjacent words


class Conversion(NamedTuple):
    source: str  # a dtype's name
    source_depth: int
    target_depth: int
    # "copy", "widen" (to float32), "quantise" (to all the target's levels), "lookup" (in a table), "nonzero",
    # or "deepen" (from the range of uint8 or int16 to that of uint16)
    rule: str
    group: int
    whole: bool  # every run is made of whole words
    packed: bool = False  # and its samples are adjacent in the source too, from the start of a word
    alarms: bool = False  # it sets the alarm if a sample is NaN


@ti.func
def read_packed(src: Static, address, part: Static, how: Static):
    """One of the samples for a word of the target, which start at `address`. Those in one word share its load."""
    depth = ti.static(how.source_depth)
    word = src[run_from(address >> 2) + part * depth // 4]
    if ti.static(depth < how.target_depth):
        word >>= ti.u32(address & 3) << 3
    return (word >> (part * depth % 4 * 8)) & ti.u32(256**depth - 1)


@ti.func
def walk(at: Static, a, b, c, d):
    return at.offset + a * at.a + b * at.b + c * at.c + d * at.d


@ti.func
def locate_run(run, extent: Static):
    a, b, c, d = 0, 0, 0, run
    if d >= extent.d:
        c, d = divide(d, extent.d)
        if c >= extent.c:
            a, b, c = locate(c, extent.b, extent.c)
    return a, b, c, d


@ti.func
def in_run(start, at: Static, sample, how: Static):
    along = ti.i32(ti.u32(sample) // how.group)
    return start + along * at.along + (sample - along * how.group) * at.within


@ti.func
def convert_sample(bits, table: Static, entry, limits: Static, largest: Static, how: Static, grid: Static):
    """If the conversion alarms, `largest` keeps the highest bits that a sample's absolute value has had."""
    if ti.static(how.rule == "lookup"):
        return table[entry + ti.i32(bits)]
    elif ti.static(how.rule == "quantise"):
        wide = widened(bits, how.source, grid.half_floats)
        if ti.static(how.alarms):
            largest = ti.max(largest, wide & 0x7FFFFFFF)
        return quantise(wide, limits, 256**how.target_depth - 1, grid.contiguous)
    elif ti.static(how.rule == "deepen"):
        return bits * 257 if ti.static(how.source_depth == 1) else bits ^ 0x8000
    elif ti.static(how.rule == "nonzero"):  # by its bits, as a GPU may take a tiny float for 0
        sign_bits = ti.static(int("float" in how.source))
        return ti.min(bits << (32 - 8 * how.source_depth + sign_bits), 1)
    elif ti.static(how.rule == "widen"):
        return float32_bits(bits, how.source)
    elif ti.static(how.source == "int16" and how.target_depth == 4):
        return (bits ^ 0x8000) - 0x8000
    else:
        return bits


@ti.func
def raise_alarm(alarm: Static, largest, how: Static):
    if ti.static(how.alarms):
        if is_nan(largest):
            alarm[0] = ti.u32(ALARM)


@ti.kernel
def convert(
    src: Words,
    src_at: Walk,
    dst: Words,
    dst_at: Walk,
    table: Words,
    entries: Walk,  # in entries: where each sample's start
    alarm: Words,
    extent: Extent,
    limits: Range,
    how: Conversion,
    grid: Grid,
):
    depth, batch_words = ti.static(how.target_depth, BATCH * how.target_depth // 4)
    neighbours, item_words = ti.static((1, CPU_WORDS) if grid.contiguous else (GPU_NEIGHBOURS, GPU_WORDS))
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        samples = extent.length * how.group
        words = (samples * depth + ti.static(0 if how.whole else 6)) >> 2
        together = ti.min(words, neighbours)
        stretches = ceil_divide(words, together * item_words)
        # Runs that share their source, as an interleaved image's planes do, advance together and find it cached.
        woven = ti.select(extent.d <= 4 and ti.abs(src_at.d) < ti.abs(src_at.along), extent.d, 1)
        item, stop, step = share(worker, extent.a * extent.b * extent.c * extent.d * stretches * together, grid)
        largest = ti.u32(0)
        while item < stop:
            run, lane = divide(item, together) if ti.static(neighbours > 1) else (item, 0)
            strand = 0
            if woven > 1:
                run, strand = divide(run, woven)
            run, stretch = divide(run, stretches)
            a, b, c, d = locate_run(run * woven + strand, extent)
            source, target, start = walk(src_at, a, b, c, d), walk(dst_at, a, b, c, d), walk(entries, a, b, c, d)
            first = 4 * (stretch * together * item_words + lane) - (target & 3)
            end = ti.min(first + 4 * together * item_words, samples * depth)
            while first < end:
                batch = ti.Vector.zero(ti.u32, batch_words)
                for k in ti.static(range(BATCH)):
                    index, part = ti.static(divmod(k, 4 // depth))
                    lead = (first >> (depth // 2)) + index * together * (4 // depth)  # the word's first sample
                    if ti.static(how.whole):
                        lead = ti.min(lead, samples - 4 // depth)
                    sample = lead + part
                    if ti.static(not how.whole):
                        sample = ti.max(ti.min(sample, samples - 1), 0)
                    bits = ti.u32(0)
                    if ti.static(how.packed):
                        bits = read_packed(src, source + lead * how.source_depth, part, how)
                    else:
                        bits = read_sample(src, in_run(source, src_at, sample, how), how.source_depth)
                    entry = in_run(start, entries, sample, how)
                    batch[index] |= convert_sample(bits, table, entry, limits, largest, how, grid) << (8 * depth * part)
                for index in ti.static(range(batch_words)):
                    if ti.static(not how.whole):
                        if ti.static(grid.integer_atomics) or first >= 0:
                            write_clipped(dst, target, samples * depth, first, batch[index], grid)
                    else:  # the last word may be stored again: under a branch, the compiler would put off its loads
                        dst[(target + ti.min(first, samples * depth - 4)) >> 2] = batch[index]
                    first += 4 * together
            item += step
        raise_alarm(alarm, largest, how)
    # Runs that start inside a word were left out there. Those that start at the same byte of theirs share no word.
    for byte in ti.static(() if how.whole or grid.integer_atomics else range(depth, 4, depth)):
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            run, stop, step = share(worker, extent.a * extent.b * extent.c * extent.d, grid.heavy)
            while run < stop:
                a, b, c, d = locate_run(run, extent)
                target, samples, word = walk(dst_at, a, b, c, d), extent.length * how.group, ti.u32(0)
                largest = ti.u32(0)  # the first task has read these samples too
                if target & 3 == byte:
                    for place in range(ti.min((4 - byte) // depth, samples)):
                        bits = read_sample(src, in_run(walk(src_at, a, b, c, d), src_at, place, how), how.source_depth)
                        entry = in_run(walk(entries, a, b, c, d), entries, place, how)
                        bits = convert_sample(bits, table, entry, limits, largest, how, grid)
                        word |= bits << (8 * (byte + depth * place))
                    write_clipped(dst, target, samples * depth, -byte, word, grid)
                run += step
