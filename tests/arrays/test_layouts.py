"""Layouts, strides and `out`: any view is a whole image, and nothing outside `out` changes."""

import numpy as np
import pytest
import torch
from array_kinds import HIGH, LOW, WRITABLE_KINDS, as_floats, assert_same, make, opencv_edges, scene, scene_in, to_jax
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import taichi_canny as tc

RANGES = {"uint8": (0, 255), "float16": (0, 1), "float32": (-1, 1), "float64": (0, 1)}
PICTURE = scene(24, 40)


def misaligned(array, by):
    copy = np.zeros(array.nbytes + by, np.uint8)[by:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def in_records(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def sparse(array):
    spread = np.zeros([3 * size for size in array.shape], array.dtype)[(np.s_[1::3],) * array.ndim]
    spread[...] = array
    return spread


# The same values, lying differently in memory.
STORAGE = {
    "flipped": lambda array: np.flip(np.flip(array).copy()),
    "upside-down": lambda array: array[:, ::-1].copy()[:, ::-1],
    "last-axis-reversed": lambda array: array[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "off-by-1": lambda array: misaligned(array, 1),
    "off-by-2": lambda array: misaligned(array, 2),
    "in-records": in_records,
    "sparse": sparse,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("store", STORAGE.values(), ids=STORAGE)
def test_any_storage_works_in_and_out(store, dtype):
    for layout in ("BHW", "BHWC"):
        levels, limits = scene_in(layout), RANGES[dtype]
        image, expected = (
            store(as_floats(levels, dtype, limits)),
            as_floats(opencv_edges(levels, layout), dtype, limits),
        )
        assert_same(tc.canny(image, LOW, HIGH, layout=layout, value_range=limits), expected)
        out = store(np.full_like(expected, 7))
        assert tc.canny(image, LOW, HIGH, layout=layout, value_range=limits, out=out) is out
        np.testing.assert_array_equal(out, expected)
        np.testing.assert_array_equal(tc.upload(image, layout=layout).numpy(), image.astype(dtype.replace("64", "32")))


@pytest.mark.parametrize("axis", range(4))
def test_a_repeated_axis_is_read_as_its_copies(axis):
    whole = scene_in("BHWC")
    for dtype in ("uint8", "float32"):
        levels = np.broadcast_to(whole.take([0], axis), whole.shape)
        image = np.broadcast_to(whole.take([0], axis).astype(dtype), whole.shape)
        edges = tc.canny(image, LOW, HIGH, layout="BHWC", value_range=(0, 255))
        assert_same(edges, opencv_edges(levels, "BHWC").astype(dtype))
        assert_same(tc.upload(image, layout="BHWC"), image)


def test_overlapping_windows_are_separate_frames():
    windows = np.lib.stride_tricks.sliding_window_view(PICTURE, (20, 33))
    assert_same(tc.canny(windows, LOW, HIGH, layout="YXHW"), opencv_edges(windows, "YXHW"))


def test_a_read_only_mapping_is_never_written(tmp_path):
    picture = scene(64, 64)  # exactly a page
    picture.tofile(tmp_path / "raw")
    mapped = np.memmap(tmp_path / "raw", np.uint8, "r", shape=picture.shape)
    assert_same(tc.canny(mapped, LOW, HIGH), opencv_edges(picture))


cuts = st.builds(slice, st.none() | st.integers(0, 2), st.none(), st.sampled_from([1, 1, 2, -1, -2]))


@given(st.permutations("BCHW"), st.tuples(*[cuts] * 4), st.permutations(range(4)), st.tuples(*[cuts] * 4))
def test_any_view_fills_any_view_and_nothing_around_it(letters, region, order, out_region):
    layout = "".join(letters)
    image = scene_in(layout)[region]
    expected = opencv_edges(image, layout, channels=2)
    canvas = np.full([2 * expected.shape[axis] + 2 for axis in order], 7, np.uint8).transpose(np.argsort(order))
    wanted, steps = canvas.copy(), tuple(slice(cut.start, None, abs(cut.step)) for cut in out_region)
    directions = tuple(slice(None, None, np.sign(cut.step)) for cut in out_region)

    def view(array):
        return array[steps][tuple(map(slice, expected.shape))][directions]

    view(wanted)[...] = expected
    tc.canny(image, LOW, HIGH, layout=layout, channels=2, out=view(canvas))
    np.testing.assert_array_equal(canvas, wanted)


@pytest.mark.parametrize("target", WRITABLE_KINDS)
@pytest.mark.parametrize("source", ["numpy", "image", "torch-gpu"])
def test_out_may_be_of_any_kind(source, target):
    out = make(target, np.full((30, 50), 7, np.uint8))
    tc.canny(make(source, PICTURE), LOW, HIGH, out=out[3:27, 5:45])
    assert_same(out, np.pad(opencv_edges(PICTURE), ((3, 3), (5, 5)), constant_values=7))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("kind", WRITABLE_KINDS)
def test_out_may_be_the_input(kind, dtype):
    for layout, channels in [("HW", None), ("BHW", None), ("BHWC", 3), ("BCHW", 3)]:
        levels = scene_in(layout)
        image = make(kind, levels.astype(dtype), layout)
        assert tc.canny(image, LOW, HIGH, layout=layout, value_range=(0, 255), channels=channels, out=image) is image
        assert_same(image, opencv_edges(levels, layout, channels=channels).astype(dtype))


@pytest.mark.parametrize("kind", WRITABLE_KINDS)
@pytest.mark.parametrize(
    "source, target",
    [(np.s_[:-3, :-5], np.s_[3:, 5:]), (np.s_[3:, 1:], np.s_[:-3, :-1]), (np.s_[:, ::2], np.s_[:, 1::2])],
    ids=["later", "earlier", "interleaved"],
)
def test_out_may_overlap_the_input(kind, source, target):
    canvas, expected = make(kind, PICTURE), PICTURE.copy()
    expected[target] = opencv_edges(PICTURE[source])
    tc.canny(canvas[source], LOW, HIGH, out=canvas[target])
    assert_same(canvas, expected)


def test_out_may_be_the_inputs_transpose_or_the_mask():
    square = scene(24, 24)
    expected = opencv_edges(square)
    assert_same(tc.canny(square, LOW, HIGH, out=square.T), expected)
    mask = np.ones_like(PICTURE)
    assert_same(tc.canny(PICTURE, LOW, HIGH, mask=mask, out=mask), opencv_edges(PICTURE))


def test_autograd_notices_that_a_saved_tensor_was_filled():
    weight, saved = torch.ones(1, requires_grad=True), torch.from_numpy(PICTURE).float()
    loss = (weight * saved).sum()
    tc.canny(saved, LOW, HIGH, value_range=(0, 255), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda: np.zeros((24, 41), np.uint8), ValueError, r"shape \(24, 41\), but the result has shape \(24, 40\)"),
        (lambda: np.zeros((24, 40), np.int32), TypeError, "dtype int32, but the result has dtype uint8"),
        (lambda: np.frombuffer(bytes(960), np.uint8).reshape(24, 40), ValueError, "read-only"),
        (lambda: torch.zeros(40, dtype=torch.uint8).expand(24, 40), ValueError, "its elements overlap"),
        (lambda: torch.zeros((24, 40), requires_grad=True), ValueError, "requires grad"),
        (lambda: to_jax(PICTURE), TypeError, "a JAX array cannot be changed"),
        (lambda: Image.fromarray(PICTURE), TypeError, "a PIL array cannot be changed"),
    ],
)
def test_an_out_that_cannot_hold_the_result_is_refused(build, error, message, allocations):
    with pytest.raises(error, match=f"^out .*{message}"):
        tc.canny(PICTURE, LOW, HIGH, out=build())
    assert not allocations


@pytest.mark.parametrize(
    "shape, layout, message",
    [
        ((3, 16, 16), None, "needs a layout. Did you mean layout='CHW' or layout='BHW'"),
        ((8, 16, 16), None, "Did you mean layout='BHW'"),
        ((8, 3, 16, 16), None, "Did you mean layout='BCHW'"),
        ((8, 16, 16, 3), None, "Did you mean layout='BHWC'"),
        ((2, 3, 8, 16, 16), None, "Did you mean layout='BCTHW'"),
        ((8, 3, 16, 16), "BHWC", "has 16 channels.*Did you mean layout='BCHW'"),
        ((8, 3, 16, 16), "CHW", "one letter per axis"),
        ((3, 3, 16, 16), "CCHW", "at most one C"),
        ((8, 3, 16, 16), "bchw", "capital letters"),
        ((8, 16, 16), "BHH", "one H and one W"),
        ((16,), None, "at least two axes"),
        ((0, 16), None, "has no pixels"),
        ((16, 16, 0), None, "has 0 channels"),
    ],
)
def test_a_layout_is_never_guessed(shape, layout, message, allocations):
    with pytest.raises(ValueError, match=message):
        tc.canny(np.zeros(shape, np.uint8), LOW, HIGH, layout=layout)
    assert not allocations


@pytest.mark.parametrize("batch_axes", [2, 3])
def test_many_scattered_axes_of_pixels_that_fill_one_word(rng, batch_axes):
    layout, every_other = "BTN"[:batch_axes] + "HWC", (slice(None, None, 2),) * (batch_axes + 2)
    frames = rng.integers(0, 256, (*[3] * batch_axes, 9, 11, 4), np.uint8)[every_other]
    assert_same(tc.canny(frames, LOW, HIGH, layout=layout), opencv_edges(frames, layout))
    assert_same(tc.upload(frames, layout=layout), frames)
