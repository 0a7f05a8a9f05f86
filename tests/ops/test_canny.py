"""`canny` on uint8 arrays and resident images gives cv2's bytes."""

import math

import cv2
import models
import numpy as np
import pytest
import skimage.data
from array_kinds import assert_same
from hypothesis import given
from hypothesis import strategies as st
from models import GAIN
from stage_checks import noise, views_of

import taichi_canny as tc
from taichi_canny.ops import self_check

SHAPES = [(1, 1), (1, 37), (37, 1), (2, 2), (4, 8), (5, 9), (16, 24), (19, 12), (67, 131)]
EVERY_RULE = pytest.mark.parametrize(("aperture", "l2"), [(a, l2) for a in GAIN for l2 in (False, True)])


def check(image, low, high, aperture=3, l2=False):
    expected = cv2.Canny(image, low, high, apertureSize=aperture, L2gradient=l2)
    assert_same(tc.canny(image, low, high, aperture=aperture, l2=l2), expected, case=(image.shape, low, high))
    return expected


def boundary_thresholds(image, aperture, l2):
    """Pairs that sit exactly on magnitudes of the image and just below them, then reversed and extreme ones."""
    lengths = models.lengths(*models.gradients(image, aperture, l2), aperture, l2)
    low, high = (float(value) for value in np.quantile(lengths, (0.5, 0.95), method="nearest"))
    just_below = math.nextafter(low, 0), math.nextafter(high, 0)
    return [(low, high), just_below, (high, low), (low, low), (-5, high), (0, 0), (low, 1e6)]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@EVERY_RULE
def test_equals_opencv_for_every_shape_and_threshold(rng, aperture, l2, channels):
    """24 variants, 9 shapes and 7 pairs of thresholds: 1,512 conditions."""
    for shape in SHAPES:
        image = noise(rng, *shape, channels)
        edges = [check(image, *pair, aperture, l2).sum() for pair in boundary_thresholds(image, aperture, l2)]
    assert 0 == edges[-1] < edges[0] < edges[3], "the largest image should have weak edges both to keep and to drop"


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("aperture", [3, 5])
def test_a_row_may_end_anywhere_in_a_strip_of_several_tiles(rng, aperture, channels):
    for width in range(1, 52):
        check(noise(rng, 6, width, channels), 200 * GAIN[aperture], 600 * GAIN[aperture], aperture)


@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "gravel", "text"])
@EVERY_RULE
def test_equals_opencv_on_photographs(name, aperture, l2):
    photo, gain = getattr(skimage.data, name)(), GAIN[aperture]
    expected = check(photo, 50 * gain, 150 * gain, aperture, l2)
    resident = tc.canny(tc.upload(photo), 50 * gain, 150 * gain, aperture=aperture, l2=l2)
    assert expected.any()
    assert_same(resident.numpy(), expected)


@EVERY_RULE
def test_the_largest_gradients_do_not_overflow(rng, aperture, l2):
    extremes = np.kron(rng.integers(0, 2, (24, 30), np.uint8), np.full((3, 4), 255, np.uint8))
    assert check(extremes, 500 * GAIN[aperture], 1000 * GAIN[aperture] // 2, aperture, l2).any()


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3])),
    levels=st.sampled_from([2, 3, 16, 256]),  # few levels make ties
    seed=st.integers(0, 2**32),
    thresholds=st.tuples(st.floats(-10, 1600), st.floats(-10, 1600)),
    aperture=st.sampled_from(list(GAIN)),
    l2=st.booleans(),
)
def test_equals_opencv_on_generated_images(shape, levels, seed, thresholds, aperture, l2):
    image = np.random.default_rng(seed).integers(0, levels, shape, np.uint8) * np.uint8(255 // (levels - 1))
    check(image, *(value * GAIN[aperture] for value in thresholds), aperture, l2)


def test_every_direction_is_classed_as_opencv_classes_it():
    """Ramps at 400 slopes each side of the two critical angles, with noise so that a wrong class shows."""
    y, x = np.indices((12, 16))
    angles = np.concatenate([np.linspace(-0.02, 0.02, 400) + turn * np.pi / 8 for turn in (1, 3, 5, 7)])
    ramps = 128 + 6 * (np.cos(angles)[:, None, None] * (x - 8) + np.sin(angles)[:, None, None] * (y - 6))
    image = (ramps + np.random.default_rng(0).integers(0, 2, ramps.shape)).astype(np.uint8).reshape(-1, 16)
    for aperture in GAIN:
        check(image, 0, 0, aperture)


@pytest.mark.parametrize("huge", [2**31, 1e300, math.inf, 10**400])
@pytest.mark.parametrize("l2", [False, True])
def test_huge_thresholds_saturate(rng, huge, l2):
    image = noise(rng, 20, 20)
    assert not tc.canny(image, 100, huge, l2=l2).any()
    assert not tc.canny(image, huge, -huge, l2=l2).any()
    assert_same(tc.canny(image, -huge, 300, l2=l2), cv2.Canny(image, 0, 300, L2gradient=l2))


@pytest.mark.parametrize("number", [np.uint8, np.int64, np.float32, np.array])
def test_numpy_numbers_are_thresholds(rng, number):
    image = noise(rng, 20, 20)
    assert_same(tc.canny(image, number(100), number(250)), cv2.Canny(image, 100, 250))


def test_a_view_is_a_whole_image(rng):
    image = noise(rng, 40, 45, 3)
    for name, view in views_of(image).items():
        for each in (view, view[..., 0]):
            assert_same(tc.canny(each, 300, 900), cv2.Canny(np.ascontiguousarray(each), 300, 900), case=name)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 9, 12, 21])
