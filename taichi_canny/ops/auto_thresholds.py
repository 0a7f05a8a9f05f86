"""Thresholds chosen from each image's own histogram."""

import math
from fractions import Fraction
from typing import Any

from taichi_canny.kernels.auto_thresholds import choose
from taichi_canny.kernels.auto_thresholds.histogram import (
    BUNDLE,
    MAX_SLICED_UNITS,
    SLICED_LEVELS,
    STACKED_UNITS,
    UNIT_ROWS,
)
from taichi_canny.kernels.auto_thresholds.left_out import blank
from taichi_canny.kernels.auto_thresholds.magnitudes import key_bits, key_words
from taichi_canny.kernels.auto_thresholds.quantile import DIGIT_BITS
from taichi_canny.kernels.auto_thresholds.sum_tree import FAN, Census
from taichi_canny.kernels.canny.forest import tiles_of
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.common.atomics import MAX_COUNT
from taichi_canny.ops.canny_input import CannyInput
from taichi_canny.ops.canny_passes import band_rows, in_lanes
from taichi_canny.ops.checks import real, several
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import MISSING, with_missing
from taichi_canny.ops.lists import takes_lists
from taichi_canny.ops.masks import mask_of
from taichi_canny.planning import levels
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, is_interleaved, one_per_frame, samples_of
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.view import View
from taichi_canny.runtime.device import Grid
from taichi_canny.transforms.routing import transformable

FACTORS = {"median": (0.67, 1.33), "otsu": (0.5, 1.0), "quantile": (0.4, 1.0)}  # each method's low and high
QUANTILE = 0.7
MAX_FACTOR = 1000
GAINS = {3: 1, 5: 12, 7: 160}  # each aperture's response to a step, over aperture 3's
THREADS_PER_SHARED_COPY = 2048
TALLY_READERS = 2**15  # for each frame: few, because each ends with an atomic
SLICED_COPY_COST = 5  # units that take as long to count as a copy takes to store and merge


@takes_lists()
@transformable
def auto_thresholds(
    image: Any,
    method: str,
    *,
    aperture: int = 3,
    l2: bool = False,
    sigma: float | None = None,
    mask: Any = None,
    low_factor: float | None = None,
    high_factor: float | None = None,
    quantile: float | None = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: tuple[Any, Any] | None = None,
) -> tuple[Any, Any]:
    """Choose `(low, high)` for each image, in the units of `canny` with the same `aperture`, `l2` and `sigma`.

    Parameters
    ----------
    image, aperture, l2, sigma, layout, value_range
        As in `canny`. Missing samples are left out, and so are the gradients that would use one.
    mask
        As in `canny`: pixels where it is 0 are left out. If nothing is left, the thresholds are (0, 0).
    method
        "median": 0.67 and 1.33 times the median level, rounded down to whole levels.
        "otsu": 0.5 and 1 times Otsu's level, the lowest that best splits the levels into two classes.
        Both pool the channels, stop at white (255 or 65535), and are then multiplied by 12 for aperture 5 and by
        160 for aperture 7. A negative int16 sample counts as 0.
        "quantile": 0.4 and 1 times `np.quantile` of the gradient magnitudes. It is exact to 1/256 for 8-bit levels
        with aperture 3 and L1, and otherwise within 1%. Where it is 0, `canny` keeps every edge, however faint.
    low_factor, high_factor
        Replace the method's two factors. From 0 to 1000, and taken as fractions: 0.67 is exactly 67/100.
    quantile
        For "quantile", the share of pixels that are too flat to be strong edges: from 0 to 1, and 0.7 by default.
    out
        Two float32 arrays to fill and return.

    Returns
    -------
    Two float32 arrays shaped as the batch axes, of the image's kind and on its device. For one image they have no
    axes. For a float image without `sigma`, a pair under 1 becomes (0, 0): it finds the same edges, and `canny`
    would refuse it. For a 16-bit PIL image they are on the 0-255 scale that `canny` takes for it.

    >>> image = np.array([[50, 50, 200, 200]], np.uint8)
    >>> auto_thresholds(image, "otsu")
    (array(25., dtype=float32), array(50., dtype=float32))
    >>> tc.canny(image, *auto_thresholds(image, "median"))
    array([[  0, 255,   0,   0]], dtype=uint8)
    """
    options = (layout, value_range, method, aperture, l2, sigma, low_factor, high_factor, quantile)
    inputs = with_missing(image, () if mask is None else (mask,), 1)
    low, high = _thresholds.run(inputs, options, several(out, 2))
    return low, high


