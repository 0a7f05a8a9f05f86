"""Automatic thresholds: count each frame's levels or magnitudes, choose one, and scale it in exact arithmetic."""

from typing import Any

from taichi_canny.kernels.auto_thresholds.histogram import (
    Count,
    clear_pass,
    merge_pass,
    private_pass,
    shared_pass,
    sliced_pass,
)
from taichi_canny.kernels.auto_thresholds.magnitudes import magnitude_pass, peak_of, peak_pass
from taichi_canny.kernels.auto_thresholds.otsu import otsu_level, score_pass
from taichi_canny.kernels.auto_thresholds.sum_tree import level_below, tree_pass
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.common.memory import BandedSize, Rows, Samples, Words, frame_start, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import F32, I32, U32, Passes, Record, Static

# numerator / denominator * 2^exponent, where the fraction is 0 or from 1/2 to 1, and its terms are under 2^16.
Factor: Any = Record(numerator=U32, denominator=U32, exponent=I32)
# A frame's samples, how many of them lie above the quantile, the aperture's gain, and the least result that is not 0.
Rule: Any = Record(samples=U32, skipped=U32, gain=U32, least=F32)


@ti.func
def scale(value, exponent, factor: Static):
    """value * 2^exponent * factor, rounded down to a float32, so that its floor is the exact product's."""
    power = exponent + factor.exponent
    for shift in ti.static((16, 8, 4, 2, 1)):  # fill the word, so that the product has 31 or 32 whole bits
        if value >> (32 - shift) == 0:
            value, power = value << shift, power - shift
    quotient = value // factor.denominator
    rest = value - quotient * factor.denominator
    product = quotient * factor.numerator + rest * factor.numerator // factor.denominator
    excess = 7 + (product >> 31)
    return ti.f32(product >> excess) * ti.bit_cast((power + ti.i32(excess) + 127) << 23, ti.f32)


@ti.func
def square_root(low, high):
    """The root of a two-word number as (its first 24 bits, exponent). A device's own root differs between backends."""
    root, rest, exponent = ti.u32(0), ti.u32(0), 32
    while root < 2**23 and exponent > -24:
        rest, high, low = (rest << 2) | (high >> 30), (high << 2) | (low >> 30), low << 2
        root, exponent = 2 * root, exponent - 1
        if rest > 2 * root:
            root, rest = root + 1, rest - 2 * root - 1
    return root, exponent


@ti.func
def chosen_value(state: Static, frame, rule: Static, method: Static, maths: Static, census: Static):
    """What the factors multiply, as (value, exponent)."""
    value, exponent = ti.u32(0), 0
    if ti.static(method == "median"):
        for turn in range(2):
            value += ti.u32(level_below(state, frame, (rule.samples - ti.u32(turn)) >> 1, census))
        exponent = -1
    elif ti.static(method == "otsu"):
        value = otsu_level(state, frame, rule.samples, census) * rule.gain
    else:
        peak = peak_of(state, frame, maths, census)
        value = peak[0]
        if ti.static(maths.l2):
            value, exponent = square_root(peak[0], peak[1])
        value *= ti.u32(level_below(state, frame, rule.skipped, census) + 1)
        exponent += ti.static(-2 if maths.aperture == 7 else -6)
    return value, exponent


@ti.kernel
def thresholds(
    src: Words,
    src_at: Rows,
    low: Words,
    low_at: Rows,
    high: Words,
    high_at: Rows,
    state: Words,
    stored: Words,
    size: BandedSize,
    count: Count,
    rule: Rule,
    low_factor: Factor,
    high_factor: Factor,
    method: Static,
    way: Static,
    samples: Samples,  # with `maths`, only for the quantile
    maths: Arithmetic,
    census: Static,
    grid: Grid,
    passes: Passes("magnitude", "peak", "clear", "count", "merge", "tree", "score", "choose"),
):
    source = ti.static([src, src_at, stored])
    if ti.static("magnitude" in passes):
        magnitude_pass(src, src_at, stored, state, size, samples, maths, census, grid.heavy)
    if ti.static("peak" in passes):
        peak_pass(stored, state, size, maths, census, grid.heavy)
    if ti.static("clear" in passes):
        clear_pass(state, size, count, census, grid)
    if ti.static("count" in passes):
        if ti.static(way == "sliced"):
            sliced_pass(source, state, size, count, maths, census, grid.heavy)
        elif ti.static(way == "private"):
            private_pass(source, state, size, count, maths, census, grid)
        else:
            shared_pass(src, src_at, state, size, count, census, grid.heavy)
    if ti.static("merge" in passes):
        merge_pass(state, size, count, way, census, grid.heavy)
    if ti.static("tree" in passes):
        tree_pass(state, size, census, grid.heavy)
    if ti.static("score" in passes):
        score_pass(state, size, rule.samples, census, grid.heavy)
    if ti.static("choose" in passes):
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            frame, stop, step = share(worker, size.frames, grid.heavy)
            while frame < stop:
                value, exponent = chosen_value(state, frame, rule, method, maths, census)
                pair = ti.Vector([scale(value, exponent, low_factor), scale(value, exponent, high_factor)])
                if ti.static(method == "median"):
                    pair = ti.floor(pair) * ti.f32(rule.gain)
                if ti.static(method != "quantile"):
                    pair = ti.min(pair, ti.f32(rule.gain * (census.levels - 1)))
                bits = ti.bit_cast(pair[0], ti.u32), ti.bit_cast(pair[1], ti.u32)
                kept = ti.select(pair.max() >= rule.least, ti.u32(1), ti.u32(0))
                low[frame_start(low_at, size, frame) >> 2] = bits[0] * kept
                high[frame_start(high_at, size, frame) >> 2] = bits[1] * kept
                frame += step
