"""`count_nonzero` against NumPy and OpenCV."""

import cv2
import numpy as np
import pytest
from array_kinds import KINDS, assert_same, make
from stage_checks import views_of

import taichi_canny as tc
from taichi_canny.kernels.count_nonzero import STRETCH


def speckled(rng, *shape):
    """Every byte value is there, with a share of zeros that differs from row to row."""
    return rng.integers(0, 256, shape, np.uint8) * (rng.random(shape) < rng.random((*shape[:-1], 1)))


def counted(images):
    return np.array(np.count_nonzero(images, axis=(-2, -1)), np.int32)


@pytest.mark.parametrize("shape", [(1, 1), (70, 1), (3, 31), (5, 64), (2, STRETCH + 1), (1081, 2049)])
@pytest.mark.usefixtures("dirty_scratch")
def test_counts_equal_opencv_whatever_lies_around_the_image(rng, shape):
    image = speckled(rng, *shape)
    expected = np.array(cv2.countNonZero(image), np.int32)
    assert_same(tc.count_nonzero(image), expected)
    assert_same(tc.count_nonzero(tc.upload(np.pad(image, 3, constant_values=1))[3:-3, 3:-3]), expected)


def test_an_odd_count_past_the_whole_numbers_of_float32_is_exact():
    assert tc.count_nonzero(np.ones((4099, 4101), bool)) == 4099 * 4101


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "float16", "float32", "float64"])
def test_any_dtype_is_counted_as_numpy_counts_it(rng, dtype):
    values = [0, -0.0, 1e-7, -3, np.nan] if "float" in dtype else [0, 1, -128, 256, 2**40]
    image = rng.choice(values, (130, 131)).astype(dtype)
    for view in (image, image[::-1, 1:], image[:, ::2]):
        assert_same(tc.count_nonzero(view), counted(view))


def test_a_range_counts_what_is_above_black():
    assert tc.count_nonzero(np.float32([[-1, -1, -1, 0, 1]]), value_range=(-1, 1)) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_any_kind_has_a_count_for_each_frame(rng, kind):
    frames = speckled(rng, 2, 3, 13, 19)
    batch = make(kind, np.ascontiguousarray(frames.transpose(0, 2, 1, 3)), "BHTW")
    assert_same(tc.count_nonzero(batch, layout="BHTW"), counted(frames), like=batch)


@pytest.mark.usefixtures("small_grid")
def test_a_batch_in_parts_fills_a_strided_out(rng, parts_of):
    parts_of(9000)
    frames, out = speckled(rng, 30, 11, 40), np.full((30, 2), -1, np.int32)
    tc.count_nonzero(frames, layout="BHW", out=out[:, 1])
    assert_same(out, np.stack([np.full(30, -1, np.int32), counted(frames)], 1))
    assert_same(tc.count_nonzero(frames[:0], layout="BHW"), counted(frames[:0]))


def test_views_and_lists(rng):
    views = [view[..., 0] for view in views_of(speckled(rng, 21, 27, 3)).values()]
    assert tc.count_nonzero(views) == [counted(view) for view in views]


def test_a_resident_count_is_not_waited_for(rng):
    image = tc.upload(speckled(rng, 9, 12))
    with tc.profile() as receipt:
        count = tc.count_nonzero(image)
    assert (type(count), receipt.waits, receipt.downloaded_bytes) == (tc.Image, 0, 0)


REFUSALS = {
    "image has 3 channels": (ValueError, lambda: tc.count_nonzero(np.zeros((4, 4, 3), np.uint8))),
    "out has dtype int64": (TypeError, lambda: tc.count_nonzero(np.eye(4), out=np.zeros((), np.int64))),
    "out has shape": (ValueError, lambda: tc.count_nonzero(np.eye(4), out=np.zeros(1, np.int32))),
    "too large for count_nonzero": (ValueError, lambda: tc.count_nonzero(np.broadcast_to(True, (50_000, 50_000)))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_allocates_nothing(allocations, message):
    error, call = REFUSALS[message]
    with pytest.raises(error, match=message):
        call()
    assert allocations == []