def _number(name: str, value: Any, default: float, most: int) -> Fraction:
    """A checked option, as the decimal that was written."""
    value = default if value is None else value
    if not 0 <= real(name, value) <= most:
        hint = f" Did you mean {value / 100:g}?" if most == 1 < value <= 100 else ""
        raise ValueError(f"{name} is {value!r}, but must lie between 0 and {most}.{hint}")
    return Fraction(repr(float(value)))


def _factor(name: str, value: Any, default: float) -> dict[str, int]:
    """A checked factor, as the kernel's `Factor`."""
    factor = _number(name, value, default, MAX_FACTOR)
    exponent = max(math.ceil(factor) - 1, 0).bit_length()
    fraction = (factor / 2**exponent).limit_denominator(2**16 - 1)
    while 0 < fraction < 0.5:
        fraction, exponent = 2 * fraction, exponent - 1
    return {"numerator": fraction.numerator, "denominator": fraction.denominator, "exponent": exponent}


def _quantile_bits(quantile: Fraction) -> dict[str, int]:
    """The kernel's two words, rounded up. It rounds its product up too, which makes 1 of the largest."""
    bits = min(math.ceil(quantile * 2**64), 2**64 - 1)
    return {"quantile": bits >> 32, "quantile_rest": bits & 0xFFFFFFFF}


