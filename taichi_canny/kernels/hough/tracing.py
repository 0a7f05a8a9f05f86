"""From a line through a seed pixel to a candidate segment: fitting the line to the pixels near it, and walking it."""

from taichi_canny.kernels.common.bit_tricks import lowest_bit, trailing_zeros
from taichi_canny.kernels.hough.strips import FRACTION_BITS, ON, ONE, drift, look, side_of
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

WINDOW = 32  # steps that are looked at together
FITS, WIDENING = 6, 3  # after two fits to adjacent steps, each fit spreads its steps this many times as far
FEWEST_TO_FIT = 6
STEEPEST = ONE * 5 // 4
ERROR_SHIFT = FRACTION_BITS - 8  # errors are summed in 256ths of a pixel, so that their products fit 32 bits


@ti.func
def look_along(strips: Static, line: Static, first, stride):
    """Two words with a bit for each of `WINDOW` steps: whether its pixel on the line is set, and whether any is."""
    on, near = ti.u32(0), ti.u32(0)
    for eighth in range(WINDOW // 8):
        seen = ti.Vector([look(strips, line, first + (8 * eighth + k) * stride) for k in ti.static(range(8))])
        for k in ti.static(range(8)):
            on = (on >> 1) | (ti.u32(seen[k] & ON) << 30)
            near = (near >> 1) | (ti.u32(ti.min(seen[k], 1)) << 31)
    return on, near


@ti.func
def fit(strips: Static, line: Static):
    """Move a line onto its pixels by least squares, in ever wider windows, while those stay half as full."""
    number, stride, fullest = 0, 1, 0
    while number < FITS:
        count, steps, squares, errors, moments = 0, 0, 0, 0, 0
        for eighth in range(WINDOW // 8):
            first = 8 * eighth - WINDOW // 2
            seen = ti.Vector([look(strips, line, (first + k) * stride) for k in ti.static(range(8))])
            for k in ti.static(range(8)):
                weight, step = ti.min(seen[k], 1), first + k
                error = side_of(seen[k]) * ONE + ONE // 2 - (drift(line, step * stride) & (ONE - 1))
                error = (error >> ERROR_SHIFT) * weight
                count, steps, squares = count + weight, steps + weight * step, squares + weight * step * step
                errors, moments = errors + error, moments + error * step
        if stride == 1:
            fullest = count
        if count < FEWEST_TO_FIT or 2 * count < fullest:
            break
        turn = ((count * moments - steps * errors) << ERROR_SHIFT) // (count * squares - steps * steps)
        line.offset += ((errors << ERROR_SHIFT) - turn * steps) // count
        line.slope = ti.math.clamp(line.slope + turn // stride, -STEEPEST, STEEPEST)
        number += 1
        stride *= ti.select(number > 1, WIDENING, 1)


@ti.func
def walk(strips: Static, line: Static, direction, max_gap):
    """From the seed to a gap of more than `max_gap` steps: how far its last hit is, its hits, and those on the line.

    A pixel beside the line is a hit only if the steps before and after have pixels too. So a wavering edge is followed,
    but scattered pixels seldom bridge a gap.
    """
    room = ti.select(direction > 0, line.length - 1 - line.major, line.major)
    done, reach, hits, centred = 0, 0, 0, 0
    while done < room and done - reach <= max_gap:
        on, near = look_along(strips, line, direction * done, direction)
        found = (on | (near & (near << 1) & (near >> 1))) & 0x7FFFFFFE  # the outer two steps lack a neighbour
        rest = found
        while rest and done + trailing_zeros(rest) - reach - 1 <= max_gap:
            carried = rest + lowest_bit(rest)  # clears the first run of hits, and sets the bit after it
            reach, rest = done + trailing_zeros(carried) - 1, rest & carried
        hits += ti.i32(ti.math.popcnt(found ^ rest))
        centred += ti.i32(ti.math.popcnt((found ^ rest) & on))
        done += WINDOW - 2
    return reach, hits, centred
