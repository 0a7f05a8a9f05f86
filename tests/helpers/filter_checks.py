"""The sizes, OpenCV references, table of filters and inputs to refuse that the filters' tests share."""

import cv2
import numpy as np

import taichi_canny as tc
from taichi_canny.bench import x86_opencv

# Smaller than any window, every remainder of a strip, and several bands.
SHAPES = [(1, 1), (1, 20), (20, 1), (2, 2), (3, 4), *((5, width) for width in range(7, 18)), (67, 131), (130, 64)]
INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
GRAY, RGB = np.zeros((4, 8), np.uint8), np.zeros((4, 8, 3), np.uint8)
GIANT = np.broadcast_to(np.uint8(0), (50_000, 50_000, 3))


def opencv_blur(image, size, sigma=0):
    across, down = np.broadcast_to(sigma, 2).tolist()
    return x86_opencv.GaussianBlur(image, np.broadcast_to(size, 2).tolist(), sigmaX=across, sigmaY=down)


def opencv_resize(image, size, method):
    resize = x86_opencv.resize if image.dtype == np.uint8 else cv2.resize  # x86's rounding is modelled for 8 bits only
    return resize(np.ascontiguousarray(image), size, interpolation=INTERPOLATIONS[method])


def rectangle(size):
    return np.ones(np.broadcast_to(size, 2)[::-1], np.uint8)


def _blur(size, sigma=0):
    return lambda a, **more: tc.gaussian_blur(a, size, sigma, **more), lambda a: opencv_blur(a, size, sigma)


def _closing(window):
    return lambda a, **more: tc.closing(a, window, **more), lambda a: cv2.morphologyEx(a, cv2.MORPH_CLOSE, window)


WEDGE = np.tri(15, dtype=np.uint8)  # large enough to take two rounds
RING = np.pad(np.zeros((9, 19), np.uint8), 1, constant_values=1)
_AT_ANY_DEPTH = {
    "gray": (lambda a, **more: tc.to_gray(a, "bgr", **more), lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2GRAY)),
    "dilate": (lambda a, **more: tc.dilate(a, 3, **more), lambda a: cv2.dilate(a, rectangle(3))),
    "wide erode": (lambda a, **more: tc.erode(a, (18, 2), **more), lambda a: cv2.erode(a, rectangle((18, 2)))),
}
_NEAREST = lambda a, **more: tc.resize(a, (9, 7), "nearest", **more), lambda a: opencv_resize(a, (9, 7), "nearest")
# For each dtype, pairs of our filter and OpenCV's that give the same bytes.
FILTERS = {
    "uint8": _AT_ANY_DEPTH | {"blur": _blur(5, 1.4), "wide blur": _blur(17), "closing": _closing(WEDGE)},
    "uint16": _AT_ANY_DEPTH | {"blur": _blur(0, 1.4), "closing": _closing(RING), "nearest": _NEAREST},
}
