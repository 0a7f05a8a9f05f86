"""What gray, blur and morphology share: batches, views and `out` at both depths, floats, and their passes."""

import functools

import cv2
import numpy as np
import pytest
from array_kinds import KINDS, assert_all_same, assert_same, make
from filter_checks import FILTERS, opencv_blur, rectangle
from stage_checks import deep_noise, frame_by_frame, noise, rearranged, views_of

import taichi_canny as tc
from taichi_canny.kernels.common.runs import SPAN

every_filter = pytest.mark.parametrize("ours, reference", FILTERS["uint8"].values(), ids=FILTERS["uint8"])


def at_both_depths(*left_out):
    cases = [
        pytest.param(dtype, *pair, id=f"{dtype}-{name}")
        for dtype, filters in FILTERS.items()
        for name, pair in filters.items()
        if name not in left_out
    ]
    return pytest.mark.parametrize("dtype, ours, reference", cases)


@pytest.fixture
def draw(dtype, rng, request):
    """Makes noise of a shape, in the test's dtype. uint16 runs on a small grid, as in its other tests."""
    if dtype == "uint16":
        request.getfixturevalue("small_grid")
    return functools.partial(deep_noise if dtype == "uint16" else noise, rng)


@at_both_depths()
@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_any_kind_and_layout_equal_their_frames(draw, ours, reference, kind):
    for shape in [(2, 3, 9, 12, 3), (2, 2, 9, 13, 3), (2, 5, 1, 1, 3)]:
        batch = draw(*shape)
        frames = frame_by_frame(reference, batch)
        for layout in ("BTHWC", "BCTHW", "HWBTC"):
            given, expected = make(kind, rearranged(batch, layout), layout), rearranged(frames, layout)
            if expected.shape[-1] == 1 and layout.endswith("C"):
                expected = expected[..., 0]
            assert_same(ours(given, layout=layout), expected, like=given, case=(shape, layout))


