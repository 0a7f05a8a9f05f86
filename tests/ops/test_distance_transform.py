"""`distance_transform` gives SciPy's distances, rounded to float32, byte for byte."""

import cv2
import numpy as np
import pytest
from array_kinds import KINDS, WRITABLE_KINDS, assert_same, make
from models import distances
from stage_checks import rearranged

import taichi_canny as tc
from taichi_canny.bench import scenes
from taichi_canny.kernels.common.memory import Words
from taichi_canny.kernels.common.sharing import share
from taichi_canny.kernels.distance_transform.squares import MAX_SIDE, NARROW_DIAGONAL, correct_root
from taichi_canny.ops.define import operation
from taichi_canny.planning import transfers
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32

DENSITIES = (0, 1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 1)
SHAPES = {
    "one pixel": (1, 1),
    "one row": (1, 70),
    "one column": (70, 1),
    "whole bands of one word": (32, 32),
    "just over that": (33, 33),
    "several levels of anchors": (531, 301),
    "transposed": (900, 41),
    "wide squares": (21, 33_000),
    "wide squares, transposed": (70_000, 3),
}
DRAWINGS = {
    "top left corner": lambda page: cv2.line(page, (0, 0), (0, 0), 1),
    "bottom right corner": lambda page: cv2.line(page, (412, 608), (412, 608), 1),
    "row": lambda page: cv2.line(page, (0, 300), (412, 300), 1),
    "column": lambda page: cv2.line(page, (31, 0), (31, 608), 1),
    "diagonal": lambda page: cv2.line(page, (0, 0), (412, 608), 1),
    "far diagonal": lambda page: cv2.line(page, (412, 400), (300, 608), 1),
    "circle": lambda page: cv2.circle(page, (206, 304), 200, 1),
    "frame": lambda page: cv2.rectangle(page, (0, 0), (412, 608), 1),
}


def check(edges):
    assert_same(tc.distance_transform(edges), distances(edges), case=edges.shape)


def scattered(rng, shape, count):
    edges = np.zeros(shape, np.uint8)
    edges.flat[rng.integers(0, edges.size, count)] = rng.integers(1, 256, count)
    return edges


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_random_maps_of_every_density(shape, rng):
    for density in DENSITIES:
        check(rng.random(shape) < density)
    for count in (1, 2, 5):
        check(scattered(rng, shape, count))


@pytest.mark.parametrize("scene", [scenes.PHOTO, scenes.LINE_ART], ids=lambda scene: scene.name)
def test_the_edges_of_pictures(scene):
    edges = cv2.Canny(scenes.draw(scene, 720, 1280), 100, 200)
    check(edges)
    edges[:360] = 0
    check(edges)


@pytest.mark.parametrize("draw", DRAWINGS.values(), ids=DRAWINGS)
def test_sparse_drawings(draw):
    check(draw(np.zeros((609, 413), np.uint8)))


@pytest.mark.parametrize("width", [NARROW_DIAGONAL - 1, NARROW_DIAGONAL, 2**16 + 1, 1_000_003])
def test_the_longest_distances_on_each_side_of_32_bits(width):
    edges = np.zeros((5, width), np.uint8)
    edges[0, 1] = edges[3, 0] = edges[4, 1] = 1  # far from here, their squares are too close for a float to order
    check(edges)


def test_the_longest_side():
    edges = np.zeros((1, MAX_SIDE), np.uint8)
    edges[0, 0] = 1
    assert np.array_equal(tc.distance_transform(edges)[0], np.arange(MAX_SIDE, dtype=np.float32))


@pytest.mark.usefixtures("small_grid", "dirty_scratch")
def test_a_gpus_form_with_few_threads_and_dirty_scratch(rng):
    for shape in ((1, 1), (37, 70), (300, 290), (3, 33_000)):
        for count in (0, 3, 200):
            check(scattered(rng, shape, count))


@ti.kernel
def correct_roots(operands: Words, results: Words, count: I32, grid: Grid):
    for worker in range(grid.workers):
        item, stop, step = share(worker, count, grid)
        while item < stop:
            results[item] = ti.u32(correct_root(ti.i32(operands[2 * item]), ti.i32(operands[2 * item + 1])))
            item += step


