import cv2
import numpy as np
import pytest
from array_kinds import KINDS, assert_all_same, make
from numpy.testing import assert_array_equal

import taichi_canny as tc
from taichi_canny.bench import scenes, x86_opencv
from taichi_canny.ops import hough_lines, hough_votes
from taichi_canny.planning import transfers

DEGREE = np.pi / 180


def opencv_lines(frames, *arguments, max_lines=None):
    """Each field of the result for a batch."""
    found = [x86_opencv.HoughLinesWithAccumulator(np.uint8(frame != 0), *arguments) for frame in frames]
    found = [np.zeros((0, 3), np.float32) if each is None else each.reshape(-1, 3)[:max_lines] for each in found]
    rho, theta, votes = np.concatenate(found).T
    return rho, theta, np.int32(votes), np.repeat(np.arange(len(found), dtype=np.int32), [*map(len, found)])


def test_a_photos_lines_are_opencvs():
    edges = cv2.Canny(scenes.draw(scenes.PHOTO, 600, 1100), 100, 200)
    expected = opencv_lines([edges], 1, DEGREE, 60)
    assert len(expected[0]) > 5000  # so that the sort takes every round, and many lines tie
    assert_all_same(tc.hough_lines(edges, 1, DEGREE, 60), expected)


# Fine steps overrun a tile's counters, and coarse ones put votes into the accumulator's border or leave it no cells.
@pytest.mark.parametrize("rho", [0.3, 1, 2, 2.5, 40, 230, 2000])
def test_lines_are_opencvs_at_any_steps_and_density(rho, rng, dirty_scratch):
    for theta, density in ((DEGREE, 0.02), (0.013, 0.3), (np.pi / 4, 1), (1, 0.7), (4, 0.5)):
        edges, threshold = rng.random(rng.integers(1, 100, 2)) < density, int(rng.integers(4))
        assert_all_same(tc.hough_lines(edges, rho, theta, threshold), opencv_lines([edges], rho, theta, threshold))


def test_the_gpus_way_of_voting_with_few_threads(rng, small_grid):
    for rho, density in ((0.3, 0.1), (1, 0.1), (2, 1), (50, 1)):
        edges = rng.random((2, 45, 70)) < density
        assert_all_same(
            tc.hough_lines(edges, rho, np.pi / 36, 0, layout="BHW"), opencv_lines(edges, rho, np.pi / 36, 0)
        )


def test_tiles_times_angles_that_one_launch_cannot_number(rng, small_grid, monkeypatch):
    monkeypatch.setattr(hough_votes, "MOST_THREADS", 5 * 64)  # 5 tiles of 36 angles, in whole warps
    edges = rng.random((2, 45, 70)) < 0.1  # 12 tiles
    with tc.profile() as receipt:
        assert_all_same(tc.hough_lines(edges, 1, np.pi / 36, 0, layout="BHW"), opencv_lines(edges, 1, np.pi / 36, 0))
    assert [each.name for each in receipt.stages].count("hough_lines.vote") == 3


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (2, 40_000)])
def test_thin_maps_full_or_empty(shape):
    for edges in (np.ones(shape, np.uint8), np.zeros(shape, np.uint8)):
        assert_all_same(tc.hough_lines(edges, 1, 0.1, 0), opencv_lines([edges], 1, 0.1, 0))


@pytest.mark.skipif(not x86_opencv.IS_X86, reason="only there is OpenCV the reference")
def test_the_model_that_stands_in_for_other_builds_of_opencv(rng):
    edges = np.uint8(rng.random((300, 401)) < 0.05)
    expected = cv2.HoughLinesWithAccumulator(edges, 1, DEGREE, 10).reshape(-1, 3)
    assert_array_equal(x86_opencv.modelled_lines(edges, 1, DEGREE, 10), expected, strict=True)


@pytest.mark.parametrize("max_lines", [None, 1, 40, 10**12])
@pytest.mark.parametrize("part_bytes", [transfers.PART_BYTES, 100_000], ids=["whole", "in parts"])
def test_a_batch_has_each_frames_strongest_lines(max_lines, part_bytes, rng, parts_of, dirty_scratch):
    parts_of(part_bytes)
    frames = rng.random((9, 21, 35)) < np.array([0.3, 0, 0.03, 0.5, 0, 0, 0, 0.2, 0.1])[:, None, None]
    clips = frames.reshape(3, 3, 21, 35).transpose(2, 0, 3, 1)
    expected = opencv_lines(frames, 1, 0.1, 2, max_lines=max_lines)
    assert_all_same(tc.hough_lines(clips, 1, 0.1, 2, max_lines=max_lines, layout="HBWT"), expected)
    assert_all_same(
        tc.hough_lines(frames[0], 1, 0.1, 2, max_lines=max_lines), [each[expected[3] == 0] for each in expected]
    )


