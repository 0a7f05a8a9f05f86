"""Batches: frames never affect each other, and a large batch is split with bounded scratch."""

import gc

import numpy as np
import pytest
from array_kinds import HIGH, KINDS, LOW, as_floats, assert_same, make, opencv_edges, scene, scene_in
from stage_checks import plan_afresh

import taichi_canny as tc

ROOM = 8192  # a few frames


@pytest.fixture(params=["part size", "buffer limit"])
def little_room(request, device, monkeypatch, parts_of):
    """Make small batches too large for one launch. Returns whether whole arrays may exceed the room."""
    if request.param == "part size":
        parts_of(ROOM)
    else:
        monkeypatch.setattr(device, "max_buffer", 2 * ROOM)
        plan_afresh(device, monkeypatch)
    return request.param == "part size" or device.backend in ("cuda", "cpu")


def launches(receipt):
    return sum(stage.name == "canny.classify" for stage in receipt.stages)


def test_a_batch_takes_one_launch_sequence():
    for layout in ("BHW", "BCTHW", "BTNHWC"):
        with tc.profile() as receipt:
            tc.canny(scene_in(layout), LOW, HIGH, layout=layout)
        assert launches(receipt) == 1


def test_a_weak_edge_does_not_reach_a_strong_one_in_the_next_frame():
    step = np.repeat(np.array([[0, 1]] * 8, np.uint8), 8, axis=1)
    frames = np.stack([step * 40, step * 255, step * 40])
    for layout, batch in [("BHW", frames), ("WBH", frames.transpose(2, 0, 1).copy())]:
        assert_same(tc.canny(batch, 100, 200, layout=layout), opencv_edges(batch, layout, 100, 200))


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("layout", ["BHW", "HWB", "BCTHW", "BTHWC", "BCTHNW"])
def test_a_split_batch_equals_its_frames(layout, dtype, little_room, rng):
    levels = scene_in(layout, B=23 if len(layout) == 3 else 5, T=3, H=13, W=35)
    low = rng.integers(50, 250, levels.shape[layout.index("B")])
    expected = opencv_edges(levels, layout, low, channels=3).astype(dtype)
    for kind in ["numpy", "image"][: 1 + little_room]:
        image = make(kind, levels.astype(dtype), layout)
        with tc.profile() as receipt:
            edges = tc.canny(image, low, HIGH, layout=layout, value_range=(0, 255), channels=3)
        assert launches(receipt) > 1
        assert_same(edges, expected)


def test_scratch_does_not_grow_with_the_batch(little_room, device):
    peaks = []
    for count in (10, 40):
        gc.collect()  # earlier tests' images would come back to the pool
        tc.empty_cache()
        levels, before = scene(count, 3, 16, 32), device.pool.total_bytes
        edges = tc.canny(as_floats(levels, "float16"), LOW, HIGH, layout="BCHW", value_range=(0, 1), channels=3)
        assert_same(edges, as_floats(opencv_edges(levels, "BCHW", channels=3), "float16"))
        peaks.append(device.pool.total_bytes - before)
    assert peaks[0] == peaks[1] <= 4 * ROOM


@pytest.mark.parametrize("source, target", [(np.s_[:], np.s_[:]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1])])
def test_a_split_batch_may_overlap_its_out(source, target, little_room):
    frames = scene(25, 21, 35)
    expected = opencv_edges(frames[source], "BHW")
    assert_same(tc.canny(frames[source], LOW, HIGH, layout="BHW", out=frames[target]), expected)


def test_the_same_bytes_as_other_frames_are_not_in_place(little_room):
    frames = scene(3, 3, 16, 32).astype(np.float32)
    expected = frames.transpose(1, 0, 2, 3).copy()
    assert_same(tc.pack_chw(frames, layout="CBHW", value_range=(0, 255), out=frames), expected)


def test_uploads_and_downloads_are_split_too(parts_of):
    parts_of(500)
    frames = scene(7, 21, 35, 3)[:, ::-1].transpose(0, 3, 1, 2)
    assert_same(tc.upload(frames, layout="BCHW")[1:, ::2], frames[..., 1:, ::2])


def test_three_batch_axes_that_do_not_merge():
    frames = scene(3, 4, 3, 13, 19)[:, :3, :2]
    assert_same(tc.canny(frames, LOW, HIGH, layout="BTNHW"), opencv_edges(frames, "BTNHW"))


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch_gives_an_empty_result(kind):
    for shape, layout in [((0, 3, 8, 9), "BCHW"), ((2, 0, 8, 9), "BTHW")]:
        for dtype in ("uint8", "float32"):
            image, low = make(kind, np.zeros(shape, dtype), layout), np.ones(shape[0])
            edges = tc.canny(image, low, HIGH, layout=layout, value_range=(0, 255))
            assert_same(edges, opencv_edges(np.zeros(shape, np.uint8), layout).astype(dtype), like=image)


@pytest.mark.parametrize(
    "shape, message",
    [((2**16, 2**16), "frame takes 4,294,967,296 bytes"), ((2**20, 1024, 1024), "takes more than")],
)
def test_what_cannot_be_split_is_refused_by_its_declared_shape(shape, message, allocations):
    with pytest.raises(ValueError, match=f"too large.*{message}"):
        tc.hysteresis(np.broadcast_to(np.uint8(0), shape), layout="BHW"[-len(shape) :])
    assert not allocations
