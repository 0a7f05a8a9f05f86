"""`dilate` and `erode` against OpenCV. test_windows.py has what the filters share."""

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from filter_checks import GIANT, GRAY, RGB, SHAPES, rectangle
from stage_checks import noise

import taichi_canny as tc
from taichi_canny.ops import taps


def specks(rng, height, width, channels, size):
    """Noise so sparse that a window's maximum still varies: on plain noise a large one is 255 everywhere."""
    image = noise(rng, height, width, channels)
    return image * (rng.random(image.shape) < 2 / min(rectangle(size).size, height * width))


@pytest.mark.parametrize(
    "size, channels",
    [(1, 1), (2, 1), (3, 1), (3, 3), (4, 2), (7, 4), (9, 1), (14, 3),
     ((1, 2), 1), ((5, 3), 2), (16, 3), ((17, 40), 4), ((300, 1), 1), ((2, 259), 1), (4095, 1)],
)  # fmt: skip
def test_morphology_equals_opencv(rng, size, channels):
    for shape in [*SHAPES, (300, 310)] if size != 4095 else [(1, 1), (9, 30)]:
        image = specks(rng, *shape, channels, size)
        assert_same(tc.dilate(image, size), cv2.dilate(image, rectangle(size)), case=shape)
        assert_same(tc.erode(~image, size), cv2.erode(~image, rectangle(size)), case=shape)


def test_the_largest_windows_cost_few_taps():
    assert sum(map(len, taps.box_rounds(4095, 10**6))) <= 51
    assert sum(map(len, taps.box_rounds(4095, 4))) == 7


def test_rounds_of_taps_cover_exactly_the_window():
    for size in [*range(1, 600), 4094, 4095]:
        covered = {0}
        for offsets in taps.box_rounds(size, 10**6):
            covered = {place + offset for place in covered for offset in offsets}
        assert covered == set(range(-(size // 2), size - size // 2)), size


REFUSALS = {
    "uint16, but erode takes uint8": (TypeError, lambda: tc.erode(GRAY.astype(np.uint16), 3)),
    "size is 0, but .* from 1 to 4,095": (ValueError, lambda: tc.dilate(GRAY, 0)),
    r"size is \(3, 4096\)": (ValueError, lambda: tc.erode(GRAY, (3, 4096))),
    "size is 3.0, but must be an integer": (TypeError, lambda: tc.dilate(GRAY, 3.0)),
    "size is True": (TypeError, lambda: tc.dilate(GRAY, True)),
    r"(?s)size is array.* \(width, height\)": (TypeError, lambda: tc.dilate(GRAY, np.ones((2, 2), np.uint8))),
    "needs a value_range": (ValueError, lambda: tc.dilate(GRAY.astype(np.float32), 3)),
    "needs a layout": (ValueError, lambda: tc.dilate(RGB[None], 3)),
    "out has shape": (ValueError, lambda: tc.dilate(GRAY, 3, out=RGB)),
    "too large for dilate": (ValueError, lambda: tc.dilate(GIANT, 3)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_allocates_nothing(allocations, message):
    error, call = REFUSALS[message]
    with pytest.raises(error, match=message):
        call()
    assert allocations == []
