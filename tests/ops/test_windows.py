"""What gray, blur and morphology share: batches, views, floats, `out` and their passes."""

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from filter_checks import opencv_blur, rectangle
from stage_checks import frame_by_frame, noise, rearranged, views_of

import taichi_canny as tc
from taichi_canny.kernels.common.runs import SPAN

WEDGE = np.tri(15, dtype=np.uint8)  # large enough to take two rounds
FILTERS = {
    "gray": (lambda image, **more: tc.to_gray(image, "bgr", **more), lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2GRAY)),
    "blur": (lambda image, **more: tc.gaussian_blur(image, 5, 1.4, **more), lambda a: opencv_blur(a, 5, 1.4)),
    "wide blur": (lambda image, **more: tc.gaussian_blur(image, 17, **more), lambda a: opencv_blur(a, 17)),
    "dilate": (lambda image, **more: tc.dilate(image, 3, **more), lambda a: cv2.dilate(a, rectangle(3))),
    "wide erode": (lambda a, **more: tc.erode(a, (18, 2), **more), lambda a: cv2.erode(a, rectangle((18, 2)))),
    "closing": (lambda a, **more: tc.closing(a, WEDGE, **more), lambda a: cv2.morphologyEx(a, cv2.MORPH_CLOSE, WEDGE)),
}
every_filter = pytest.mark.parametrize("ours, reference", FILTERS.values(), ids=FILTERS)


@every_filter
@pytest.mark.parametrize("layout", ["BTHWC", "BCTHW", "HWBTC"])
@pytest.mark.parametrize("shape", [(2, 3, 9, 12, 3), (2, 5, 1, 1, 3)])
def test_batches_equal_their_frames(rng, ours, reference, layout, shape):
    batch = rng.integers(0, 256, shape, dtype=np.uint8)
    expected = rearranged(frame_by_frame(reference, batch), layout)
    if expected.shape[-1] == 1 and layout.endswith("C"):
        expected = expected[..., 0]
    assert_same(ours(rearranged(batch, layout), layout=layout), expected)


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


@every_filter
def test_a_batch_in_parts_equals_its_frames(rng, parts_of, ours, reference):
    parts_of(2000)
    batch = rng.integers(0, 256, (7, 11, 16, 3), dtype=np.uint8)
    with tc.profile() as receipt:
        result = ours(batch, layout="BHWC")
    assert_same(result, np.array([reference(frame) for frame in batch]))
    assert len(receipt.stages) >= 3


@every_filter
def test_an_empty_batch_gives_an_empty_result(ours, reference):
    frame = np.zeros((5, 6, 3), np.uint8)
    assert ours(frame[None][:0], layout="BHWC").shape == (0, *reference(frame).shape)


@every_filter
def test_a_view_is_a_whole_image(rng, ours, reference):
    image = noise(rng, 21, 27, 3)
    for name, view in views_of(image).items():
        assert_same(ours(view), reference(view.copy()), case=name)
    region = ours(tc.upload(image, metadata={"camera": 2})[1:-2, 1:-2])
    assert_same(region.numpy(), reference(image[1:-2, 1:-2].copy()))
    assert region.metadata == {"camera": 2}


@every_filter
@pytest.mark.parametrize("dtype, low, high", [("float32", -1, 1), ("float16", 0, 1), ("float64", 0, 255)])
def test_floats_are_filtered_as_levels(rng, ours, reference, dtype, low, high):
    image, values = noise(rng, 9, 12, 3), np.linspace(low, high, 256)
    result = ours(values[image].astype(dtype), value_range=(low, high))
    assert result.dtype == dtype
    assert_same(np.rint((result.astype(float) - low) * 255 / (high - low)).astype(np.uint8), reference(image))


@every_filter
@pytest.mark.parametrize("margin", [1, 4])
def test_out_is_filled_and_its_surroundings_are_left_alone(rng, ours, reference, margin):
    image = noise(rng, 10, 16, 3)
    expected = reference(image)
    padding = [(margin, margin)] * 2 + [(0, 0)] * (expected.ndim - 2)
    canvas = tc.upload(np.pad(expected * 0, padding, constant_values=77))
    inside = canvas[margin:-margin, margin:-margin]
    assert ours(image, out=inside) is inside
    assert_same(canvas.numpy(), np.pad(expected, padding, constant_values=77))


@pytest.mark.parametrize("name", [name for name in FILTERS if name != "gray"])
def test_out_may_be_the_image_or_overlap_it(rng, name):
    (ours, reference), image = FILTERS[name], noise(rng, 90, 40)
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
