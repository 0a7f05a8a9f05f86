"""uint16 images and int32 gradients, against a model that cannot overflow."""

import cv2
import models
import numpy as np
import pytest
from drawings import step
from numpy.testing import assert_array_equal
from PIL import Image

import taichi_canny as tc

WHITE, LARGEST = 65535, 2**31 - 1
# Every aperture and norm, each with one kind of pixel, since each combination is a compilation.
VARIANTS = [(3, False, 1), (3, True, 3), (5, False, 2), (5, True, 1), (7, False, 1), (7, True, 1)]


def hard_images(rng, channels):
    """Noise, and patterns of black and white that give the largest gradients and the most ties."""
    y, x, channel = np.mgrid[:22, :37, :channels]
    patterns = [((y + channel) // side + x // side) % 2 for side in (1, 2, 3, 4, 8)]
    patterns += [(x + y + channel) // 6 % 2, (x - 2 * y) // 9 % 2, rng.random(x.shape) < 0.5]
    noise = [rng.integers(0, WHITE + 1, (*shape, channels)) for shape in ((1, 1), (1, 9), (9, 1), (22, 37))]
    faint = WHITE - rng.integers(0, 4, x.shape)  # all in the lowest bits
    return [image.astype(np.uint16) for image in (*(WHITE * pattern for pattern in patterns), *noise, faint)]


def thresholds_for(dx, dy, aperture, l2):
    """A pair that the image's own magnitudes equal, so that a comparison that is off by one shows."""
    lengths = np.sort(models.lengths(dx, dy, aperture, l2), axis=None)
    return [float(lengths[lengths.size * tenths // 10]) for tenths in (4, 9)]


@pytest.mark.parametrize("aperture, l2, channels", VARIANTS)
def test_canny_equals_the_model(rng, aperture, l2, channels):
    kept = dropped = 0
    for image in hard_images(rng, channels):
        dx, dy = models.gradients(image, aperture, l2)
        for low, high in (thresholds_for(dx, dy, aperture, l2), (0, 0)):
            labels = models.labels(dx, dy, low, high, aperture, l2)
            expected = models.hysteresis(labels)
            assert_array_equal(tc.canny(image, low, high, aperture=aperture, l2=l2), expected, strict=True)
            kept, dropped = kept + np.sum(expected[labels == 1] > 0), dropped + np.sum(expected[labels == 1] == 0)
    assert kept > 50 and dropped > 50


@pytest.mark.parametrize("aperture, l2, channels", VARIANTS)
def test_a_copy_of_an_eight_bit_image_gives_opencvs_bytes(rng, aperture, l2, channels):
    image = rng.integers(0, 256, (22, 37, channels), np.uint8)
    low, high = thresholds_for(*models.gradients(image, aperture, l2), aperture, l2)
    expected = cv2.Canny(image, low, high, apertureSize=aperture, L2gradient=l2)
    assert expected.any()
    assert_array_equal(tc.canny(image.astype(np.uint16), low, high, aperture=aperture, l2=l2), expected, strict=True)


@pytest.mark.parametrize("aperture, l2, channels", [(3, False, 1), (5, True, 3), (7, True, 1)])
def test_each_stage_equals_the_model(rng, dirty_scratch, aperture, l2, channels):
    for image in hard_images(rng, channels):
        dx, dy = models.gradients(image, aperture, l2)
        low, high = thresholds_for(dx, dy, aperture, l2)
        labels = models.labels(dx, dy, low, high, aperture, l2)
        with tc.profile():  # launches the passes one by one
            found = tc.canny_stages(image, low, high, aperture=aperture, l2=l2)
        for result, expected in zip(found, (dx, dy, labels, models.hysteresis(labels)), strict=True):
            assert_array_equal(result, expected, strict=True)


def test_the_three_stages_chain_on_the_device(rng, small_grid):
    frames = rng.integers(0, WHITE + 1, (3, 22, 37), np.uint16)
    dx, dy = tc.gradients(tc.upload(frames, layout="BHW"))
    edges = tc.hysteresis(tc.suppress(dx, dy, 80_000, 180_000))
    assert dx.dtype == dy.dtype == np.int32
    assert_array_equal(edges, [models.canny(frame, 80_000, 180_000) for frame in frames])


@pytest.mark.parametrize("l2", [False, True])
def test_int32_gradients_work_at_full_range(rng, l2):
    shape = (30, 41)
    ends = np.array([-LARGEST, -LARGEST + 1, -1, 0, 1, LARGEST - 1, LARGEST])
    run = rng.integers(1, 27000, shape) * 32768 + rng.integers(-1, 2, shape)
    # On and beside the two slopes at which the direction changes.
    rise = run * rng.choice([13573, 79109], shape) // 32768 + rng.integers(-1, 2, shape)
    signs = rng.choice([-1, 1], (2, *shape))
    for pair in (rng.integers(-LARGEST, LARGEST + 1, (2, *shape)), rng.choice(ends, (2, *shape)), signs * (run, rise)):
        dx, dy = pair.astype(np.int32)
        for low, high in (thresholds_for(dx, dy, 3, l2), (0, np.inf), (LARGEST, 2 * LARGEST - 1)):
            assert_array_equal(tc.suppress(dx, dy, low, high, l2=l2), models.labels(dx, dy, low, high, 3, l2))


def test_l2_thresholds_are_not_capped_at_32767():
    image = step(0, 50_000, np.uint16)
    magnitude = 48 * 50_000
    assert tc.canny(image, magnitude - 0.01, magnitude - 0.01, aperture=5, l2=True)[:, 7].all()
    assert not tc.canny(image, 0, magnitude, aperture=5, l2=True).any()
    high = np.array([magnitude - 0.01, magnitude, np.inf])
    edges = tc.canny(np.stack([image] * 3), 40_000, high, aperture=5, l2=True, layout="BHW")
    assert np.count_nonzero(edges, axis=(1, 2)).tolist() == [16, 0, 0]


def test_any_strides_and_byte_order_work(rng):
    parent = rng.integers(0, WHITE + 1, (30, 41), np.uint16)
    for view in (parent[1:, 1:], parent[::-1, ::2], parent.T, parent.astype(">u2")):
        expected = models.canny(view.astype(np.uint16), 80_000, 180_000)
        assert_array_equal(tc.canny(view, 80_000, 180_000), expected)
    resident = tc.upload(parent)[2:, 3:]  # rows start in the middle of a word
    assert_array_equal(tc.canny(resident, 80_000, 180_000), models.canny(parent[2:, 3:], 80_000, 180_000))


def test_a_picture_takes_thresholds_on_the_eight_bit_scale(rng):
    levels = rng.integers(0, WHITE + 1, (22, 37), np.uint16)
    edges = tc.canny(Image.fromarray(levels), 300, 700)
    assert edges.mode == "L"
    assert_array_equal(edges, models.canny(levels, 257 * 300, 257 * 700))


@pytest.mark.parametrize("route", [tc.upload, tc.gradients, lambda picture: tc.canny_stages(picture, 300, 700)])
def test_a_route_that_would_lose_a_pictures_scale_is_refused_with_the_fix(route, allocations):
    with pytest.raises(TypeError, match=r"16-bit PIL image.*np\.asarray\(\w+, np\.uint16\).*by 257"):
        route(Image.fromarray(np.zeros((4, 4), np.uint16)))
    assert not allocations


def test_that_fix_gives_the_pictures_edges_by_every_route(rng):
    picture = Image.fromarray(rng.integers(0, WHITE + 1, (22, 37), np.uint16))
    expected, levels, pair = tc.canny(picture, 300, 700), np.asarray(picture, np.uint16), (257 * 300, 257 * 700)
    assert_array_equal(tc.canny(tc.upload(levels), *pair).numpy(), expected)
    assert_array_equal(tc.hysteresis(tc.suppress(*tc.gradients(levels), *pair)), expected)


@pytest.mark.parametrize("shape, aperture, l2", [((33, 41), 3, False), ((20, 27, 3), 7, True)], ids=str)
def test_int16_has_the_results_of_the_same_image_shifted_into_uint16(rng, shape, aperture, l2):
    image = rng.choice(np.int16([-32768, -1, 0, 32767, *rng.integers(-32768, 32767, 8)]), shape)
    shifted, options = (image.astype(int) + 2**15).astype(np.uint16), {"aperture": aperture, "l2": l2}
    pair = (1e5, 3e5) if aperture == 3 else (8e6, 2e7)
    edges = models.canny(shifted, *pair, **options)
    assert 0 < edges.sum() < models.canny(shifted, pair[0], pair[0], **options).sum()
    stages = tc.canny_stages(image, *pair, **options)
    for found in (stages.edges, tc.canny(image, *pair, **options), tc.canny([image[1:], image], *pair, **options)[1]):
        np.testing.assert_array_equal(found, edges, strict=True)
    for found in (stages[:2], tc.gradients(image, **options)):
        np.testing.assert_array_equal(found, models.gradients(shifted, **options), strict=True)
    for found, expected in zip(*(tc.edge_points(each, *pair, **options)[:3] for each in (image, shifted)), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_int16_takes_its_own_range_and_the_filters_advise_keeping_its_bits(rng):
    image = rng.integers(-9000, 9000, (9, 13), np.int16)
    assert np.array_equal(tc.canny(image, 9000, 30000, value_range=(-32768, 32767)), tc.canny(image, 9000, 30000))
    with pytest.raises(TypeError, match=r"dtype int16.*convert it to uint16"):
        tc.gaussian_blur(image, 3)
