"""uint16 in the filters and `resize`, against OpenCV.

Batches, views and `out` are in test_windows.py. The blur's sizes and `pack_chw`'s numbers are in their files.
"""

import hashlib
import itertools

import cv2
import numpy as np
import pytest
from array_kinds import assert_same, to_numpy
from filter_checks import FILTERS, INTERPOLATIONS, RING, SHAPES, opencv_resize, rectangle
from PIL import Image
from stage_checks import deep_noise

import taichi_canny as tc
from taichi_canny.kernels.common.runs import SPAN

pytestmark = pytest.mark.usefixtures("small_grid")

WHITE = 65535
DISK = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# (height, width) and the new (width, height): the same size, halves, whole ratios, fractions, and two CPU strips.
RESIZES = [((1, 1), (3, 2)), ((9, 11), (11, 9)), ((20, 74), (37, 10)), ((30, 45), (15, 10)), ((31, 47), (20, 13)),
           ((31, 47), (61, 70)), ((40, 9), (20, 5)), ((3, 1700), (1650, 5))]  # fmt: skip
# Whole ratios with rows of every remainder of four, and fractions with long rows, short ones, and none to store.
LARGE_AREAS = [((400, 600), (3, 2)), ((34, 190), (10, 2)), ((401, 401), (1, 1)), ((900, 6), (3, 1)), ((900, 3), (3, 1)),
               ((301, 1031), (7, 2)), ((301, 210), (7, 2)), ((300, 37), (21, 1))]  # fmt: skip


def assert_within_a_level(result, expected, case):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case
    assert np.abs(result.astype(int) - expected).max() <= 1, case


def hard_images(rng, *shape):
    """Noise; black and white, which Lanczos overshoots; and a flat gray, on which OpenCV's float sums drift."""
    noise = deep_noise(rng, *shape)
    return noise, (noise & 1) * np.uint16(WHITE), np.full_like(noise, 54321)


@pytest.mark.parametrize("ours, reference", FILTERS["uint16"].values(), ids=FILTERS["uint16"])
@pytest.mark.parametrize("channels", [3, 4])
def test_any_size_equals_opencv(rng, dirty_scratch, ours, reference, channels):
    for shape in [*SHAPES, (2, SPAN + 1)]:
        for image in hard_images(rng, *shape, channels)[:2]:
            assert_same(ours(image), reference(image), case=shape)


@pytest.mark.parametrize("name", [name for name in FILTERS["uint16"] if name != "gray"])
def test_a_picture_stays_a_picture_and_so_keeps_the_scale_of_its_thresholds(rng, name):
    (ours, reference), levels = FILTERS["uint16"][name], deep_noise(rng, 22, 37)
    picture, expected = ours(Image.fromarray(levels)), reference(levels)
    assert picture.mode == "I;16"
    assert_same(picture, expected)
    assert_same(tc.canny(picture, 20, 60), tc.canny(expected, 20 * 257, 60 * 257))


def test_pictures_are_not_resized_into_a_batch_that_would_lose_their_scale():
    with pytest.raises(TypeError, match=r"16-bit PIL image.*np\.asarray\(image, np\.uint16\)"):
        tc.resize([Image.fromarray(np.zeros((4, 4), np.uint16))] * 2, (2, 2))


@pytest.mark.parametrize(
    "window", [rectangle(2), rectangle(9), DISK, rectangle((40, 23)), RING[1:]], ids=lambda w: str(w.shape)
)
def test_morphology_equals_opencv(rng, dirty_scratch, window):
    for shape, iterations in zip(
        [*SHAPES, (3, 127), (3, 128), (3, 300)], itertools.cycle([1, 1, 3] if window.size > 99 else [1])
    ):
        image = deep_noise(rng, *shape) & np.uint16(0x81FF)  # so that the low byte often decides
        for ours, operation in ((tc.opening, cv2.MORPH_OPEN), (tc.dilate, cv2.MORPH_DILATE)):
            expected = cv2.morphologyEx(image, operation, window, iterations=iterations)
            assert_same(ours(image, window, iterations=iterations), expected, case=(shape, iterations))


@pytest.mark.parametrize(
    "mode, channels",
    [("nearest", 1), ("linear", 1), ("linear", 3), ("area", 1), ("area", 2), ("lanczos", 1), ("lanczos", 4)],
)
def test_resize_is_within_a_level_of_opencv(rng, dirty_scratch, mode, channels):
    for shape, size in RESIZES + LARGE_AREAS * (mode == "area"):
        for image in hard_images(rng, *shape, channels):
            assert_within_a_level(tc.resize(image, size, mode), opencv_resize(image, size, mode), (shape, size))


def test_resize_gives_the_same_bytes_on_every_backend():
    digest = hashlib.sha256()
    for mode in INTERPOLATIONS:
        for (height, width), size in RESIZES:
            image = (np.arange(height * width, dtype=np.uint64) ** 2 * 40503 % 65521).astype(np.uint16)
            digest.update(tc.resize(image.reshape(height, width), size, mode))
    assert digest.hexdigest()[:16] == "c6010bfc51740f3e"


@pytest.mark.parametrize("mode, layout", [("linear", "HWC"), ("area", "CHW"), ("lanczos", "CHW")])
def test_a_list_is_resized_as_its_images_are(rng, mode, layout):
    shapes = [(14, 18), (7, 9), (21, 27), (10, 31), (5, 3), (140, 180), (8, 11), (30, 12)]
    axes = ["HWC".index(letter) for letter in layout]
    images = [np.ascontiguousarray(deep_noise(rng, *shape, 3).transpose(axes)) for shape in shapes]
    resident = [tc.upload(image, layout=layout) for image in images]
    for given in (images, [image[:, ::-1] for image in images], resident):
        expected = np.array([to_numpy(tc.resize(image, (9, 7), mode, layout=layout)) for image in given])
        assert_same(tc.resize(given, (9, 7), mode, layout=layout), expected)
