"""Planning for the kernels that walk down strips: the filters and `resize`."""

import math
import operator
from collections.abc import Iterator
from typing import Any

from taichi_canny.planning.job import Frames, Job, is_interleaved
from taichi_canny.planning.view import View

MAX_BAND = 32


def sides(size: Any, least: int, most: int, square: bool) -> tuple[int, int]:
    """A `size` argument as (width, height). With `square`, one number stands for both."""
    try:
        width, height = (size, size) if square and not getattr(size, "shape", isinstance(size, tuple | list)) else size
        if isinstance(width, bool) or isinstance(height, bool):
            raise TypeError
        width, height = operator.index(width), operator.index(height)
    except (TypeError, ValueError):
        allowed = "an integer or two, (width, height)" if square else "two integers, (width, height)"
        raise TypeError(f"size is {size!r}, but must be {allowed}.") from None
    if not (least <= width <= most and least <= height <= most):
        raise ValueError(f"size is {size!r}, but each side must be from {least} to {most:,}.")
    return width, height


def pixel_step(rows: View) -> int:
    """Bytes from a sample to the same channel of the next pixel."""
    return rows.shape[-1] if is_interleaved(rows) else 1


def matching_rows(job: Job, images: Frames, results: Frames, scratch_per_frame: int = 0) -> Iterator[tuple[View, View]]:
    """For each part, packed rows to read and tidy rows to fill, with their channels lying alike."""
    for source, target in job.parts(images, results, scratch_per_frame=scratch_per_frame):
        src = job.read(source)
        with job.write(target, images.channels, interleaved=is_interleaved(src)) as dst:
            yield src, dst


def cut(job: Job, dst: View, span: int, least_band: int = 1) -> dict[str, int]:
    """The `Strips` of `span` bytes that cover `dst`, in bands that give every thread the same number of them."""
    *batch, height, width, channels = dst.shape
    step, workers = pixel_step(dst), job.device.grid.workers
    planes, across = channels // step, -(-width * step // span)
    columns = math.prod(batch) * planes * across
    rounds = -(-columns * height // (workers * MAX_BAND))
    band = max(-(-height // max(workers * rounds // columns, 1)), least_band)
    down = -(-height // band)
    return {"count": columns * down, "planes": planes, "down": down, "across": across, "band": band}