@every_filter
@pytest.mark.parametrize("channels", [3, 4])
def test_rows_on_either_side_of_each_run_length_and_of_a_strip(rng, ours, reference, channels):
    lengths = [16, 64, 128, 256, SPAN, 2 * SPAN]
    for width in sorted({length // step + more for length in lengths for step in (1, channels) for more in (-1, 0, 1)}):
        image = noise(rng, 3, width, channels)
        expected = reference(image)
        assert_same(ours(image), expected, case=width)
        planes = ours(np.ascontiguousarray(image.transpose(2, 0, 1)), layout="CHW")
        assert_same(planes.transpose(1, 2, 0).reshape(expected.shape), expected, case=width)


@pytest.mark.parametrize("width", [SPAN // 4 + 1, SPAN // 2 + 5])
def test_a_window_may_reach_across_several_strips(rng, width):
    image = noise(rng, 2, width, 4) // 8
    image[:, [0, width // 3, -1]] = rng.integers(100, 256, (2, 3, 4))
    assert_same(tc.gaussian_blur(image, (4095, 3), 900), opencv_blur(image, (4095, 3), 900))
    for size in [(4095, 1), (1000, 2), (289, 1), (290, 1)]:
        assert_same(tc.dilate(image, size), cv2.dilate(image, rectangle(size)), case=size)


@at_both_depths()
@pytest.mark.parametrize("width", [14, 16])
def test_parts_and_lists_equal_their_frames(draw, parts_of, ours, reference, width):
    batch = draw(7, 11, width, 3)
    expected = np.array([reference(frame) for frame in batch])
    parts_of(2000 * batch.itemsize)
    with tc.profile() as receipt:
        result = ours(batch, layout="BHWC")
    assert len(receipt.stages) >= 3
    assert_all_same([result, ours(batch, layout="BHWC"), np.array(ours(list(batch)))], [expected] * 3)


@every_filter
def test_an_empty_batch_gives_an_empty_result(ours, reference):
    frame = np.zeros((5, 6, 3), np.uint8)
    assert ours(frame[None][:0], layout="BHWC").shape == (0, *reference(frame).shape)


@at_both_depths()
def test_a_view_is_a_whole_image(draw, ours, reference):
    image = draw(21, 27, 3)
    views = views_of(image) | {
        "big-endian": image.astype(image.dtype.newbyteorder(">")),
        "at an odd address": np.frombuffer(b"\0" + image.tobytes(), image.dtype, offset=1).reshape(image.shape),
    }
    for name, view in views.items():
        assert_same(ours(view), reference(view.astype(image.dtype, order="C")), case=name)
    for inside in (np.s_[1:-2, 1:-2], np.s_[2:, 1:-2]):
        region = ours(tc.upload(image, metadata={"camera": 2})[inside])
        assert_same(region.numpy(), reference(image[inside].copy()), case=inside)
        assert region.metadata == {"camera": 2}


@every_filter
@pytest.mark.parametrize("dtype, low, high", [("float32", -1, 1), ("float16", 0, 1), ("float64", 0, 255)])
def test_floats_are_filtered_as_levels(rng, ours, reference, dtype, low, high):
    image, values = noise(rng, 9, 12, 3), np.linspace(low, high, 256)
    result = ours(values[image].astype(dtype), value_range=(low, high))
    assert result.dtype == dtype
    assert_same(np.rint((result.astype(float) - low) * 255 / (high - low)).astype(np.uint8), reference(image))


@at_both_depths()
@pytest.mark.parametrize("margin", [1, 2, 4])
def test_out_is_filled_and_its_surroundings_are_left_alone(draw, dtype, ours, reference, margin):
    image = draw(10, 16, 3)
    expected, filler = reference(image), np.iinfo(dtype).max // 3
    padding = [(margin, margin)] * 2 + [(0, 0)] * (expected.ndim - 2)
    canvas = tc.upload(np.pad(expected * 0, padding, constant_values=filler))
    inside = canvas[margin:-margin, margin:-margin]
    assert ours(image, out=inside) is inside
    assert_same(canvas.numpy(), np.pad(expected, padding, constant_values=filler))
    (other,) = FILTERS.keys() - {dtype}
    with pytest.raises(TypeError, match=f"out has dtype {other}, but the result has dtype {dtype}"):
        ours(image, out=expected.astype(other))


@at_both_depths("gray", "nearest")  # which change the shape
def test_out_may_be_the_image_or_overlap_it(draw, ours, reference):
    image = draw(90, 40)
    resident, on_host, shifted = tc.upload(image), image.copy(), tc.upload(image)
    assert_same(ours(resident, out=resident).numpy(), reference(image))
    assert_same(ours(on_host, out=on_host), reference(image))
    assert_same(ours(shifted[:-3], out=shifted[3:]).numpy(), reference(image[:-3]))


@every_filter
@pytest.mark.usefixtures("small_grid", "dirty_scratch")
def test_few_threads_dirty_scratch_and_a_receipt_change_nothing(rng, ours, reference):
    image = noise(rng, 75, 45, 3)
    with tc.profile():
        assert_same(ours(tc.upload(image)).numpy(), reference(image))


@every_filter
def test_a_new_image_size_compiles_nothing(rng, allocations, ours, reference):
    for shape in [(8, 8), (7, 7)]:  # rows of whole words, and not
        ours(noise(rng, *shape, 3))
    allocations.clear()
    for shape in [(2, 4), (50, 64), (33, 101)]:
        image = noise(rng, *shape, 3)
        assert_same(ours(image), reference(image))
    assert "compile" not in allocations


def test_a_small_window_is_one_pass_without_scratch_for_the_image(rng, device):
    image = tc.upload(noise(rng, 4096, 32))
    with tc.profile() as receipt:
        tc.erode(tc.gaussian_blur(image, 5), 3)
    passes = [(stage.name, stage.bytes_written) for stage in receipt.stages]
    assert passes == [("gaussian_blur.window", 2**17), ("erode.window", 2**17)]
    assert receipt.scratch_bytes <= (1024 * device.grid.workers if device.grid.contiguous else 0)  # a CPU's two rows
