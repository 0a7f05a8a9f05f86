"""Canny from its definition, an image at a time. It shares nothing with the package or cv2, and cannot overflow."""

import math
from collections import deque

import numpy as np
from scipy.ndimage import distance_transform_edt

SMOOTHING = {3: (1, 2, 1), 5: (1, 4, 6, 4, 1), 7: (1, 6, 15, 20, 15, 6, 1)}
DERIVATIVE = {3: (-1, 0, 1), 5: (-1, -2, 0, 2, 1), 7: (-1, -4, -5, 0, 5, 4, 1)}
GAIN = {3: 1, 5: 12, 7: 160}  # of each aperture over aperture 3
DIVISOR = {3: 1, 5: 1, 7: 16}  # of gradients, so that they fit int16. Thresholds are in undivided units


def magnitude(dx, dy, l2):
    """The L1 length or the squared L2 length. int32 gradients give Python's unbounded integers."""
    dx, dy = (part.astype(object if part.dtype == np.int32 else np.int64) for part in (dx, dy))
    return dx * dx + dy * dy if l2 else abs(dx) + abs(dy)


def lengths(dx, dy, aperture, l2):
    """The gradients' lengths in the units of thresholds, as float64."""
    magnitudes = magnitude(dx, dy, l2).astype(float)
    return (np.sqrt(magnitudes) if l2 else magnitudes) * DIVISOR[aperture]


def _strongest(dx, dy, l2):
    if dx.ndim == 2:
        return dx, dy
    channel = magnitude(dx, dy, l2).argmax(axis=2)[..., None]  # the first of equals
    return tuple(np.take_along_axis(part, channel, 2)[..., 0] for part in (dx, dy))


def _correlate(image, down, across):
    radius, (height, width) = len(down) // 2, image.shape[:2]
    padded = np.pad(image.astype(np.int64), [(radius, radius)] * 2 + [(0, 0)] * (image.ndim - 2), "edge")
    rows = sum(tap * padded[:, k : k + width] for k, tap in enumerate(across))
    return sum(tap * rows[k : k + height] for k, tap in enumerate(down))


def gradients(image, aperture=3, l2=False):
    """(dx, dy) of an HW or HWC image's strongest channel: int16 for uint8, and int32 for uint16."""
    smoothing, derivative = SMOOTHING[aperture], DERIVATIVE[aperture]
    sums = _correlate(image, smoothing, derivative), _correlate(image, derivative, smoothing)
    dtype = {"uint8": np.int16, "uint16": np.int32}[image.dtype.name]
    return _strongest(*(np.rint(part / DIVISOR[aperture]).astype(dtype) for part in sums), l2)


def _limit(threshold, aperture, l2, wide):
    value = min(max(float(threshold) / DIVISOR[aperture], 0), 2.0**40)
    if l2 and not wide:
        value = min(value, 32767)
    return math.floor(value * value if l2 else value)


def labels(dx, dy, low, high, aperture=3, l2=False, mask=None):
    """0 none, 1 weak, 2 strong, for HW or HWC gradients. As in cv2, int16 ones cap L2 thresholds at 32767."""
    dx, dy = _strongest(dx, dy, l2)
    low, high = sorted(_limit(threshold, aperture, l2, dx.dtype == np.int32) for threshold in (low, high))
    own, (height, width) = magnitude(dx, dy, l2), dx.shape
    padded = np.zeros((height + 2, width + 2), own.dtype)
    padded[1:-1, 1:-1] = own

    def at(down, right):
        return padded[1 + down : 1 + down + height, 1 + right : 1 + right + width]

    run, rise = abs(dx.astype(np.int64)), abs(dy.astype(np.int64)) * 32768
    peaks = np.select(
        [rise < 13573 * run, rise > 79109 * run, (dx < 0) == (dy < 0)],
        [
            (own > at(0, -1)) & (own >= at(0, 1)),
            (own > at(-1, 0)) & (own >= at(1, 0)),
            (own > at(-1, -1)) & (own > at(1, 1)),
        ],
        (own > at(-1, 1)) & (own > at(1, -1)),
    )
    if mask is not None:
        peaks &= np.asarray(mask) != 0
    return (peaks & (own > low)).astype(np.uint8) + (peaks & (own > high))


def hysteresis(labels):
    """255 on strong pixels and on the weak ones that a breadth-first search from them reaches."""
    padded = np.pad(labels, 1)
    waiting, unvisited = deque(np.argwhere(padded >= 2).tolist()), (padded == 1).tolist()
    edges = np.zeros(padded.shape, np.uint8)
    while waiting:
        y, x = waiting.popleft()
        edges[y, x] = 255
        for row in (y - 1, y, y + 1):
            for column in (x - 1, x, x + 1):
                if unvisited[row][column]:
                    unvisited[row][column] = False
                    waiting.append((row, column))
    return edges[1:-1, 1:-1].copy()


def canny(image, low, high, aperture=3, l2=False, mask=None):
    return hysteresis(labels(*gradients(image, aperture, l2), low, high, aperture, l2, mask))


def distances(edges):
    """SciPy's, which measures to the nearest zero, and from outside the image if there is none."""
    return np.float32(distance_transform_edt(edges == 0) if edges.any() else np.full(edges.shape, np.inf))
