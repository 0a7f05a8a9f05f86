"""`mask=`: outside it a pixel is never an edge and carries no weak path, but still has its part in the gradients."""

import cv2
import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stage_checks import noise

import taichi_canny as tc

LOW, HIGH = 200, 750  # noise then has long weak paths


def fading_edge():
    """An edge in column 7 that is strong in its first rows, and weak from there to row 39."""
    image = np.zeros((40, 16), np.uint8)
    image[:, 8:] = np.maximum(60 - 2 * np.arange(40), 35)[:, None]
    return image


def test_a_full_mask_changes_nothing_and_an_empty_one_leaves_nothing(rng):
    image = noise(rng, 37, 67)
    assert_array_equal(tc.canny(image, LOW, HIGH, mask=np.ones(image.shape, bool)), cv2.Canny(image, LOW, HIGH))
    assert not tc.canny(image, LOW, HIGH, mask=np.zeros(image.shape, bool)).any()


def test_a_mask_that_cuts_a_weak_path_cuts_it():
    image, mask = fading_edge(), np.ones((40, 16), bool)
    mask[25] = False
    whole, cut = cv2.Canny(image, 100, 200), tc.canny(image, 100, 200, mask=mask)
    assert whole.any(axis=1).all()
    assert_array_equal(cut[:25], whole[:25])
    assert not cut[25:].any()


def test_a_strong_pixel_outside_the_mask_starts_no_path():
    mask = np.ones((40, 16), bool)
    mask[:15] = False
    assert not tc.canny(fading_edge(), 100, 200, mask=mask).any()


def test_the_masks_outline_makes_no_edge():
    disc = np.hypot(*np.mgrid[-10:11, -10:11]) < 7
    assert not tc.canny(np.full(disc.shape, 200, np.uint8), 0, 0, mask=disc).any()


# These decide 16 columns in two lanes, 8 in two lanes, and 8 in one.
@pytest.mark.parametrize("dtype, channels, l2", [(np.uint8, 1, False), (np.uint8, 3, False), (np.uint16, 1, True)])
def test_masked_canny_equals_the_model(rng, dirty_scratch, dtype, channels, l2):
    differences = 0
    for shape in [(1, 1), (1, 19), (19, 1), (4, 8), (5, 17), (37, 67)]:
        image = noise(rng, *shape, channels).astype(dtype)
        mask = rng.choice(np.array([0, 1, 2, 128, 255], np.uint8), shape)  # any byte but 0 admits a pixel
        expected = models.canny(image, LOW, HIGH, l2=l2, mask=mask)
        assert_array_equal(tc.canny(image, LOW, HIGH, l2=l2, mask=mask), expected, strict=True)
        differences += np.sum(expected != models.canny(image, LOW, HIGH, l2=l2) * (mask != 0))
    assert differences > 20  # masking afterwards would not do


def test_the_stages_take_the_same_mask(rng):
    image, mask = noise(rng, 21, 35), rng.random((21, 35)) < 0.8
    dx, dy = models.gradients(image)
    labels = models.labels(dx, dy, LOW, HIGH, mask=mask)
    assert_array_equal(tc.suppress(dx, dy, LOW, HIGH, mask=mask), labels)
    found = tc.canny_stages(image, LOW, HIGH, mask=mask)
    for result, expected in zip(found, (dx, dy, labels, models.hysteresis(labels)), strict=True):
        assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("shape", [(13, 21), (2, 3, 13, 21), (2, 1, 13, 21), (1, 3, 13, 21), (2, 1, 3, 13, 21)])
def test_a_mask_may_serve_a_batch_a_clip_or_a_frame(rng, small_grid, shape):
    clips, mask = noise(rng, 2, 1, 3, 13, 21), rng.random(shape) < 0.8
    masks = np.broadcast_to(mask[:, 0] if mask.ndim == 5 else mask, (2, 3, 13, 21))
    edges = tc.canny(clips, LOW, HIGH, mask=mask, layout="BCTHW")
    for b, t in np.ndindex(2, 3):
        assert_array_equal(edges[b, 0, t], models.canny(clips[b, 0, t], LOW, HIGH, mask=masks[b, t]))


def test_a_mask_may_have_any_strides_and_kind(rng):
    image, parent = noise(rng, 21, 35), rng.random((50, 80)) < 0.8
    regions = np.s_[3:24, 1:36], np.s_[30:9:-1, 2:72:2]
    masks = [array[region] for array in (parent, tc.upload(parent)) for region in regions]
    masks += [parent[:35, :21].T, np.broadcast_to(parent[0, :35], image.shape)]
    masks.append(pytest.importorskip("torch").from_numpy(parent)[regions[0]])
    for mask in masks:
        assert_array_equal(tc.canny(image, LOW, HIGH, mask=mask), models.canny(image, LOW, HIGH, mask=np.asarray(mask)))


def test_the_mask_may_be_the_output(rng):
    image, mask = noise(rng, 21, 36), (rng.random((21, 36)) < 0.8).astype(np.uint8)
    expected = models.canny(image, LOW, HIGH, mask=mask)
    assert tc.canny(image, LOW, HIGH, mask=mask, out=mask) is mask
    assert_array_equal(mask, expected)


def test_a_resident_mask_adds_no_pass_and_no_transfer(rng):
    image, mask = noise(rng, 21, 36), rng.random((21, 36)) < 0.8
    resident, resident_mask = tc.upload(image), tc.upload(mask)
    with tc.profile() as plain:
        tc.canny(resident, LOW, HIGH)
    with tc.profile() as masked:
        edges = tc.canny(resident, LOW, HIGH, mask=resident_mask)
    assert [stage.name for stage in masked.stages] == [stage.name for stage in plain.stages]
    assert (masked.uploaded_bytes, masked.downloaded_bytes) == (0, 0)
    assert_array_equal(edges, models.canny(image, LOW, HIGH, mask=mask))


@pytest.mark.parametrize("function", [tc.canny, tc.canny_stages])
@pytest.mark.parametrize(
    "mask, error, message",
    [
        (np.ones((6, 4), bool), ValueError, r"mask has shape \(6, 4\), but must have shape \(4, 6\)"),
        (np.ones((1, 6), bool), ValueError, r"mask has shape \(1, 6\)"),
        (np.ones((4, 6, 3), bool), ValueError, r"mask has shape \(4, 6, 3\)"),
        (np.ones((4, 6), np.float32), TypeError, "mask has dtype float32, but must be bool or uint8"),
        (np.ones((4, 6), np.int64), TypeError, "mask has dtype int64"),
        ([[1] * 6] * 4, TypeError, "mask cannot be used: it is a list"),
    ],
)
def test_a_bad_mask_is_refused_before_any_allocation(allocations, function, mask, error, message):
    with pytest.raises(error, match=message):
        function(np.zeros((4, 6, 3), np.uint8), 1, 2, mask=mask)
    assert allocations == []


def test_a_square_mask_whose_own_layout_is_transposed_is_refused():
    square = np.ones((6, 6), np.uint8)
    with pytest.raises(ValueError, match="mask has layout 'WH', but must have H and W in the order of 'HW'"):
        tc.canny(square, 1, 2, mask=tc.upload(square, layout="WH"))
