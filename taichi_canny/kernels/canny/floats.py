"""Quantising floats as the classify pass reads them, which spares a pass over the image. For aperture 3 and L1."""

from typing import NamedTuple

from taichi_canny.kernels.common.memory import fetch_samples, run_from, unpack_samples
from taichi_canny.kernels.common.samples import quantise, widened
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static


class Floats(NamedTuple):
    dtype: str
    is_unit: bool  # the range is (0, 1)


INTEGERS = None, None, None  # in place of a `Floats`, a range and a witness


@ti.func
def level_of(wide, floats: Static, limits: Static):
    """A float32's level in the low byte, and 0 in the next."""
    if ti.static(floats.is_unit):
        # CUDA's maximum turns NaN into 0. A 16-bit float times 255 is exact, so only the sum rounds.
        scaled = ti.min(ti.max(ti.bit_cast(wide, ti.f32), 0.0), 1.0) * 255.0
        if ti.static(floats.dtype == "float32"):
            scaled = ti.min(scaled, 255.0)  # keeps the compiler from fusing the two roundings
        return ti.bit_cast(scaled + 2.0**23, ti.u32)
    else:
        return quantise(wide, limits, 255, False)


@ti.func
def fetch_tile_row(src: Static, row, width, x, samples: Static):
    """`fetch_words` for the 8 columns from `x` on, which must exist and start a word, and 2 more each side."""
    side = ti.static(2 * samples.step // 4)  # words
    left, middle, right = (row + ti.Vector([ti.max(x - 2, 0), x, ti.min(x + 8, width - 2)]) * samples.step) >> 2
    words = ti.Vector.zero(ti.u32, 6 * side + 1)
    for k in ti.static(range(side)):
        words[k], words[5 * side + k] = src[run_from(left) + k], src[run_from(right) + k]
    for k in ti.static(range(4 * side)):
        words[side + k] = src[run_from(middle) + k]
    return [words, 0]


@ti.func
def fetch_levels(src: Static, row, plane, width, x, count: Static, samples: Static, floats: Static):
    """`fetch_samples`. Floats take more words, so their rows must be aligned, which spares clamps and shifts."""
    if ti.static(floats):
        planes = ti.static(1 if samples.interleaved else samples.channels)
        return [fetch_tile_row(src, row + k * plane, width, x + 2, samples) for k in ti.static(range(planes))]
    else:
        return fetch_samples(src, row, plane, width, x, count, samples)


@ti.func
def levels_of_row(row: Static, floats: Static, limits: Static, witness: Static):
    """A NaN makes the `witness` NaN for good. One multiply-add takes in two samples, which no comparison could."""
    wide = ti.Vector([widened(row[k], floats.dtype, True) for k in ti.static(range(row.n))])
    for k in ti.static(range(0, row.n, 2)):
        witness += ti.bit_cast(wide[k], ti.f32) * ti.bit_cast(wide[k + 1], ti.f32)
    return ti.Vector([level_of(wide[k], floats, limits) for k in ti.static(range(row.n))])


@ti.func
def unpack_levels(
    fetched: Static, count: Static, samples: Static, apart: Static, floats: Static, limits: Static, witness: Static
):
    """`unpack_samples`, but floats give what the same image would as bytes. They need two samples to a word."""
    if ti.static(floats):
        rows = unpack_samples(fetched, count + apart, samples, 0)
        levels = [levels_of_row(row, floats, limits, witness) for row in ti.static(rows)]
        return [row[:count] + (row[apart:] << 16) for row in ti.static(levels)]
    else:
        return unpack_samples(fetched, count, samples, apart)
