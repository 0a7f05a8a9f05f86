"""Per-image thresholds of any type to the integers that suppression compares with, exactly as float64 would.

A value becomes a fixed-point number in 13-bit limbs, so that its square needs only 32-bit products.
Only squares above 2^53 may round differently, and no magnitude comes near those.
"""

from taichi_canny.kernels.canny.lanes import Arithmetic, greater
from taichi_canny.kernels.common.big_integers import LIMB, high_word, limb_at, multiply
from taichi_canny.kernels.common.memory import Rows, Size, Words, frame_start
from taichi_canny.kernels.common.samples import float32_bits, read_sample
from taichi_canny.kernels.common.sharing import share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import Static

LIMBS = 7
POINT = 4 * LIMB  # bits after the point: all that a float64 of 1 or more has


@ti.func
def bit_length(low, high):
    length, rest = ti.select(high != 0, 32, 0), ti.select(high != 0, high, low)
    while rest:
        length, rest = length + 1, rest >> 1
    return length


@ti.func
def decode(src: Static, address, dtype: Static, depth: Static):
    """A number as (low word, high word, exponent, is NaN): the words times 2^exponent, or 0 if it is negative."""
    low, high, exponent, nan = read_sample(src, address, ti.static(min(depth, 4))), ti.u32(0), 0, False
    negative = ti.static(not dtype.startswith("u")) and (low >> (8 * min(depth, 4) - 1)) != 0
    if ti.static(depth == 8):
        high = src[(address >> 2) + 1]
        negative = ti.static(dtype != "uint64") and (high >> 31) != 0
    if ti.static(dtype == "float64"):
        nan = ((high & 0x7FFFFFFF) | ti.min(low, ti.u32(1))) > 0x7FF00000
        high, exponent = (high & 0xFFFFF) | 0x100000, ti.i32((high >> 20) & 0x7FF) - 1075
    elif ti.static("float" in dtype):
        bits = float32_bits(low, dtype) & 0x7FFFFFFF
        low, exponent, nan = (bits & 0x7FFFFF) | 0x800000, ti.i32(bits >> 23) - 150, bits > 0x7F800000
    if negative:
        low, high, exponent = ti.u32(0), ti.u32(0), 0
    return low, high, exponent, nan


@ti.func
def times_257(low, high):
    """The words' product, rounded to 53 bits as float64 rounds it. Longer words stay, since they saturate anyway."""
    if high >> 21 == 0:
        product = low * 257
        low, high = product, high * 257 + high_word(low, ti.u32(257))
        dropped = ti.u32(ti.max(bit_length(low, high) - 53, 0))
        if dropped:
            rounded = low + (ti.u32(1) << (dropped - 1)) - 1 + ((low >> dropped) & 1)
            low, high = rounded >> dropped << dropped, high + ti.select(rounded < low, ti.u32(1), ti.u32(0))
    return low, high


@ti.func
def whole_part(sums, first: Static):
    """Carry through limb sums, and return the limbs from `first` on as (low word, high word)."""
    low, high, carry = ti.u32(0), ti.u32(0), ti.u32(0)
    for k in ti.static(range(min(sums.n, first + 5))):
        carry = (carry >> LIMB) + sums[k]
        if ti.static(k >= first):
            limb = carry & (2**LIMB - 1)
            position = ti.static((k - first) * LIMB)
            if ti.static(position < 32):
                low |= limb << position
            if ti.static(position + LIMB > 32):
                high |= limb >> ti.static(max(32 - position, 0)) << ti.static(max(position - 32, 0))
    return low, high


@ti.func
def to_integer(low, high, exponent, deepens: Static, maths: Static):
    """floor(t), or floor(t * t) for L2, after any scaling to 16 bits and aperture 7's, saturated."""
    if ti.static(deepens):
        low, high = times_257(low, high)
    scaled = exponent - ti.static(4 if maths.aperture == 7 else 0)
    limbs = ti.Vector([limb_at(low, high, LIMB * k - POINT - scaled) for k in ti.static(range(LIMBS))])
    floor, upper = whole_part(limbs, POINT // LIMB)
    huge = bit_length(low, high) + scaled > 32
    if ti.static(maths.l2):
        signed = ti.cast(limbs, ti.i32)
        sums = ti.cast(multiply(signed, signed), ti.u32)
        # float64 rounds the square to 53 bits first, which can lift it to the next whole number.
        half_unit = bit_length(*whole_part(sums, 2 * POINT // LIMB)) - 54 + 2 * POINT
        for k in ti.static(range(2 * POINT // LIMB)):
            sums[k] += limb_at(ti.u32(1), ti.u32(0), LIMB * k - half_unit)
        if ti.static(not maths.wide):
            huge = huge or floor >= 32767
        floor, upper = whole_part(sums, 2 * POINT // LIMB)
    if ti.static(maths.wide):
        if huge:
            floor, upper = ti.u32(0xFFFFFFFF), ti.u32(0xFFFFFFFF if ti.static(maths.l2) else 0)
    elif huge or floor > 0x7FFFFFFF:
        floor, upper = ti.u32(32767**2 if ti.static(maths.l2) else 0x7FFFFFFF), ti.u32(0)
    return [floor, upper]


@ti.kernel
def tabulate(
    first: Words,
    first_at: Rows,
    second: Words,
    second_at: Rows,
    table: Words,
    size: Size,
    types: tuple,
    deepens: bool,
    maths: Arithmetic,
    grid: Grid,
):
    """Fill `table` with each frame's `Thresholds`. `types` holds the (dtype, depth) of both inputs."""
    ti.loop_config(block_dim=grid.heavy.block)
    for worker in range(grid.heavy.workers):
        frame, stop, step = share(worker, size.frames, grid.heavy)
        while frame < stop:
            a = decode(first, frame_start(first_at, size, frame), *types[0])
            b = decode(second, frame_start(second_at, size, frame), *types[1])
            low, high = to_integer(*a[:3], deepens, maths), to_integer(*b[:3], deepens, maths)
            if greater(low, high, maths):
                low[0], low[1], high[0], high[1] = high[0], high[1], low[0], low[1]
            if a[3] or b[3]:  # no magnitude exceeds these
                low[0], low[1] = ti.u32(0xFFFFFFFF if ti.static(maths.wide) else 0x7FFFFFFF), ti.u32(0xFFFFFFFF)
            for k, word in ti.static(enumerate((low[0], high[0], low[1], high[1]))):
                table[4 * frame + k] = word
            frame += step
