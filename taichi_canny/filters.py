"""Gray, blur, dilation and erosion, with OpenCV's bytes."""

import itertools
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from taichi_canny import strips, taps
from taichi_canny.edges import samples_of
from taichi_canny.interop.layout import with_channels
from taichi_canny.planning.frames import Frames, is_interleaved
from taichi_canny.planning.job import Job
from taichi_canny.planning.stage import stage

MAX_WINDOW = 4095
GRAY_WEIGHTS = {"rgb": (9798, 19235, 3735), "bgr": (3735, 19235, 9798)}
_EVERY_BIT = 2**32 - 1


def to_gray(
    image: Any,
    order: str,
    *,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Colour to gray: the bytes of `cv2.cvtColor` with `COLOR_RGB2GRAY` or `COLOR_BGR2GRAY`.

    `image` has 3 channels, or 4 of which the last is ignored, and `order` is "rgb" or "bgr". The result drops a
    trailing channel axis and keeps any other at size 1. `layout`, `value_range` and `out` are as in `canny`;
    uint16 is refused.

    >>> to_gray(np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]]], np.uint8), "rgb")
    array([[ 76, 150,  29]], dtype=uint8)
    """
    return _to_gray.run((image,), (layout, value_range, order), () if out is None else (out,))[0]


def gaussian_blur(
    image: Any,
    size: int | tuple[int, int],
    sigma: float | tuple[float, float] = 0,
    *,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Blur each channel: the bytes of `cv2.GaussianBlur(image, size, sigma)`, with the border mirrored.

    Parameters
    ----------
    image, layout, value_range, out
        As in `canny`, but uint16 is refused. Floats are blurred as 256 levels.
    size
        The window in pixels, one number or (width, height): odd and at most 4,095, or 0 for about 6 sigmas.
        Up to 15 it takes one pass, which is compiled for each size.
    sigma
        The standard deviation in pixels, one number or (across, down). 0 derives it from the size, except
        that, as in OpenCV, a 0 for `down` alone repeats `across`.

    >>> gaussian_blur(np.array([[255, 0, 0]], np.uint8), 3)
    array([[128,  64,   0]], dtype=uint8)
    """
    options = (layout, value_range, strips.sides(size, 0, MAX_WINDOW, square=True), sigma)
    return _gaussian_blur.run((image,), options, () if out is None else (out,))[0]