def test_roots_that_are_many_steps_off_are_corrected(rng):
    """The devices that run these tests may all have exact roots of their own."""
    around_powers = (4 ** np.arange(2, 24)[:, None] + np.arange(-9, 10)).ravel()
    near_midpoints = (roots := rng.integers(2**23, 2**24 - 99, 999)) * (roots + 1) + rng.integers(0, 2, 999)
    anywhere = (2 ** rng.uniform(0, 47.9, 9999)).astype(np.int64)
    squares = np.concatenate([np.arange(1, 999), around_powers, near_midpoints, anywhere])
    expected = np.sqrt(squares).astype(np.float32)
    guesses = expected.view(np.int32) + rng.integers(-30, 31, len(squares))

    @operation("correct", "like")
    def correct(builder):
        operands = builder.table(np.column_stack([guesses, squares]).astype(np.uint32))
        results = builder.scratch(squares.shape, "float32")
        builder.launch(correct_roots, {"correct": 0}, operands=operands, results=results, count=len(squares))
        transfers.copy(builder, results, builder.output("out", results.shape, "float32"))

    assert_same(correct.run((expected,), ())[0], expected)


@pytest.mark.parametrize("kind", [*KINDS, "split"])
@pytest.mark.parametrize("shape", [(37, 45), (50, 5)], ids=["plain", "transposed"])
def test_each_frame_of_a_batch_is_measured_alone(kind, shape, rng, parts_of):
    if kind == "split":
        parts_of(1024)
    frames = np.array([[scattered(rng, shape, count) for count in clip] for clip in ((1, 0, 40), (0, 2, 7))])
    expected = np.array([[distances(frame) for frame in clip] for clip in frames])
    for layout in ("BTHWC", "BCTHW", "WBHTC"):
        batch = make("numpy" if kind == "split" else kind, rearranged(frames[..., None], layout), layout)
        wanted = rearranged(expected[..., None], layout)
        assert_same(tc.distance_transform(batch, layout=layout), wanted[..., 0] if layout[-1] == "C" else wanted, batch)


def test_lists_views_floats_and_empty_batches(rng):
    edges = scattered(rng, (40, 51), 9)
    views = [edges[1:, 3:], edges[::-1], edges[:, ::-2], edges.T]
    for result, view in zip(tc.distance_transform(views), views, strict=True):
        assert_same(result, distances(view))
    signed = np.where(edges, np.float32(1), np.float32(-1))
    assert_same(tc.distance_transform(signed, value_range=(-1, 1)), distances(edges))
    assert_same(tc.distance_transform(edges[None][:0], layout="BHW"), np.zeros((0, 40, 51), np.float32))


@pytest.mark.parametrize("kind", WRITABLE_KINDS)
def test_out_may_be_the_input_or_a_view(kind, rng):
    edges = scattered(rng, (40, 51), 9)
    array = make(kind, edges.astype(np.float32))
    assert tc.distance_transform(array, out=array) is array
    assert_same(array, distances(edges))
    canvas = make(kind, np.full((43, 55), -1, np.float32))
    tc.distance_transform(make(kind, edges), out=canvas[1:41, 3:54])
    assert_same(canvas, np.pad(distances(edges), ((1, 2), (3, 1)), constant_values=-1))


@pytest.mark.parametrize(
    "shape, options, error, message",
    [
        ((4, 8, 3), {}, ValueError, "3 channels"),
        ((1, MAX_SIDE + 1), {}, ValueError, "at most 16,777,216 on a side"),
        ((MAX_SIDE + 1, 1), {}, ValueError, "at most 16,777,216 on a side"),
        ((30_000, 30_000), {}, ValueError, "too large"),
        ((4, 8), {"out": np.zeros((4, 8), np.uint8)}, TypeError, "the result has dtype float32"),
    ],
)
def test_bad_input_is_refused_before_any_work(shape, options, error, message, allocations):
    with pytest.raises(error, match=message):
        tc.distance_transform(np.broadcast_to(np.uint8(0), shape), **options)
    assert allocations == []
