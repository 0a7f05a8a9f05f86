"""Gray, blur, dilation and erosion against OpenCV."""

import itertools

import cv2
import numpy as np
import pytest
from stage_checks import assert_same, frame_by_frame, noise, rearranged, views_of

import taichi_canny as tc
from taichi_canny.ops import taps
from taichi_canny.planning import transfers

# Smaller than any window, every remainder of a strip, and several bands.
SHAPES = [(1, 1), (1, 20), (20, 1), (2, 2), (3, 4), *((5, width) for width in range(7, 18)), (67, 131), (130, 64)]


def opencv_blur(image, size, sigma=0):
    across, down = np.broadcast_to(sigma, 2).tolist()
    return cv2.GaussianBlur(image, np.broadcast_to(size, 2).tolist(), sigmaX=across, sigmaY=down)


def rectangle(size):
    return np.ones(np.broadcast_to(size, 2)[::-1], np.uint8)


def specks(rng, height, width, channels, size):
    """Noise so sparse that a window's maximum still varies: on plain noise a large one is 255 everywhere."""
    image = noise(rng, height, width, channels)
    return image * (rng.random(image.shape) < 2 / min(rectangle(size).size, height * width))


FILTERS = {
    "gray": (lambda image, **more: tc.to_gray(image, "bgr", **more), lambda a: cv2.cvtColor(a, cv2.COLOR_BGR2GRAY)),
    "blur": (lambda image, **more: tc.gaussian_blur(image, 5, 1.4, **more), lambda a: opencv_blur(a, 5, 1.4)),
    "wide blur": (lambda image, **more: tc.gaussian_blur(image, 17, **more), lambda a: opencv_blur(a, 17)),
    "dilate": (lambda image, **more: tc.dilate(image, 3, **more), lambda a: cv2.dilate(a, rectangle(3))),
    "wide erode": (lambda a, **more: tc.erode(a, (18, 2), **more), lambda a: cv2.erode(a, rectangle((18, 2)))),
}
every_filter = pytest.mark.parametrize("ours, reference", FILTERS.values(), ids=FILTERS)


def test_gray_equals_opencv_for_every_colour():
    colours = np.arange(2**24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)
    colours[..., 3] = colours[..., 0] ^ colours[..., 1]
    assert_same(tc.to_gray(colours, "rgb"), cv2.cvtColor(colours, cv2.COLOR_RGBA2GRAY))


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("order, code", [("rgb", cv2.COLOR_RGB2GRAY), ("bgr", cv2.COLOR_BGR2GRAY)])
def test_gray_equals_opencv_at_any_size(rng, channels, order, code):
    for shape in SHAPES:
        image = noise(rng, *shape, channels)
        assert_same(tc.to_gray(image, order), cv2.cvtColor(image, code), shape)


@pytest.mark.parametrize(
    "size, channels",
    [(1, 1), (3, 1), (3, 2), (5, 1), (5, 3), ((3, 5), 1), ((5, 1), 3), (7, 4), (9, 1), (15, 3),
     ((17, 3), 1), ((1, 31), 2), (21, 3), (301, 4)],
)  # fmt: skip
def test_blur_equals_opencv(rng, size, channels):
    for shape, sigma in zip(SHAPES, itertools.cycle([0, 0.9, (4.5, 1.1), (2, 0), (0, 2)])):
        image = noise(rng, *shape, channels)
        assert_same(tc.gaussian_blur(image, size, sigma), opencv_blur(image, size, sigma), (shape, sigma))


@pytest.mark.parametrize("size, sigma", [(0, 0.7), (0, 3.25), ((0, 3), 9), (4095, 0), (4095, 2), (5, 1e-9), (5, 1e9)])
def test_blur_equals_opencv_at_extreme_and_derived_sizes(rng, size, sigma):
    image = noise(rng, 24, 40)
    assert_same(tc.gaussian_blur(image, size, sigma), opencv_blur(image, size, sigma))


@pytest.mark.parametrize("size", [5, 21])
def test_blur_keeps_white_white(size):
    white = np.full((9, 24), 255, np.uint8)
    assert_same(tc.gaussian_blur(white, size), white)


