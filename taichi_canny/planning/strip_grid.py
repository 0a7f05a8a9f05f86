"""Planning for the kernels that walk down strips: the filters and `resize`."""

import math
from collections.abc import Iterator
from typing import Any

from taichi_canny.kernels.common import runs
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, is_interleaved
from taichi_canny.planning.view import View

GPU_BAND, CPU_BAND = 64, 32  # the most rows in a strip. The CPU's next strip should find them in its first cache.


def pixel_step(rows: View) -> int:
    """Samples from one to the same channel of the next pixel."""
    return rows.shape[-1] if is_interleaved(rows) else 1


def matching_rows(
    builder: Builder, images: Frames, results: Frames, scratch_per_frame: int = 0, tidy: bool = True
) -> Iterator[tuple[View, View]]:
    """For each part, packed rows to read and to fill, with their channels lying alike."""
    for source, target in builder.parts(images, results, scratch_per_frame=scratch_per_frame):
        src = builder.read(source)
        with builder.write(target, images.channels, interleaved=is_interleaved(src), tidy=tidy) as dst:
            yield src, dst


def cut(
    builder: Builder, dst: View, span: int, least_band: int = 1, registers: int | None = None, max_band: int = 0
) -> dict[str, Any]:
    """A kernel's `grid`, and the `strips` of `span` samples that cover `dst` and give every thread as much to do."""
    grid = builder.device.grid_within(registers) if registers else builder.device.grid
    height, columns = dst.shape[-3], _columns(dst, dst.shape[-2], span)[0]
    max_band = max_band or (CPU_BAND if grid.contiguous else GPU_BAND)
    rounds = -(-columns * height // (grid.workers * max_band))
    band = max(-(-height // max(grid.workers * rounds // columns, 1)), least_band)
    return {"grid": grid, "strips": strips_of(dst, span, band)}


def strips_of(dst: View, span: int, band: int, size: tuple[int, int] | None = None) -> dict[str, int]:
    """The `Strips` of `span` samples by `band` rows that cover `dst`, were its (height, width) any `size`."""
    height, width = size or dst.shape[-3:-1]
    (columns, planes, across), down = _columns(dst, width, span), -(-height // band)
    return {"count": columns * down, "planes": planes, "down": down, "across": across, "band": band}


def _columns(dst: View, width: int, span: int) -> tuple[int, int, int]:
    """How many columns of strips there are in all, the planes of a frame, and the strips across a plane."""
    (*batch, _, _, channels), step = dst.shape, pixel_step(dst)
    planes, across = channels // step, -(-width * step // span)
    return math.prod(batch) * planes * across, planes, across


def cut_for_runs(builder: Builder, dst: View, span: int = runs.SPAN) -> dict[str, Any]:
    """`cut` for the CPU's kernels that go along rows in SIMD runs."""
    return cut(builder, dst, span) | {"grid": builder.device.grid._replace(simd=True)}
