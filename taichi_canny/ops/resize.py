"""Resizing, with OpenCV's bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_canny.kernels.resize import one_pass
from taichi_canny.kernels.resize.averaging import AREAS, BLEND, BLOCKS
from taichi_canny.ops import resize_large_areas
from taichi_canny.ops import resize_tables as tables
from taichi_canny.ops.checks import sides
from taichi_canny.ops.define import operation
from taichi_canny.planning import strip_grid
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames
from taichi_canny.planning.templates import Sizes

MAX_SIDE = 65536
MAX_BLOCK = (2**31 - 1) // 255  # pixels whose sum is sure to fit OpenCV's int32
TAPS = {"nearest": 1, "linear": 2, "area": 2, "lanczos": 8}


def resize(
    image: Any,
    size: tuple[int, int],
    interpolation: str = "linear",
    *,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Enlarge or shrink: the bytes of `cv2.resize(image, size, interpolation=...)`.

    Parameters
    ----------
    image, layout, value_range, out
        As in `canny`, but uint16 is refused. Floats are resized as 256 levels. The result keeps every axis.
    size
        The new (width, height), each from 1 to 65,536. A frame must also fit one device buffer, at most 2 GiB.
    interpolation
        "nearest", "linear", "area" or "lanczos" (`INTER_LANCZOS4`). Only "area" averages all that it shrinks. It
        refuses whole ratios that put over 8,421,504 pixels into one, where OpenCV's sum can overflow.

    >>> resize(np.array([[0, 255]], np.uint8), (4, 1))
    array([[  0,  64, 191, 255]], dtype=uint8)
    """
    options = (layout, value_range, Sizes(sides(size, 1, MAX_SIDE, square=False)), interpolation)
    return _resize.run((image,), options, () if out is None else (out,))[0]


@operation("resize", "image")
def _resize(builder: Builder, layout: Any, value_range: Any, size: tuple[int, int], interpolation: Any) -> None:
    images, (width, height) = builder.image("image", layout, value_range), size
    if interpolation not in TAPS:
        raise ValueError(f"interpolation is {interpolation!r}, but must be one of {', '.join(map(repr, TAPS))}.")
    results = builder.result(images, images.layout, H=height, W=width)
    # OpenCV halves by area when asked for linear, which changes bytes only with two channels.
    taps, averages = TAPS[interpolation], interpolation == "area" or (interpolation, images.channels) == ("linear", 2)
    tabulate, rule = _choose_rule(images, width, height, interpolation, averages)
    averaging = {"rule": BLEND, "share": 0.0, "bias": 0.0, "zero": 0} | rule
    columns, rows = tabulate(images.width, width), tabulate(images.height, height)
    if not rule and taps > 1:
        columns = tables.for_columns(columns, images.width)
    if rule and resize_large_areas.are_large(builder.device.grid, images, results):
        resize_large_areas.plan(builder, images, results, columns, rows, averaging)
        return
    arguments = {
        "source": {"height": images.height, "width": images.width},
        "table": builder.table(tables.joined(columns, rows)),
        "averaging": averaging,
    }
    # When enlarging, a band reads `taps - 1` source rows that the one above it has read too.
    least_band = min((taps - 1) * height // images.height, strip_grid.CPU_BAND)
    for src, dst in strip_grid.matching_rows(builder, images, results):
        method = one_pass.Method(taps, averages, strip_grid.pixel_step(src))
        arguments |= {"method": method, **strip_grid.cut(builder, dst, method.span, least_band, method.registers)}
        builder.launch(one_pass.resize, {interpolation: dst.nbytes}, [dst], src=src, dst=dst, size=dst, **arguments)


def _choose_rule(
    images: Frames, width: int, height: int, interpolation: str, averages: bool
) -> tuple[Callable[[int, int], np.ndarray], dict[str, float]]:
    """The table that OpenCV would use, and what the kernel's `Averaging` needs, unless it interpolates."""
    across, down = tables.whole_ratio(images.width, width), tables.whole_ratio(images.height, height)
    halves = across == down == 2
    if interpolation != "area" and not (averages and halves):
        return {"nearest": tables.nearest, "linear": tables.linear, "lanczos": tables.lanczos}[interpolation], {}
    if width > images.width or height > images.height:
        return tables.enlarging_area, {}
    if not (across and down):
        return tables.shrinking_area, {"rule": AREAS}
    if across * down > MAX_BLOCK:
        raise ValueError(
            f"size is {(width, height)}, which averages {across * down:,} pixels into one, but the limit for whole "
            f"ratios is {MAX_BLOCK:,}. Shrink in two steps."
        )
    rounds_ties_up = halves and images.channels != 2
    return tables.blocks, {"rule": BLOCKS, "share": tables.share(across * down), "bias": 0.125 * rounds_ties_up}