def dilate(
    image: Any,
    size: int | tuple[int, int],
    *,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Each channel's maximum over a rectangle: the bytes of `cv2.dilate(image, np.ones((height, width)))`.

    `size` is one number or (width, height), from 1 to 4,095 pixels. An even side reaches one pixel further left or
    up, and pixels outside the image take no part. Squares up to 15 take one pass, which is compiled for each size.
    `image`, `layout`, `value_range` and `out` are as in `canny`, but uint16 is refused.

    >>> dilate(np.array([[0, 0, 255, 0, 0]], np.uint8), 2)
    array([[  0,   0, 255, 255,   0]], dtype=uint8)
    """
    options = (layout, value_range, strips.sides(size, 1, MAX_WINDOW, square=True))
    return _dilate.run((image,), options, () if out is None else (out,))[0]


def erode(
    image: Any,
    size: int | tuple[int, int],
    *,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Each channel's minimum over a rectangle: the bytes of `cv2.erode`. The arguments are those of `dilate`.

    >>> erode(np.array([[9, 9, 9, 0, 9]], np.uint8), 3)
    array([[9, 9, 0, 0, 0]], dtype=uint8)
    """
    options = (layout, value_range, strips.sides(size, 1, MAX_WINDOW, square=True))
    return _erode.run((image,), options, () if out is None else (out,))[0]


@stage("to_gray", "image")
def _to_gray(job: Job, layout: Any, value_range: Any, order: Any) -> None:
    from taichi_canny.kernels.gray import gray

    images = job.image("image", layout, value_range)
    if order not in GRAY_WEIGHTS:
        raise ValueError(f"order is {order!r}, but must be 'rgb' or 'bgr'.")
    if images.channels < 3:
        raise ValueError(
            f"image has {images.channels} channel{'s' * (images.channels > 1)} (shape {job.specs['image'].shape} "
            f"as {images.layout}), but to_gray takes 3 or 4."
        )
    weights = dict(zip(("first", "second", "third"), GRAY_WEIGHTS[order], strict=True))
    for source, target in job.parts(images, job.result(images, with_channels(images.layout, None), C=1)):
        src = job.read(source)
        with job.write(target) as dst:
            arguments = {**strips.cut(job, dst, 4), "weights": weights, "samples": samples_of(src)}
            job.launch(gray, {"weigh": dst.nbytes}, [dst], src=src, dst=dst, size=dst, **arguments)


@stage("gaussian_blur", "image")
def _gaussian_blur(job: Job, layout: Any, value_range: Any, size: tuple[int, int], sigma: Any) -> None:
    from taichi_canny.kernels.windows import MAX_SLIDING

    images, sigmas = job.image("image", layout, value_range), _sigmas(sigma)
    sizes = [_blur_side(side, deviation) for side, deviation in zip(size, sigmas, strict=True)]
    across, down = map(taps.gaussian, sizes, sigmas)
    down = {offset: weight << 8 for offset, weight in down.items()}  # which puts the result in a word's top byte
    # The sliding kernel goes by the size asked for, so that a new sigma compiles nothing.
    if max(sizes) <= MAX_SLIDING:
        side = max(*sizes, 3)
        records = [{str(side // 2 + offset): weight for offset, weight in axis.items()} for axis in (across, down)]
        _slide(job, images, True, side, across=records[0], down=records[1])
    else:
        _gather(job, images, True, [(across, down)])


def _sigmas(sigma: Any) -> tuple[float, float]:
    pair = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    if len(pair) != 2 or not all(isinstance(value, numbers.Real) for value in pair):
        raise TypeError(f"sigma is {sigma!r}, but must be a number or two, (across, down).")
    if not all(0 <= value <= 1e100 for value in pair):
        raise ValueError(f"sigma is {sigma!r}, but must be from 0 to 1e100.")
    return float(pair[0]), float(pair[1] or pair[0])


def _blur_side(side: int, sigma: float) -> int:
    if side == 0:
        if sigma == 0:
            raise ValueError("size and sigma are both 0, but one is needed to derive the other.")
        side = round(6 * sigma + 1) | 1
        if side > MAX_WINDOW:
            raise ValueError(f"sigma is {sigma:g}, which with size 0 needs a window over the limit of {MAX_WINDOW:,}.")
    if side % 2 == 0:
        raise ValueError(f"size has a side of {side}, but a blur's must be odd, such as {side - 1} or {side + 1}.")
    return side


@stage("dilate", "image")
def _dilate(job: Job, layout: Any, value_range: Any, size: tuple[int, int]) -> None:
    _plan_maximum(job, job.image("image", layout, value_range), *size, invert=0)


@stage("erode", "image")
def _erode(job: Job, layout: Any, value_range: Any, size: tuple[int, int]) -> None:
    _plan_maximum(job, job.image("image", layout, value_range), *size, invert=_EVERY_BIT)


def _plan_maximum(job: Job, images: Frames, width: int, height: int, invert: int) -> None:
    from taichi_canny.kernels.windows import MAX_SLIDING

    if width == height <= MAX_SLIDING:
        _slide(job, images, False, width, invert=invert)
    else:
        axes = taps.box_rounds(width, images.width), taps.box_rounds(height, images.height)
        _gather(job, images, False, list(itertools.zip_longest(*axes, fillvalue={0: 1})), invert)


def _slide(job: Job, images: Frames, blurs: bool, size: int, **arguments: Any) -> None:
    from taichi_canny.kernels.windows import Window, slide

    for src, dst in strips.matching_rows(job, images, job.result(images, images.layout)):
        window = Window(blurs, strips.pixel_step(src), size)
        # A band reads `size - 1` rows more than it writes, so it should be at least twice that.
        arguments |= {"window": window, **strips.cut(job, dst, window.span, 2 * size - 2, window.registers)}
        job.launch(slide, {"window": dst.nbytes}, [dst], src=src, dst=dst, size=dst, **arguments)


def _gather(
    job: Job, images: Frames, blurs: bool, rounds: Sequence[tuple[taps.Taps, taps.Taps]], invert: int = 0
) -> None:
    """Apply each round's taps across and down. A round reads all before it writes, so later ones work in place."""
    from taichi_canny.kernels.windows import Window, gather

    planar = Window(blurs, step=1)  # interleaved channels need no more strips than planes do
    frame_bytes = 4 * planar.carried_words * -(-images.width // planar.span) * images.channels * images.height
    for src, dst in strips.matching_rows(job, images, job.result(images, images.layout), frame_bytes):
        window = Window(blurs, strips.pixel_step(src))
        carried = job.plan.scratch((math.prod(dst.shape[:-3]) * frame_bytes,))
        between = job.rows(dst.shape, "uint8", is_interleaved(src)) if len(rounds) > 1 else dst
        arguments = {**strips.cut(job, dst, window.span), "carried": carried, "window": window}
        passes = {"horizontal": carried.nbytes, "vertical": dst.nbytes}
        for remaining, (across, down) in zip(reversed(range(len(rounds))), rounds, strict=True):
            target = between if remaining else dst
            arguments |= {
                "taps": job.plan.table(np.array([*across.items(), *down.items()], np.int32)),
                "counts": {"across": len(across), "down": len(down)},
                "passes": tuple(passes),
            }
            job.launch(gather, passes, [target], src=src, dst=target, size=dst, invert=invert, **arguments)
            src = target
