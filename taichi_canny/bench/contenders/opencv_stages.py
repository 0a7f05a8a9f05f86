"""Each stage as an OpenCV user would best write it. These are both a peer and the expected answers."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from taichi_canny.bench.cases import BLUR_SIGMA, PACK_MEAN, PACK_SCALE, PACK_STD, Case

Operation = Callable[..., Any]

_INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}


def operation(case: Case) -> Operation:
    """The case for one frame. It writes into its own last result, so that it allocates only once."""
    return _BUILDERS[case.stage](case)


def _reusing(function: Operation, *arguments: Any, output: str = "dst", **options: Any) -> Operation:
    def call(*arrays: Any) -> Any:
        options[output] = function(*arrays, *arguments, **options)
        return options[output]

    return call


def _canny_at(case: Case, low: float, high: float) -> Operation:
    return _reusing(cv2.Canny, low, high, output="edges", apertureSize=case.aperture, L2gradient=case.l2)


def _canny(case: Case) -> Operation:
    canny = _canny_at(case, *case.thresholds)
    if case.dtype == "uint8":
        return canny
    to_levels = _reusing(cv2.convertScaleAbs, alpha=1 / 257 if case.dtype == "uint16" else 255)
    return lambda image: canny(to_levels(image))


def _gradients(case: Case) -> Operation:
    options = {"ksize": case.aperture, "scale": 1 / 16 if case.aperture == 7 else 1, "borderType": cv2.BORDER_REPLICATE}
    across, down = (_reusing(cv2.Sobel, cv2.CV_16S, *order, **options) for order in ((1, 0), (0, 1)))
    return lambda image: (across(image), down(image))


def _labels(above_low: np.ndarray, above_high: np.ndarray) -> np.ndarray:
    return (above_low & 1) + (above_high & 1)


def _suppress(case: Case) -> Operation:
    """OpenCV has no such stage, but Canny with equal thresholds keeps exactly the ridge pixels above them."""
    scale = 16 if case.aperture == 7 else 1
    passes = [_reusing(cv2.Canny, t / scale, t / scale, output="edges", L2gradient=case.l2) for t in case.thresholds]
    return lambda dx, dy: _labels(*(ridges(dx, dy) for ridges in passes))


def _hysteresis(labels: np.ndarray) -> np.ndarray:
    count, components = cv2.connectedComponents(labels, connectivity=8)
    kept = np.zeros(count, np.uint8)
    kept[components[labels > 1]] = 255
    return kept.take(components)


def _masked(case: Case) -> Operation:
    passes = [_canny_at(case, threshold, threshold) for threshold in case.thresholds]
    return lambda image, mask: _hysteresis(_labels(*(ridges(image) for ridges in passes)) & mask)


def _to_gray(case: Case) -> Operation:
    return _reusing(cv2.cvtColor, cv2.COLOR_RGB2GRAY)


def _blur(case: Case) -> Operation:
    return _reusing(cv2.GaussianBlur, (case.window, case.window), BLUR_SIGMA)


def _morphology(case: Case) -> Operation:
    # OpenCV folds repeats of its 3x3 default into one larger square. A kernel given as an array would be sent to the
    # OpenCL device and back on every call.
    return _reusing(getattr(cv2, case.stage), None, iterations=case.window // 2)


def _pack(case: Case) -> Operation:
    planes = np.empty((3, *case.size[::-1]), np.float32)
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (PACK_MEAN, PACK_STD))

    def pack(image: np.ndarray) -> np.ndarray:
        np.multiply(image.transpose(2, 0, 1), np.float32(PACK_SCALE), out=planes, dtype=np.float32)
        return np.divide(np.subtract(planes, mean, out=planes), std, out=planes)

    return pack


def _chain(case: Case) -> Operation:
    gray, blur, canny = _to_gray(case), _blur(case), _canny(case)
    scale = _reusing(np.multiply, np.float32(PACK_SCALE), output="out", dtype=np.float32)
    return lambda frame: scale(canny(blur(gray(frame))))


def _median_thresholds(image: np.ndarray) -> tuple[float, float]:
    running = np.cumsum(cv2.calcHist([image], [0], None, [256], [0, 256]).ravel(), dtype=np.int64)
    twice_median = int(np.searchsorted(running, [(image.size - 1) // 2, image.size // 2], side="right").sum())
    return 67 * twice_median // 200, min(255, 133 * twice_median // 200)


def _otsu_thresholds(image: np.ndarray) -> tuple[float, float]:
    level = cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)[0]
    return level / 2, level


def _quantile_thresholds(image: np.ndarray) -> tuple[float, float]:
    dx, dy = cv2.spatialGradient(image, borderType=cv2.BORDER_REPLICATE)
    running = np.cumsum(np.bincount((np.abs(dx) + np.abs(dy)).ravel()))  # far quicker than `np.quantile`'s partition
    rank, tenths = divmod(7 * (image.size - 1), 10)
    lower, upper = np.searchsorted(running, [rank, min(rank + 1, image.size - 1)], side="right").tolist()
    tenfold = 10 * lower + tenths * (upper - lower)
    return tenfold / 25, tenfold / 10


def _edge_pixels(case: Case) -> Operation:
    """Whole pixels only: OpenCV has no sub-pixel edges."""
    canny = _canny(case)

    def points(image: np.ndarray) -> np.ndarray:
        found = cv2.findNonZero(canny(image))
        return np.empty((0, 2), np.int32) if found is None else found

    return points


_THRESHOLD_RULES = {"median": _median_thresholds, "otsu": _otsu_thresholds, "quantile": _quantile_thresholds}
_BUILDERS: dict[str, Callable[[Case], Operation]] = {
    "canny": _canny,
    "canny_stages": _canny,
    "masked": _masked,
    "gradients": _gradients,
    "suppress": _suppress,
    "hysteresis": lambda case: _hysteresis,
    "to_gray": _to_gray,
    "gaussian_blur": _blur,
    "dilate": _morphology,
    "erode": _morphology,
    "resize": lambda case: _reusing(cv2.resize, case.output_size, interpolation=_INTERPOLATIONS[case.method]),
    "pack_chw": _pack,
    "auto_thresholds": lambda case: _THRESHOLD_RULES[case.method],
    "edge_points": _edge_pixels,
    "chain": _chain,
    "camera": _chain,
}
