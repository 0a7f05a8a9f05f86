import cv2
import hough_model
import numpy as np
import pytest
from array_kinds import KINDS, assert_same, make
from segment_scenes import scene, scores

import taichi_canny as tc
from taichi_canny.bench import scenes

DEGREE = np.pi / 180


def segments(edges, threshold, min_length=0, max_gap=0, **options):
    return tc.hough_segments(edges, 1, DEGREE, threshold, min_length=min_length, max_gap=max_gap, **options)


def test_precision_and_recall_are_at_least_opencvs_on_100_scenes():
    frames, drawings = zip(*map(scene, range(100)), strict=True)
    ends, image_index = segments(np.stack(frames), 30, 30, 6, layout="BHW")
    ours = scores([ends[image_index == number] for number in range(100)], drawings)
    assert ours.min() > 0.97
    for threshold in (20, 30, 50):  # OpenCV also gets the thresholds that favour its recall and its precision
        theirs = scores([cv2.HoughLinesP(frame, 1, DEGREE, threshold, None, 30, 6) for frame in frames], drawings)
        assert (ours >= theirs).all(), (ours, theirs)


def test_duplicates_and_misses_lower_the_scores():
    _, drawn = scene(0)
    np.testing.assert_allclose(scores([np.repeat(drawn, 2, axis=0)], [drawn]), [[0.5, 1]] * 2, atol=0.01)
    assert (scores([drawn[1:]], [drawn])[:, 1] < 0.98).all()


@pytest.mark.parametrize("arguments", [(30, 30, 6), (0, 0, 0), (10, 5, 29), (20, 0, 30), (15, 20, 500)])
def test_every_backend_gives_the_models_segments(arguments, rng, dirty_scratch):
    photo = cv2.Canny(scenes.draw(scenes.PHOTO, 300, 300), 100, 200)[100:201, 130:263]
    for edges in (scene(sum(arguments), 90, 161)[0], photo, rng.random((37, 45)) < 0.5):
        expected = hough_model.segments(edges, *arguments)
        assert_same(segments(edges, *arguments).ends, expected)
    assert len(segments(photo, *arguments).ends)


def test_threads_that_share_a_segment_give_the_same(small_grid):
    edges, _ = scene(1, 70, 90)
    assert_same(segments(edges, 15, 10, 6).ends, hough_model.segments(edges, 15, 10, 6))


def test_a_long_line_at_any_angle_comes_back_whole():
    """Between two whole degrees, a line of the accumulator leaves it after about 100 pixels."""
    for angle in np.radians(np.arange(0.5, 180, 11)):
        ends = np.rint(400 + 395 * np.outer([-1, 1], [np.cos(angle), np.sin(angle)])).astype(int).tolist()
        edges = cv2.line(np.zeros((800, 800), np.uint8), *ends, 255)
        (found,) = segments(edges, 50, 20).ends
        assert sorted(found.reshape(2, 2).tolist()) == sorted(ends)


def test_threshold_length_and_gap_are_inclusive():
    edges = np.zeros((20, 130), np.uint8)
    edges[7, 10:40] = edges[7, 75:120] = 1
    left, right, whole = [10, 7, 39, 7], [75, 7, 119, 7], [10, 7, 119, 7]
    for arguments, expected in {
        (75, 29, 34): [left, right],
        (75, 30, 34): [right],
        (75, 109, 35): [whole],
        (75, 110, np.inf): [],
        (76, 0, 35): [],
    }.items():
        assert segments(edges, *arguments).ends.tolist() == expected


def test_thin_maps_full_or_empty():
    for height, width in (1, 1), (1, 70), (70, 1), (1, 2**15):
        assert segments(np.ones((height, width), bool), 1).ends.tolist() == [[0, 0, width - 1, height - 1]]
        assert [field.shape for field in segments(np.zeros((height, width), bool), 0)] == [(0, 4), (0,)]
    assert segments(np.zeros((0, 5, 5), bool), 0, layout="BHW").ends.shape == (0, 4)


@pytest.mark.parametrize("kind", [*KINDS, "in parts"])
def test_a_batch_of_any_kind_has_each_frames_segments(kind, parts_of):
    if kind == "in parts":
        parts_of(600_000)
    frames = np.stack([scene(seed, 60, 75)[0] * (seed != 1) for seed in range(5)])
    each = [found.ends for found in segments(list(frames), 20, 20, 6)]
    batch = make(kind if kind in KINDS else "numpy", frames.transpose(1, 0, 2), "HBW")
    ends, image_index = segments(batch, 20, 20, 6, layout="HBW")
    assert_same(ends, np.concatenate(each), like=batch)
    assert_same(image_index, np.repeat(np.arange(5, dtype=np.int32), [*map(len, each)]), like=batch)


@pytest.mark.parametrize(
    "width, options, error, message",
    [
        (9, {"min_length": -1}, ValueError, "min_length is -1"),
        (9, {"max_gap": np.nan}, ValueError, "max_gap is nan"),
        (9, {"max_gap": None}, TypeError, "max_gap is None"),
        (2**15 + 1, {}, ValueError, "sides of up to 32,768"),
    ],
)
def test_bad_input_raises_before_allocation(width, options, error, message, allocations):
    with pytest.raises(error, match=message):
        segments(np.zeros((2, width), np.uint8), 1, **options)
    assert allocations == []
