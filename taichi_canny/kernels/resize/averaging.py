"""The float32 arithmetic of area averages, rounded step by step as OpenCV rounds it."""

from typing import Any

from taichi_canny.kernels.common.rounding import add_product, as_bits
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import F32, I32, U32, Record, Static

# A block's mean is its sum times `share`, plus `bias`, rounded. `zero` is always 0: see `settled`.
Averaging: Any = Record(rule=I32, share=F32, bias=F32, zero=U32)
BLEND, BLOCKS, AREAS = range(3)  # the rules


@ti.func
def to_levels(values, depth: Static):
    """For `settled` values. Adding 2**23 rounds them to integers, with ties to even, and those are its low bits."""
    return ti.min(ti.cast(as_bits(values + 2.0**23), ti.i32) & 0x7FFFFF, ti.static(256**depth - 1))


@ti.func
def block_levels(totals, averaging: Static, depth: Static):
    return to_levels(add_product(averaging.bias, totals, averaging.share, averaging.zero), depth)


@ti.func
def later_weight(tap, count, inner, last):
    """The weight of any tap of an area but the first. It is 0 past the last."""
    return ti.select(tap + 1 < count, inner, ti.select(tap + 1 == count, last, 0.0))


@ti.func
def area_weight(tap, count, first, inner, last):
    return ti.select(tap == 0, first, later_weight(tap, count, inner, last))
