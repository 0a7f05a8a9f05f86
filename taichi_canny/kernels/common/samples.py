"""Reading one sample, and turning a float into a level."""

from typing import Any

from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import F32, Record, Static

Range: Any = Record(low=F32, high=F32, scale=F32)
ALARM = 0x5AFE1A2D  # says that a NaN was met. Old memory is unlikely to hold it


@ti.func
def read_sample(src: Static, address, depth: Static):
    return (src[address >> 2] >> (ti.u32(address & 3) << 3)) & ti.u32(256**depth - 1)


@ti.func
def float32_bits(bits, dtype: Static):
    """A sample as float32. Floats are decoded by hand, because 16-bit types are optional on a device."""
    if ti.static(dtype == "float16"):
        size = bits & 0x7FFF
        wide = (size << 13) + ti.select(size >= 0x7C00, ti.u32(0x70000000), ti.u32(0x38000000))
        subnormal = ti.bit_cast(ti.f32(size) * 2.0**-24, ti.u32)
        return ti.select(size < 0x0400, subnormal, wide) | (bits >> 15 << 31)
    elif ti.static(dtype == "bfloat16"):
        return bits << 16
    elif ti.static(dtype == "int32"):
        return ti.bit_cast(ti.f32(ti.i32(bits)), ti.u32)
    else:
        return bits


@ti.func
def widened(bits, dtype: Static, half_floats: Static):
    """`float32_bits`, by one instruction where there is one. That may change a NaN's bits."""
    if ti.static(dtype == "float16" and half_floats):
        return ti.bit_cast(ti.f32(ti.bit_cast(ti.u16(bits), ti.f16)), ti.u32)
    else:
        return float32_bits(bits, dtype)


@ti.func
def is_nan(bits):
    """By a float32's bits, since compilers take `x != x` to be false."""
    return (bits & 0x7FFFFFFF) > 0x7F800000


@ti.func
def quantise(bits, limits: Static, white: Static, on_cpu: Static):
    """A float32's level, from 0 to `white`. A NaN gets 0."""
    value, above = ti.bit_cast(bits, ti.f32), ti.f32(0.0)
    if ti.static(on_cpu):  # where a NaN is sure to fail a comparison, and each of these choices is one instruction
        value = ti.select(value > limits.low, value, limits.low)
        above = ti.select(value < limits.high, value, limits.high) - limits.low
    else:  # the clamps stand between the operations, so that no compiler can fuse or reorder their roundings
        above = ti.max(ti.min(ti.select(is_nan(bits), limits.low, value), limits.high) - limits.low, 0.0)
    # From 2^23 on a float32 has no fraction, so the sum is rounded, ties to even, and its low bits are the level.
    return ti.bit_cast(ti.min(above * limits.scale, ti.static(float(white))) + 2.0**23, ti.u32) & white