def test_blur_taps_are_opencvs_for_many_sizes_and_sigmas(rng):
    for _ in range(400):
        size, sigma = 2 * int(rng.integers(60)) + 1, float(rng.choice([0, rng.uniform(0.1, 3), rng.uniform(3, 40)]))
        row = noise(rng, 1, 400)
        padded = np.pad(row[0].astype(int), size // 2, "reflect")
        total = sum(weight * padded[size // 2 + at :][:400] for at, weight in taps.gaussian(size, sigma).items())
        assert_same(((total + 128) >> 8).astype(np.uint8), opencv_blur(row, (size, 1), sigma)[0], (size, sigma))


@pytest.mark.parametrize(
    "size, channels",
    [(1, 1), (2, 1), (3, 1), (3, 3), (4, 2), (7, 4), (9, 1), (14, 3),
     ((1, 2), 1), ((5, 3), 2), (16, 3), ((17, 40), 4), ((300, 1), 1), ((2, 259), 1), (4095, 1)],
)  # fmt: skip
def test_morphology_equals_opencv(rng, size, channels):
    for shape in [*SHAPES, (300, 310)] if size != 4095 else [(1, 1), (9, 30)]:
        image = specks(rng, *shape, channels, size)
        assert_same(tc.dilate(image, size), cv2.dilate(image, rectangle(size)), shape)
        assert_same(tc.erode(~image, size), cv2.erode(~image, rectangle(size)), shape)


def test_the_largest_windows_cost_few_taps():
    assert len(taps.gaussian(4095, 0)) <= 256
    assert sum(map(len, taps.box_rounds(4095, 10**6))) <= 51
    assert sum(map(len, taps.box_rounds(4095, 4))) == 7


def test_rounds_of_taps_cover_exactly_the_window():
    for size in [*range(1, 600), 4094, 4095]:
        covered = {0}
        for offsets in taps.box_rounds(size, 10**6):
            covered = {place + offset for place in covered for offset in offsets}
        assert covered == set(range(-(size // 2), size - size // 2)), size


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
def test_a_batch_in_parts_equals_its_frames(rng, monkeypatch, ours, reference):
    monkeypatch.setattr(transfers, "PART_BYTES", 2000)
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
        assert_same(ours(view), reference(view.copy()), name)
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


def test_a_small_window_is_one_pass_without_scratch(rng):
    image = tc.upload(noise(rng, 16, 32))
    with tc.profile() as receipt:
        tc.erode(tc.gaussian_blur(image, 5), 3)
    passes = [(stage.name, stage.bytes_written) for stage in receipt.stages]
    assert passes == [("gaussian_blur.window", 512), ("erode.window", 512)]
    assert receipt.scratch_bytes == 0


GRAY, RGB = np.zeros((4, 8), np.uint8), np.zeros((4, 8, 3), np.uint8)
GIANT = np.broadcast_to(np.uint8(0), (50_000, 50_000, 3))
REFUSALS = {
    "order is 'rgba', but must be 'rgb' or 'bgr'": (ValueError, lambda: tc.to_gray(RGB, "rgba")),
    "image has 1 channel .* takes 3 or 4": (ValueError, lambda: tc.to_gray(GRAY, "rgb")),
    "image has 2 channels": (ValueError, lambda: tc.to_gray(RGB[..., :2], "rgb")),
    "uint16, but to_gray takes uint8": (TypeError, lambda: tc.to_gray(RGB.astype(np.uint16), "rgb")),
    "uint16, but gaussian_blur takes uint8": (TypeError, lambda: tc.gaussian_blur(GRAY.astype(np.uint16), 3)),
    "uint16, but erode takes uint8": (TypeError, lambda: tc.erode(GRAY.astype(np.uint16), 3)),
    "side of 4, but a blur's must be odd": (ValueError, lambda: tc.gaussian_blur(GRAY, (3, 4))),
    "size and sigma are both 0": (ValueError, lambda: tc.gaussian_blur(GRAY, 0)),
    "size is -3, but .* from 0 to 4,095": (ValueError, lambda: tc.gaussian_blur(GRAY, -3, 1)),
    "size is 1000000001": (ValueError, lambda: tc.gaussian_blur(GRAY, 10**9 + 1)),
    "over the limit of 4,095": (ValueError, lambda: tc.gaussian_blur(GRAY, 0, 1e12)),
    "sigma is nan": (ValueError, lambda: tc.gaussian_blur(GRAY, 3, float("nan"))),
    "sigma is -1": (ValueError, lambda: tc.gaussian_blur(GRAY, 3, -1)),
    "sigma is 'wide'": (TypeError, lambda: tc.gaussian_blur(GRAY, 3, "wide")),
    "size is 0, but .* from 1 to 4,095": (ValueError, lambda: tc.dilate(GRAY, 0)),
    r"size is \(3, 4096\)": (ValueError, lambda: tc.erode(GRAY, (3, 4096))),
    "size is 3.0, but must be an integer": (TypeError, lambda: tc.dilate(GRAY, 3.0)),
    "size is True": (TypeError, lambda: tc.dilate(GRAY, True)),
    r"(?s)size is array.* \(width, height\)": (TypeError, lambda: tc.dilate(GRAY, np.ones((2, 2), np.uint8))),
    "needs a value_range": (ValueError, lambda: tc.dilate(GRAY.astype(np.float32), 3)),
    "needs a layout": (ValueError, lambda: tc.dilate(RGB[None], 3)),
    "out has shape": (ValueError, lambda: tc.dilate(GRAY, 3, out=RGB)),
    "too large for to_gray": (ValueError, lambda: tc.to_gray(GIANT, "rgb")),
    "too large for gaussian_blur": (ValueError, lambda: tc.gaussian_blur(GIANT, 31)),
    "too large for dilate": (ValueError, lambda: tc.dilate(GIANT, 3)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_allocates_nothing(allocations, message):
    error, call = REFUSALS[message]
    with pytest.raises(error, match=message):
        call()
    assert allocations == []
