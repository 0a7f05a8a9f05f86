"""Every stage gives, for any kind, batch and layout, what it gives for each frame as a plain NumPy array."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from array_kinds import HIGH, KINDS, LOW, as_floats, assert_same, make, scene, to_numpy

import taichi_canny as tc
from taichi_canny.bench import scenes
from taichi_canny.bench import stages as bench_stages
from taichi_canny.bench.cases import Case

FRAMES = scene(2, 2, 13, 19, 3)  # BTHWC
SCENE = replace(scenes.NOISE, low=LOW, high=HIGH)  # only its thresholds are used
LAYOUTS = ["BTHWC", "BCTHW", "WBHTC"]

# These take or give something other than images of one layout, and have tests of their own below.
SPECIAL = {"suppress", "hysteresis", "pack_chw", "auto_thresholds", "edge_points"}
SPECIAL |= {"count_nonzero", "distance_transform", "find_contours"}  # they take an edge map, and have their own files
SPECIAL |= {"hough_lines", "hough_segments"}


def as_benchmarked(name):
    """A function of an image, its `layout` and `value_range`, with the other arguments of the stage's first check."""
    stage, operation = bench_stages.STAGES[name], getattr(tc, name)
    with mock.patch.object(tc, name) as recorder:
        stage.ours(Case(name, size=(19, 13), scene=SCENE, **stage.known[0][0]))(None)
    (_, *arguments), options = recorder.call_args

    def call(image, **form):
        results = operation(image, *arguments, **(options | form))
        return results if isinstance(results, tuple) else [results]

    return call


STAGES = {name: as_benchmarked(name) for name in bench_stages.STAGES if name in tc.__all__ and name not in SPECIAL}


def stacked_results(function):
    """Each of a function's results for the frames, stacked as the batch is."""
    results = [[to_numpy(result) for result in function(frame)] for frame in FRAMES.reshape(-1, *FRAMES.shape[2:])]
    return [np.reshape(stack, (2, 2, *stack[0].shape)) for stack in zip(*results, strict=True)]


def in_layout(frames, layout):
    """BTHW or BTHWC frames as a stage lays them out."""
    if frames.ndim == 4 and layout.endswith("C"):
        layout = layout[:-1]
    elif frames.ndim == 4:
        frames = frames[..., None]
    return frames.transpose(["BTHWC".index(letter) for letter in layout])


@pytest.fixture(params=[*KINDS, "split"])
def batches(request, parts_of):
    """The frames in each layout. "split" is NumPy, one frame a launch."""
    if request.param == "split":
        parts_of(1024)
    kind = "numpy" if request.param == "split" else request.param
    return {layout: make(kind, np.ascontiguousarray(in_layout(FRAMES, layout)), layout) for layout in LAYOUTS}


def test_image_stages(batches):
    for stage in STAGES.values():
        expected = stacked_results(stage)
        for layout, batch in batches.items():
            for result, frames in zip(stage(batch, layout=layout), expected, strict=True):
                assert_same(result, in_layout(frames, layout), like=batch)


def test_suppress_and_hysteresis(batches):
    *_, labels, edges = stacked_results(STAGES["canny_stages"])
    for layout, batch in batches.items():
        gray = layout.removesuffix("C")
        found = tc.suppress(*tc.gradients(batch, layout=layout), LOW, HIGH, layout=gray)
        assert_same(found, in_layout(labels, layout), like=batch)
        assert_same(tc.hysteresis(found, layout=gray), in_layout(edges, layout), like=batch)


def test_pack_chw(batches):
    for layout, batch in batches.items():
        assert_same(tc.pack_chw(batch, layout=layout), FRAMES.transpose(0, 1, 4, 2, 3).astype(np.float32), like=batch)


def test_auto_thresholds_feed_canny(batches):
    expected = stacked_results(lambda frame: tc.auto_thresholds(frame, "otsu"))
    (edges,) = stacked_results(lambda frame: [tc.canny(frame, *tc.auto_thresholds(frame, "otsu"))])
    for layout, batch in batches.items():
        thresholds = tc.auto_thresholds(batch, "otsu", layout=layout)
        for result, numbers in zip(thresholds, expected, strict=True):
            assert_same(result, numbers, like=batch)
        assert_same(tc.canny(batch, *thresholds, layout=layout), in_layout(edges, layout), like=batch)


def test_edge_points(batches):
    frames = [tc.edge_points(frame, LOW, HIGH) for frame in FRAMES.reshape(-1, *FRAMES.shape[2:])]
    for layout, batch in batches.items():
        points = tc.edge_points(batch, LOW, HIGH, layout=layout)
        for name in ("xy", "normal", "magnitude"):
            assert_same(getattr(points, name), np.concatenate([getattr(frame, name) for frame in frames]), like=batch)
        assert to_numpy(points.image_index).tolist() == [k for k, frame in enumerate(frames) for _ in frame.xy]


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_odd_strides_floats_and_empty_batches(stage):
    expected = stacked_results(stage)
    flipped = np.flip(np.flip(FRAMES).copy())
    for result, frames in zip(stage(flipped, layout="BTHWC"), expected, strict=True):
        assert_same(result, frames)
    for result, frames in zip(stage(FRAMES[:0], layout="BTHWC"), expected, strict=True):
        assert_same(result, frames[:0])
    last = stage(as_floats(FRAMES, "float16"), layout="BTHWC", value_range=(0, 1))[-1]
    assert_same(last, as_floats(expected[-1], "float16") if expected[-1].dtype == np.uint8 else expected[-1])
