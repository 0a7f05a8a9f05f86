"""Which source pixels make each pixel of a resized axis, and with what weights, rounded step by step as OpenCV does.

Each function maps the lengths before and after to an int32 table, with a row for each new pixel. A row starts with
its first source pixel.
"""

import sys

import numpy as np

from taichi_canny.planning.symbolic import opaque

WEIGHT_ONE = 2048
_SLIVER = 0.001  # an area's share of a pixel that is too small to count


def scale(source: int, target: int) -> float:
    return 1 / (target / source)  # `source / target` rounds differently


@opaque
def whole_ratio(source: int, target: int) -> int | None:
    """The ratio of the lengths, if OpenCV takes it to be an integer."""
    ratio = scale(source, target)
    return round(ratio) if abs(ratio - round(ratio)) < sys.float_info.epsilon else None


@opaque
def nearest(source: int, target: int) -> np.ndarray:
    return np.minimum(np.arange(target) * scale(source, target), source - 1).astype(np.int32)[:, None]


@opaque
def linear(source: int, target: int) -> np.ndarray:
    """Two weights follow."""
    return _two_taps(*_centres(source, target))


@opaque
def enlarging_area(source: int, target: int) -> np.ndarray:
    """As `linear`, but blending only where a new pixel straddles two old ones."""
    index = np.arange(target)
    first = np.floor(index * scale(source, target))
    overhang = np.maximum(((index + 1) - (first + 1) * (target / source)).astype(np.float32), 0)
    return _two_taps(first, overhang - np.floor(overhang))


@opaque
def lanczos(source: int, target: int) -> np.ndarray:
    """Eight weights follow."""
    centre, fraction = _centres(source, target)
    shifted = fraction[:, None] + np.float32(3)
    distance = shifted - np.arange(8, dtype=np.float32)
    # sin(4a) sin(a) / a**2 for a = distance * pi / 4, less the factor that all eight share, by angle addition.
    phase, angle = -shifted.astype(float) * np.pi * 0.25, -distance.astype(float) * np.pi * 0.25
    root = np.sqrt(0.5)
    of_sine = np.array([1, -root, 0, root, -1, root, 0, -root])
    with np.errstate(divide="ignore", invalid="ignore"):
        lobes = (of_sine * np.sin(phase) + np.roll(of_sine, 2) * np.cos(phase)) / (angle * angle)
    lobes = np.where(np.abs(distance) < np.float32(1e-6), 1e30, lobes).astype(np.float32)
    total = lobes.cumsum(axis=1, dtype=np.float32)[:, -1:]  # unlike `sum`, it adds in order
    with np.errstate(under="ignore"):
        return _fixed_point(centre - 3, lobes * (np.float32(1) / total))


@opaque
def blocks(source: int, target: int) -> np.ndarray:
    """For a whole ratio. The number of pixels follows."""
    ratio = source // target
    return np.column_stack([np.arange(target) * ratio, np.full(target, ratio)]).astype(np.int32)


@opaque
def shrinking_area(source: int, target: int) -> np.ndarray:
    """The number of pixels follows, and then as float32 the weights of the first, the inner ones and the last."""
    ratio = scale(source, target)
    start = np.arange(target) * ratio
    end, extent = start + ratio, np.minimum(ratio, source - start)
    whole_end = np.minimum(np.floor(end), source - 1)
    whole_start = np.minimum(np.ceil(start), whole_end)
    has_head, has_tail = whole_start - start > _SLIVER, end - whole_end > _SLIVER
    count = whole_end - whole_start + has_head + has_tail
    inner = 1 / extent
    last = np.where(has_tail, np.minimum(np.minimum(end - whole_end, 1), extent) / extent, inner)
    first = np.where(has_head, (whole_start - start) / extent, np.where(count == 1, last, inner))
    weights = np.column_stack([first, inner, last]).astype(np.float32).view(np.int32)
    return np.column_stack([whole_start - has_head, count, weights]).astype(np.int32)


@opaque
def for_columns(table: np.ndarray, source: int) -> np.ndarray:
    """A table of fixed-point weights, with those of the pixels past either end moved onto the nearest."""
    first, weights = table[:, :1], table[:, 1:]
    if weights.shape[1] == 2:  # at either end OpenCV takes one pixel whole, whatever the two weights sum to
        weights = np.where((first < 0) | (first >= source - 1), [WEIGHT_ONE, 0], weights)
    pixels = np.clip(first + np.arange(weights.shape[1]), 0, source - 1)
    moved = np.zeros_like(weights)
    np.add.at(moved, (np.arange(len(table))[:, None], pixels - pixels[:, :1]), weights)
    return np.column_stack([pixels[:, 0], moved]).astype(np.int32)


@opaque
def share(pixels: int) -> float:
    """The weight of each pixel in a block."""
    return float(np.float32(1) / np.float32(pixels))


@opaque
def joined(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([columns, rows])


def _centres(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    position = ((np.arange(target) + 0.5) * scale(source, target) - 0.5).astype(np.float32)
    return np.floor(position).astype(np.int64), position - np.floor(position)


def _two_taps(first: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return _fixed_point(first, np.column_stack([np.float32(1) - fraction, fraction]))


def _fixed_point(first: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.column_stack([first, np.rint(weights * np.float32(WEIGHT_ONE))]).astype(np.int32)
