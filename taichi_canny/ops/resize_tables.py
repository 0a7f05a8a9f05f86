"""The few numbers from which a device makes a resize's table, and the planning of that pass.

`axis` and `averaging` make no decision in Python. So one template serves all sizes, and arrays of sizes work too.
"""

import struct
from typing import Any

import numpy as np

from taichi_canny.kernels.resize.averaging import AREAS, BLOCKS
from taichi_canny.kernels.resize.tables import TAPS, Mode, tabulate
from taichi_canny.ops import resize_lanczos
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.symbolic import opaque
from taichi_canny.planning.view import View

_FLOAT64 = struct.Struct("<d")


def mode_of(interpolation: Any, channels: int, depth: int = 1) -> Mode:
    if not isinstance(interpolation, str) or interpolation not in TAPS:
        raise ValueError(f"interpolation is {interpolation!r}, but must be one of {', '.join(map(repr, TAPS))}.")
    # OpenCV halves by area when asked for linear, which changes bytes only with two channels or 16 bits.
    averages = interpolation == "area" or (interpolation == "linear" and 2 in (channels, depth))
    return Mode(interpolation, averages, depth)


def axis(source: Any, target: Any) -> dict[str, Any]:
    """The kernel's `Axis`."""
    zoom = target / source
    scale_bits, zoom_bits = _bits(1 / zoom), _bits(zoom)  # `source / target` rounds differently
    return {
        "source": source,
        "target": target,
        "scale_low": scale_bits & 0xFFFFFFFF,
        "scale_high": scale_bits >> 32,
        "zoom_low": zoom_bits & 0xFFFFFFFF,
        "zoom_high": zoom_bits >> 32,
    }


def averaging(mode: Mode, channels: int, before: tuple[Any, Any], after: tuple[Any, Any]) -> dict[str, Any]:
    """The kernels' `Averaging`, for a change from one (width, height) to another."""
    if not mode.averages:
        return {"rule": 0, "share": 0.0, "bias": 0.0, "zero": 0}
    halves = _halves(*before, *after)
    return {
        "rule": _area_rule(*before, *after) if mode.interpolation == "area" else BLOCKS * halves,
        "share": after[0] * after[1] / (before[0] * before[1]),
        "bias": halves * (0.0 if channels == 2 else 0.125),  # which rounds ties up
        "zero": 0,
    }


def plan(builder: Builder, mode: Mode, rule: int, before: tuple[int, int], after: tuple[int, int]) -> View:
    """The table for a change from one (width, height) to another."""
    if mode.interpolation == "lanczos":
        return builder.table(resize_lanczos.table(*before, *after, mode.depth))
    columns, rows = map(axis, before, after)
    words, grid = (after[0] + after[1]) * mode.words, builder.device.grid.spread
    return builder.computed_table(tabulate, words, columns=columns, rows=rows, rule=rule, mode=mode, grid=grid)


@opaque
def _bits(value: Any) -> Any:
    return int.from_bytes(_FLOAT64.pack(value), "little") if type(value) is float else value.view(np.int64)


@opaque
def _halves(width: Any, height: Any, new_width: Any, new_height: Any) -> Any:
    return 1 * ((width == 2 * new_width) & (height == 2 * new_height))


@opaque
def _area_rule(width: Any, height: Any, new_width: Any, new_height: Any) -> Any:
    """`BLEND`, which is 0, if an axis grows. Some whole ratios, 49 the first, are not whole in OpenCV's arithmetic."""
    shrinks = (new_width <= width) & (new_height <= height)
    is_whole = (1 / (new_width / width) == width // new_width) & (1 / (new_height / height) == height // new_height)
    return shrinks * AREAS + is_whole * (BLOCKS - AREAS)
