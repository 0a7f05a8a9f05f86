"""`tc.opencv` takes cv2's arguments and gives cv2's results. Its contours are compared in test_find_contours.py."""

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from numpy.testing import assert_array_equal
from stage_checks import noise

import taichi_canny as tc
from taichi_canny.opencv import Canny


def test_canny_takes_the_same_arguments_as_cv2s(rng):
    image, out = noise(rng, 20, 24), np.zeros((20, 24), np.uint8)
    expected = cv2.Canny(image, 3000, 7500, None, 5, True)
    assert Canny(image, 3000, 7500, out, 5, True) is out
    assert_same(out, expected)
    assert_same(Canny(image=image, threshold1=3000, threshold2=7500, apertureSize=5, L2gradient=True), expected)
    dx, dy = tc.gradients(image)
    assert Canny(dx=dx, dy=dy, threshold1=300, threshold2=700, edges=out) is out
    assert_same(out, cv2.Canny(dx, dy, 300, 700))
    with pytest.raises(TypeError, match="edges cannot be used: it is a int"):  # cv2 would silently use aperture 3
        Canny(image, 100, 200, 5)
    with pytest.raises(ValueError, match=r"Only tc\.canny takes a layout"):
        Canny(np.zeros((5, 9, 9), np.uint8), 100, 200)
    with pytest.raises(TypeError, match=r"^Canny\(\) got an unexpected keyword argument 'aperture'"):
        Canny(image, 100, 200, aperture=5)


@pytest.mark.parametrize("l2", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_canny_of_gradients_equals_opencv_over_all_of_int16(rng, channels, l2):
    lowest = -32768 if l2 else -32767  # with L1, cv2's result for -32768 depends on the column
    special = np.array([lowest, 32767, 27145, 27146, -27146, 13573, -13573, 0], np.int16)
    for shape in [(1, 1), (1, 9), (9, 1), (8, 8), (17, 23), (36, 44)]:
        for dx, dy in (
            rng.integers(lowest, 32768, (2, *shape, channels), np.int16),
            rng.integers(-5, 5, (2, *shape, channels), np.int16) * np.int16(5000),
            rng.choice(special, (2, *shape, channels)),
        ):
            expected = cv2.Canny(dx, dy, 9000, 30000, L2gradient=l2)
            assert_same(Canny(dx, dy, 9000, 30000, L2gradient=l2), expected, case=shape)


@pytest.mark.parametrize(
    "name, value", [("threshold1", "low"), ("threshold2", None), ("edges", 3), ("apertureSize", 4), ("L2gradient", 2)]
)
def test_canny_blames_its_own_parameters(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        Canny(np.zeros((4, 4), np.uint8), **{"threshold1": 1, "threshold2": 2, name: value})


def test_hough_lines_gives_opencvs_result():
    edges = np.eye(40, 50, dtype=np.uint8) | np.eye(40, 50, 20, dtype=np.uint8)
    expected = cv2.HoughLines(edges, 1, np.pi / 4, 20)
    for given in (edges, edges[..., None], tc.upload(edges)):
        assert_array_equal(tc.opencv.HoughLines(given, 1, np.pi / 4, 20, None, 0, 0, 0, np.pi), expected, strict=True)
        assert tc.opencv.HoughLines(image=given, rho=1, theta=np.pi / 4, threshold=40) is None


@pytest.mark.parametrize("name", ["lines", "srn", "stn", "min_theta", "max_theta", "use_edgeval"])
def test_the_other_arguments_of_hough_lines_raise_by_name(name):
    with pytest.raises((TypeError, ValueError), match=name):
        tc.opencv.HoughLines(np.eye(3, dtype=np.uint8), 1, 1, 1, **{name: 1})


@pytest.mark.parametrize("shape", [(4, 4, 3), (2, 9, 9), (2, 9, 9, 1), (9,), (0, 9)])
@pytest.mark.parametrize("function, options", [(tc.opencv.HoughLines, (1, 1, 1)), (tc.opencv.findContours, (0, 2))])
def test_hough_lines_and_find_contours_refuse_an_image_in_their_own_terms(function, options, shape):
    with pytest.raises(ValueError, match=r"^image ") as refusal:
        function(np.zeros(shape, np.uint8), *options)
    assert not any(word in str(refusal.value) for word in ("edges", "layout", "hough_lines", "find_contours"))