@pytest.mark.parametrize("threshold, runs", [(12, 1), (0, 2)])
def test_a_long_batch_takes_room_for_the_lines_that_it_has(threshold, runs, rng, monkeypatch, parts_of, dirty_scratch):
    parts_of(100_000)
    frames, find, tables = rng.random((60, 21, 35)) < 0.2, hough_lines._plan.run, []

    def find_and_note_the_table(*arguments):
        table, *rest = find(*arguments)
        tables.append(4 * np.prod(table.shape))
        return table, *rest

    monkeypatch.setattr(hough_lines._plan, "run", find_and_note_the_table)
    assert_all_same(tc.hough_lines(frames, 1, 0.1, threshold, layout="BHW"), opencv_lines(frames, 1, 0.1, threshold))
    assert len(tables) == runs and tables[0] < 101_000  # all that the frames could hold takes 700,000


@pytest.mark.parametrize("kind", KINDS)
def test_lines_are_of_the_maps_kind_as_their_number_rises_and_falls(kind, rng):
    for density in (0.05, 0.5, 0, 0.45):
        edges = np.float32(rng.random((21, 35)) < density)
        given = make(kind, edges)
        assert_all_same(tc.hough_lines(given, 1, 0.1, 3), opencv_lines([edges], 1, 0.1, 3), likes=[given] * 4)


def test_lists_and_empty_batches(rng):
    maps = [rng.random(shape) < 0.2 for shape in ((20, 30), (31, 9))]
    for lines, edges in zip(tc.hough_lines(maps, 1, 0.1, 3), maps, strict=True):
        assert_all_same(lines, opencv_lines([edges], 1, 0.1, 3))
    assert_all_same(
        tc.hough_lines(np.zeros((0, 5, 5), bool), 1, 1, 1, layout="BHW"), opencv_lines([np.zeros((5, 5))], 1, 1, 1)
    )


@pytest.mark.parametrize("function", [tc.hough_lines, tc.hough_segments])
def test_only_the_count_is_read_back(function, device):
    edges = tc.upload(np.eye(40, dtype=np.uint8))
    with tc.profile() as receipt:
        found = function(edges, 1, DEGREE, 35)
    assert found.image_index.shape == (1,)
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0 if device.backend == "cpu" else 4)


@pytest.mark.parametrize("function", [tc.hough_lines, tc.hough_segments, tc.opencv.HoughLines])
@pytest.mark.parametrize(
    "shape, arguments, error, message",
    [
        ((9, 9, 3), (1, 1, 1), ValueError, "3 channels"),
        *(((9, 9), (bad, 1, 1), ValueError, f"rho is {bad}") for bad in (0, -1, np.nan, np.inf, 1e-40)),
        *(((9, 9), (1, bad, 1), ValueError, f"theta is {bad}") for bad in (0, -1, np.nan, np.inf)),
        ((9, 9), (10**400, 1, 1), ValueError, "rho is 1000"),
        ((9, 9), ("1", 1, 1), TypeError, "rho is '1'"),
        ((9, 9), (1, 1, 1.5), TypeError, "threshold is 1.5"),
        ((9, 9), (1, 1, -1), ValueError, "threshold is -1"),
        ((9, 9), (1e-30, 1e-30, 1), ValueError, "accumulator of"),
        ((9, 9), (1e-6, 1, 1), ValueError, "4,194,304 distances"),
        ((9, 9), (1, 1e-5, 1), ValueError, "65,536 angles"),
        ((9, 9), (0.001, 0.0001, 1), ValueError, "134,217,728 cells"),
        ((5000, 5000), (4000, 1, 1), ValueError, "16,777,216 votes"),
    ],
)
def test_bad_input_raises_before_allocation(function, shape, arguments, error, message, allocations):
    with pytest.raises(error, match=message):
        function(np.zeros(shape, np.uint8), *arguments)
    assert allocations == []


@pytest.mark.parametrize("max_lines, error", [(0, ValueError), (2.0, TypeError), (True, TypeError)])
def test_max_lines_is_a_positive_integer(max_lines, error):
    with pytest.raises(error, match=f"max_lines is {max_lines}"):
        tc.hough_lines(np.eye(3), 1, 1, 1, max_lines=max_lines)