def _key_search(grid: Grid, maths: Arithmetic, samples: int) -> tuple[int, int]:
    """The levels of the quantile's histogram, and the rounds of counting that find every bit of a key."""
    keys = 2 ** key_bits(maths)
    if grid.contiguous and samples >= keys:  # a smaller frame would not repay so long a histogram
        return keys, 1
    return SLICED_LEVELS, -(-(key_bits(maths) - 1) // DIGIT_BITS)


def _sliced_readers(grid: Grid, frames: int, units: int, bins: int) -> int:
    """Per frame, in whole bundles. Those can fill the device so badly that a few shorter rounds are quicker."""
    room, fewest = max(grid.heavy.workers * SLICED_LEVELS // bins, 1), -(-units // (MAX_SLICED_UNITS * BUNDLE))
    choices = [BUNDLE * max(min(rounds * room // frames, units // 4) // BUNDLE, fewest) for rounds in range(1, 5)]
    return min(choices, key=lambda readers: -(-readers * frames // room) * (units / readers + SLICED_COPY_COST))


def _readers_and_copies(way: str, grid: Grid, frames: int, units: int, bins: int) -> tuple[int, int]:
    """Per frame: enough readers to fill the device, but no more copies of the histogram than its samples repay."""
    threads = max(grid.heavy.workers // frames, 1)
    if way == "sliced":
        readers = _sliced_readers(grid, frames, units, bins)
        return readers, readers
    if way == "shared":
        # A unit has 16 samples. Readers and copies divide unevenly, each by up to a factor of 2.
        fewest = -(-4 * 16 * units // MAX_COUNT)
        return max(min(threads, units), fewest), max(min(4 * units // bins, threads // THREADS_PER_SHARED_COPY), fewest)
    readers = max(min(threads, units // bins), 1)
    return readers, readers * (4 if bins <= min(units, 4096) else 1)


def _tally(images: Frames) -> dict[str, int]:
    """The kernel's `Tally`, but for its place. Readers and counters divide unevenly, each by up to a factor of 2."""
    tiles = math.prod(tiles_of(images.height, images.width))
    counters = 1 + 4 * 32 * tiles * images.channels // MAX_COUNT
    return {"counters": counters, "readers": min(tiles, TALLY_READERS), "channels": images.channels}


def _blanked(builder: Builder, src: View, black: int, left_out: dict[str, Any]) -> View:
    """The levels above `black`, with 0 for what is left out."""
    dst = builder.rows(src.shape, src.dtype, is_interleaved(src))
    given = {name: value for name, value in left_out.items() if name != "alarm"} | {"samples": samples_of(src)}
    builder.launch(blank, {"blank": dst.nbytes}, src=src, dst=dst, size=dst, black=black, **given)
    return dst


@operation("auto_thresholds", "image", "mask", MISSING, outs=("out[0]", "out[1]"))
def _thresholds(
    builder: Builder,
    layout: Any,
    value_range: Any,
    method: Any,
    aperture: Any,
    l2: Any,
    sigma: Any,
    low_factor: Any,
    high_factor: Any,
    quantile: Any,
) -> None:
    given = CannyInput.of(builder, layout, value_range, sigma)
    images, maths = given.images, in_lanes(given.arithmetic(aperture, l2))
    mask = mask_of(builder, images)
    maths = maths._replace(span=4 if images.channels > 1 else 8)  # wide strips of every channel overflow the registers
    if method not in FACTORS:
        raise ValueError(f"method is {method!r}, but must be 'median', 'otsu' or 'quantile'.")
    of_gradient = method == "quantile"
    if quantile is not None and not of_gradient:
        raise ValueError(f"quantile is {quantile!r}, but method {method!r} takes none. Did you mean 'quantile'?")
    samples = images.height * images.width * (1 if of_gradient else images.channels)
    rule = {
        "samples": samples,
        **_quantile_bits(_number("quantile", quantile, QUANTILE, 1)),
        "gain": GAINS[maths.aperture],
        "least": float(builder.specs["image"].dtype in levels.FLOATS and not given.blur),
        "is_deepened": int(given.gain != 1),
    }
    grid = builder.device.grid._replace(simd=of_gradient and maths.lanes == 2)
    bins, rounds = _key_search(grid, maths, samples) if of_gradient else (2**16 if maths.wide else 2**8, 0)
    way = "private" if grid.contiguous else "shared" if bins > 2**8 else "sliced"
    # Small leaves are more work in all, but less for each thread.
    census = Census(bins, leaf=0 if method != "otsu" else 4 if way == "sliced" else FAN, rounds=rounds)
    fixed = {
        "low_factor": _factor("low_factor", low_factor, FACTORS[method][0]),
        "high_factor": _factor("high_factor", high_factor, FACTORS[method][1]),
        "rule": rule,
        "method": method,
        "way": way,
        "census": census,
    }
    outputs = [builder.output(name, images.batch, "float32") for name in ("out[0]", "out[1]")]
    pair = [one_per_frame(view, images.layout) for view in outputs]

    strips = -(-images.width // maths.strip)
    frame_words = of_gradient * key_words(images.height, strips, maths.strip)
    least_scratch = 4 * (census.words + max(census.levels, 1024) + frame_words * 9 // 8)
    scratch = max(least_scratch, given.scratch_per_frame)
    for source, *targets, shown, missing in builder.parts(
        images, *pair, mask, given.missing, scratch_per_frame=scratch
    ):
        (src, holes), frames = given.read(source, missing), math.prod(source.batch)
        left_out = holes | {"mask": shown and builder.read(shown), "masked": shown is not None}
        # A NaN is quantised as 0, and so needs nothing more unless smoothing has filled it in.
        if not of_gradient and (shown or missing or images.samples == "int16" or (given.blur and holes["marks"])):
            src = _blanked(builder, src, 2**15 * (images.samples == "int16" and src.dtype == "uint16"), left_out)
        passes: dict[str, int] = {}
        if of_gradient:
            band = band_rows(builder, source, maths.strip)
            stored = builder.scratch((frames * frame_words,), "uint32")
            passes = {"magnitude": stored.nbytes}
            arguments = {"stored": stored, "band": band, "samples": samples_of(src), "maths": maths}
            count = {"units": strips * -(-images.height * maths.strip // 32), "row_bytes": 0}
        else:
            planes = 1 if is_interleaved(src) else images.channels
            row_bytes = images.width * src.itemsize * images.channels // planes
            arguments = unused("stored", "samples", "maths") | {"band": 0}
            stacks = planes * -(-images.height // (STACKED_UNITS * UNIT_ROWS)) * -(-row_bytes // 4)
            count = {"units": STACKED_UNITS * stacks, "row_bytes": row_bytes}
        readers, copies = _readers_and_copies(way, grid, frames, count["units"], census.levels)
        copy_bytes = frames * copies * census.levels * (2 if way == "sliced" else 4)
        state_bytes, tally = 4 * frames * census.words + copy_bytes, None
        if shown or holes["marks"]:
            tally = _tally(images) | {"first": state_bytes // 4}
            state_bytes += 4 * frames * tally["counters"]
        state = builder.scratch((state_bytes,))
        histogram_bytes = 4 * frames * census.levels
        for name, wanted, nbytes in (
            ("clear", way == "shared", histogram_bytes + copy_bytes),
            ("count", True, copy_bytes),
            ("merge", True, histogram_bytes),
            *(
                (choose.in_round(name, turn), True, nbytes)
                for turn in range(1, rounds)
                for name, nbytes in (("count", copy_bytes), ("merge", histogram_bytes))
            ),
            ("tree", census.stores_sums, histogram_bytes * 3 // 15),
            ("score", method == "otsu", histogram_bytes * 9 // 15),
            ("choose", True, 8 * frames),
        ):
            passes |= {name: nbytes} if wanted else {}
        arguments |= {"count": count | {"readers": readers, "copies": copies}, "tally": tally, **left_out, **fixed}
        with builder.write(targets[0]) as low, builder.write(targets[1]) as high:
            views = {"src": src, "low": low, "high": high, "state": state, "size": src}
            builder.launch(choose.thresholds, passes, grid=grid, **views, **arguments)
