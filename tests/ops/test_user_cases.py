"""Small arrays of the kinds that broke other Canny tools. Threads and workers have their own files."""

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from drawings import NOTHING, step

import taichi_canny as tc


def column(index):
    edges = np.zeros((16, 16), np.uint8)
    edges[:, index] = 255
    return edges


def test_the_rim_has_edges():
    assert_same(tc.canny(step(0, 255), 100, 200), column(7))
    assert_same(tc.canny(255 - column(0), 100, 200), column(0))
    assert_same(tc.canny(255 - column(0).T, 100, 200), column(0).T)


@pytest.mark.parametrize("aperture", [3, 5, 7])
def test_an_outline_is_closed(aperture):
    ring = tc.canny(np.pad(np.full((10, 10), 255, np.uint8), 5), 100, 200, aperture=aperture)
    assert np.count_nonzero(ring) == 36
    regions, _ = cv2.connectedComponents(255 - ring, connectivity=4)
    assert regions == 3  # the ring, its inside and its outside


def test_gradients_do_not_clip():
    assert_same(tc.canny(step(0, 255), 100, 200, aperture=7), column(7))


def test_high_has_an_effect():
    assert_same(tc.canny(step(0, 10), 30, 32767), NOTHING)
    assert_same(tc.canny(step(0, 10), 30, 39), column(7))


def test_the_output_may_be_the_input():
    image = step(0, 255)
    tc.canny(image, 100, 200, out=image)
    assert_same(image, column(7))


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_every_channel_counts_blue_and_alpha_too(channels):
    for channel in range(channels):
        image = np.zeros((16, 16, channels), np.uint8)
        image[..., channel] = step(0, 255)
        assert_same(tc.canny(image, 100, 200), column(7))


def test_frames_of_a_batch_do_not_leak():
    assert_same(tc.canny(np.stack([step(0, 255), step(0, 40)]), 100, 200, layout="BHW"), np.stack([column(7), NOTHING]))


def test_half_floats_keep_their_level():
    edges = tc.canny(step(0, 50 / 255, dtype=np.float16), 199, 199, value_range=(0, 1))
    assert_same(edges, (column(7) / 255).astype(np.float16))


def test_the_range_is_not_guessed():
    assert_same(tc.canny(step(0, 40 / 255, dtype=np.float32), 100, 200, value_range=(0, 1)), NOTHING.astype(np.float32))
    with pytest.raises(TypeError, match="int64"):
        tc.canny(step(0, 255, dtype=np.int64), 100, 200)


def test_low_bits_are_kept():
    assert_same(tc.canny(step(1000, 1100, np.uint16), 100, 200), column(7))


def test_a_quantile_is_not_rescaled():
    with pytest.raises(ValueError, match=r"quantile is 50.* 0 (and|to) 1"):
        tc.auto_thresholds(step(0, 255), "quantile", quantile=50)


def test_points_lie_between_pixels():
    image = step(0, 200)
    image[:, 8] = 50
    assert tc.edge_points(image, 100, 200).xy.tolist() == [[8.25, row] for row in range(16)]
