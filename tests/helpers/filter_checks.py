"""The sizes, OpenCV references and inputs to refuse that the filters' tests share."""

import cv2
import numpy as np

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