def test_bytes_around_an_out_view_stay_unchanged(rng, width, resident):
    image = noise(rng, 9, width)
    for pitch in (width + 5, 32):
        for left in range(5):
            canvas = noise(rng, 13, pitch)
            expected, region = canvas.copy(), np.s_[2:11, left : left + width]
            expected[region] = cv2.Canny(image, 100, 400)
            canvas = tc.upload(canvas) if resident else canvas
            out = canvas[region]
            assert tc.canny(image, 100, 400, out=out) is out
            assert_same(np.asarray(canvas), expected, case=(pitch, left))


@pytest.mark.parametrize("shape", [(33, 47), (32, 48)])
def test_out_may_be_the_input(rng, shape):
    image = noise(rng, *shape)
    expected, resident = cv2.Canny(image, 300, 700), tc.upload(image)
    assert_same(tc.canny(resident, 300, 700, out=resident).numpy(), expected)
    assert_same(tc.canny(image, 300, 700, out=image), expected)


@pytest.mark.parametrize("side", [40, 2500])  # the larger is sent by several threads on CUDA
def test_overwriting_an_array_after_upload_changes_nothing(rng, side):
    image = noise(rng, side, side)
    original, resident = image.copy(), tc.upload(image)
    image[:] = 0
    assert_same(resident.numpy(), original)


def test_new_sizes_and_thresholds_compile_nothing(rng, allocations, device):
    tc.canny(noise(rng, 8, 8), 1, 2)
    if not device.grid.integer_atomics:  # rows that are not whole words go through the copy kernel
        for shape in [(8, 9), (8, 1), (8, 2), (8, 3), (1, 9), (4, 1)]:
            tc.canny(noise(rng, *shape), 1, 2)
    allocations.clear()
    for shape in SHAPES:
        check(noise(rng, *shape), shape[0], 9 * shape[1])
    assert "launch" in allocations
    assert "compile" not in allocations


def test_scratch_is_at_most_two_bytes_a_pixel(rng, allocations, device):
    image = tc.upload(noise(rng, 2160, 3840))
    tidy, ragged = tc.upload(np.zeros((2160, 3840), np.uint8)), tc.upload(np.zeros((2160, 3843), np.uint8))[:, 1:-2]
    for out in (tidy, ragged) if device.grid.integer_atomics else (tidy,):  # or else the edges need scratch too
        allocations.clear()
        tc.canny(image, 300, 700, out=out)
        assert 0 < sum(size for size in allocations if isinstance(size, int)) <= 2 * 2160 * 3840


def test_few_threads_and_dirty_scratch_change_nothing(rng, small_grid, dirty_scratch):
    for shape in SHAPES:
        check(noise(rng, *shape), 200, 800)


IMAGE = np.zeros((8, 8), np.uint8)
REFUSALS = {
    "list": ({"image": [[1, 2]]}, TypeError, "image cannot be used: it is a list"),
    "None": ({"image": None}, TypeError, "image cannot be used: it is a NoneType"),
    "dtype": ({"image": IMAGE.astype(np.int64)}, TypeError, "image has dtype int64"),
    "complex": ({"image": IMAGE.astype(complex)}, TypeError, "complex128"),
    "1-D": ({"image": IMAGE[0]}, ValueError, r"shape \(8,\).*two axes"),
    "channels": ({"image": np.zeros((8, 8, 5), np.uint8)}, ValueError, "1 to 4 channels"),
    "no channels": ({"image": np.zeros((8, 8, 0), np.uint8)}, ValueError, "0 channels"),
    "no rows": ({"image": IMAGE[:0]}, ValueError, "image is empty"),
    "no columns": ({"image": IMAGE[:, :0]}, ValueError, "image is empty"),
    "aperture": ({"aperture": 4}, ValueError, "aperture is 4, but must be 3, 5 or 7"),
    "dict": ({"aperture": {}}, ValueError, "aperture is {}, but must be"),
    "Scharr": ({"aperture": -1}, ValueError, "aperture is -1"),
    "l2": ({"l2": "yes"}, TypeError, "l2 is 'yes'"),
    "NaN low": ({"low": math.nan}, ValueError, "low is NaN"),
    "NaN high": ({"high": np.float32("nan")}, ValueError, "high is NaN"),
    "text threshold": ({"low": "100"}, TypeError, "low is '100'"),
    "out shape": ({"out": np.zeros((8, 9), np.uint8)}, ValueError, r"out has shape \(8, 9\)"),
    "out dtype": ({"out": np.zeros((8, 8), np.float32)}, TypeError, "out has dtype float32"),
    "out read-only": ({"out": np.broadcast_to(IMAGE, (8, 8))}, ValueError, "out cannot be used: it is read-only"),
}


@pytest.mark.parametrize(("changes", "error", "message"), REFUSALS.values(), ids=REFUSALS)
def test_bad_input_is_refused_before_any_allocation(allocations, changes, error, message):
    with pytest.raises(error, match=message):
        tc.canny(**{"image": IMAGE, "low": 100, "high": 200} | changes)
    assert allocations == []


def test_the_start_up_check_knows_opencvs_answer():
    image, (low, high) = self_check.known_image(), self_check.THRESHOLDS
    edges = cv2.Canny(image, low, high)
    assert self_check.digest([edges]) == self_check.DIGEST
    assert 10 * cv2.Canny(image, high, high).sum() < edges.sum() < 0.7 * cv2.Canny(image, low, low).sum()
