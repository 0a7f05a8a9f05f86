"""Lists of images of different sizes, in every stage."""

import cv2
import ml_dtypes
import numpy as np
import pytest
from array_kinds import (
    HIGH,
    KINDS,
    LOW,
    WRITABLE_KINDS,
    OnlyDLPack,
    as_floats,
    assert_all_same,
    assert_same,
    make,
    opencv_edges,
    scene,
    scene_in,
    to_numpy,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stage_checks import plan_afresh, views_of
from systems import is_software
from traced_calls import as_tuple

import taichi_canny as tc
from taichi_canny.bench import x86_opencv
from taichi_canny.interop.kind import Alike
from taichi_canny.interop.kinds import find_kind
from taichi_canny.planning import image_list

SIDES = [(21, 35), (1, 1), (40, 8), (3, 131), (70, 1), (16, 16), (33, 34), (1, 50)]


def scenes(layout="HWC", sides=SIDES, **sizes):
    """In one allocation, since on the CPU images that lie far apart take further launches."""
    images = [scene_in(layout, seed, H=height, W=width, **sizes) for seed, (height, width) in enumerate(sides)]
    pieces = np.split(np.concatenate(images, axis=None), np.cumsum([image.size for image in images[:-1]], dtype=int))
    return [piece.reshape(image.shape) for piece, image in zip(pieces, images, strict=True)]


def assert_each_same(results, expected, likes=None):
    assert type(results) is list
    assert_all_same(results, expected, likes)


def launches(call):
    with tc.profile() as receipt:
        call()
    return len(receipt.stages)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW"])
def test_canny_gives_each_image_its_edges_in_its_own_kind(kind, layout, dirty_scratch):
    images = scenes(layout)
    given = [make(kind, image, layout) for image in images]
    assert_each_same(tc.canny(given, LOW, HIGH, layout=layout), [opencv_edges(i, layout) for i in images], given)


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=12))
def test_canny_of_any_sizes(sides):
    images = scenes(sides=sides)
    assert_each_same(tc.canny(tuple(images), LOW, HIGH), list(map(opencv_edges, images)))


def test_few_threads_take_many_images(small_grid):
    images = scenes()
    floats = [as_floats(image, np.float32) for image in images]
    expected = [as_floats(opencv_edges(image, channels=2), np.float32) for image in images]
    assert_each_same(tc.canny(floats, LOW, HIGH, value_range=(0, 1), channels=2), expected)


def test_no_weak_path_crosses_from_one_image_to_the_next():
    weak, strong = np.zeros((8, 8), np.uint8), np.zeros((8, 8), np.uint8)
    weak[:, 4:], strong[:, 4:] = 50, 200
    first, second, third = tc.canny([weak, strong, weak], LOW, HIGH)
    assert second.any() and not first.any() and not third.any()


@pytest.mark.parametrize(("aperture", "l2"), [(3, True), (5, False), (7, True)])
def test_options_reach_every_image(aperture, l2):
    images, scale = scenes("HW"), {3: 1, 5: 10, 7: 150}[aperture]
    options = {"low": LOW * scale, "high": HIGH * scale, "apertureSize": aperture, "L2gradient": l2}
    results = tc.canny(images, LOW * scale, HIGH * scale, aperture=aperture, l2=l2)
    assert_each_same(results, [opencv_edges(image, **options) for image in images])


@pytest.mark.parametrize("kind", ["numpy", "torch-gpu"])
@pytest.mark.parametrize(
    ("dtype", "layout", "channels"),
    [(np.float16, "CHW", 3), (ml_dtypes.bfloat16, "HWC", None), (np.float32, "HW", 3), (np.float64, "HW", None)],
)
def test_floats_keep_their_dtype_and_range(kind, dtype, layout, channels):
    if (kind, dtype) == ("torch-gpu", np.float64):
        pytest.skip("float64 is for the host")
    images = scenes(layout)
    given = [make(kind, as_floats(image, dtype, (-1, 1))) for image in images]
    expected = [as_floats(opencv_edges(image, layout, channels=channels), dtype, (-1, 1)) for image in images]
    assert_each_same(tc.canny(given, LOW, HIGH, layout=layout, value_range=(-1, 1), channels=channels), expected)


@pytest.mark.parametrize(("layout", "sizes"), [("HWC", {}), ("BCHW", {"B": 1}), ("BHWC", {}), ("WHC", {}), ("HCW", {})])
def test_layouts_and_copies_of_the_channel(layout, sizes):
    images = scenes(layout, **sizes)
    expected = [opencv_edges(image, layout, channels=3) for image in images]
    assert_each_same(tc.canny(images, LOW, HIGH, layout=layout, channels=3), expected)


def test_views_with_any_strides():
    views = list(views_of(scene(40, 50, 3)).values())
    assert_each_same(tc.canny(views, LOW, HIGH), list(map(opencv_edges, views)))
    assert_each_same(tc.canny(views[:2], LOW, HIGH), list(map(opencv_edges, views[:2])))  # their rows are packed


def test_regions_of_one_resident_image_keep_its_metadata_and_can_be_used_again():
    picture = scene(60, 70, 3)
    regions = [np.s_[1:30, 3:50], np.s_[::-1, :], np.s_[20:21, 5:9], np.s_[9:, 11:]]
    frame = tc.upload(picture, metadata={"camera": 2})
    edges = tc.canny([frame[region] for region in regions], LOW, HIGH)
    expected = [opencv_edges(picture[region]) for region in regions]
    assert_each_same(edges, expected)
    assert all((each.metadata, each.layout) == ({"camera": 2}, "HW") for each in edges)
    assert edges[0].metadata is not edges[1].metadata
    assert_each_same(tc.dilate(edges, 3), [cv2.dilate(each, None) for each in expected])


def test_a_list_may_mix_kinds_channels_and_depths():
    gray, rgb = scene(20, 30), scene(17, 19, 3)
    deep, picture = gray.astype(np.uint16) * 3, Image.fromarray(gray.astype(np.uint16) * 257)
    mixed = [gray, make("torch", rgb), Image.fromarray(rgb), rgb, OnlyDLPack(gray), deep, picture] * 2
    for low in (LOW, [LOW] * len(mixed)):
        results = tc.canny(mixed, low, HIGH)
        alone = [tc.canny(image, LOW, HIGH) for image in mixed]
        assert_each_same(results, list(map(to_numpy, alone)), alone)
    assert_same(results[0], opencv_edges(gray))


@pytest.mark.parametrize("channels", [None, 3])
def test_tensors_with_gaps_give_results_whose_storage_holds_nothing_else(channels, dirty_scratch):
    import torch

    images = [scene(20, 90)[:, :11], *scenes("HW")]
    for _ in range(2):
        noise = [torch.full((256 * size,), 7, dtype=torch.uint8) for size in range(1, 80)]
        del noise
        results = tc.canny(list(map(torch.from_numpy, images)), LOW, HIGH, channels=channels)
        assert_each_same(results, [opencv_edges(image, channels=channels) for image in images])
        whole = torch.empty(0, dtype=torch.uint8).set_(results[0].untyped_storage())
        assert whole.sum() == sum(each.sum() for each in results)


def test_cutting_a_list_of_separate_buffers_takes_linear_time(device, monkeypatch):
    looked_at, windows = [], image_list.ImageList.windows
    monkeypatch.setattr(
        image_list.ImageList, "windows", lambda *given: looked_at.append(len(given[0])) or windows(*given)
    )
    count, pixel = 2000, tc.upload(GRAY)
    first = find_kind(pixel).open(pixel, device)
    alike = Alike.of([first._replace(base=object()) for _ in range(count)])
    monkeypatch.setattr(device, "has_addresses", False)
    parts = list(image_list.ImageList(alike, "HW", np.arange(count)).parts(device, np.ones(count, int)))
    assert np.concatenate([part.positions for part in parts]).tolist() == list(range(count))
    assert max(map(len, parts)) <= image_list.MAX_WINDOWS and sum(looked_at) < 8 * count


def test_tensors_that_only_look_alike():
    import torch

    gray = scene(20, 30)
    tensor, negated = torch.from_numpy(np.float32(gray)), torch._neg_view(torch.from_numpy(-np.float32(gray)))
    for other in (negated, tensor.half(), tensor[..., None], torch.nn.Parameter(tensor)):
        results = tc.canny([tensor, other], LOW, HIGH, value_range=(0, 255))
        assert_each_same([each.byte() for each in results], [opencv_edges(gray)] * 2)
        assert results[1].dtype == other.dtype
    for other in (tensor.to_sparse(), tensor.to("meta"), tensor.to_mkldnn()):
        with pytest.raises(TypeError, match=r"At index 1 .*not a dense tensor with data"):
            tc.canny([tensor, other], LOW, HIGH, value_range=(0, 255))


@pytest.mark.parametrize("kind", ["list", "range", "scalars", *KINDS])
def test_each_image_may_have_its_own_thresholds(kind):
    images = [*scenes(), *scenes("HW")]
    images[2:4] = images[9:7:-1]  # so that the two sorts take turns
    lows = range(20, 20 + 15 * len(images), 15)
    if kind == "image":
        pixels = np.uint8(lows).reshape(-1, 1, 1)
        lows = tc.auto_thresholds(pixels, "median", layout="BHW")[0]
        given = tc.auto_thresholds(tc.upload(pixels, layout="BHW"), "median")[0]
    else:
        forms = {"list": list(lows), "range": lows, "scalars": [make("torch", np.array(each)) for each in lows]}
        given = forms[kind] if kind in forms else make(kind, np.float32(lows))
    expected = [opencv_edges(image, low=each) for image, each in zip(images, lows, strict=True)]
    assert_each_same(tc.canny(images, given, HIGH), expected)
    stages = tc.canny_stages(images[:1] * len(images), given, HIGH)
    assert_same(stages[-1].edges, opencv_edges(images[0], low=lows[-1]))


@pytest.mark.parametrize("kind", ["numpy", "image", "torch-gpu"])
def test_automatic_thresholds_go_from_one_list_to_the_next(kind):
    images = scenes("HW")
    given = [make(kind, image) for image in images]
    lows, highs = zip(*tc.auto_thresholds(given, "otsu"), strict=True)
    pairs = zip(images, map(to_numpy, lows), map(to_numpy, highs), strict=True)
    assert_each_same(tc.canny(given, lows, highs), [opencv_edges(image, None, low, high) for image, low, high in pairs])


def test_masks_are_one_for_each_or_one_for_all():
    images = [scene(20, 30, seed=seed) for seed in range(3)]
    mask = scene(20, 30, seed=9) > 20
    alone = [tc.canny(image, LOW, HIGH, mask=mask) for image in images]
    assert_each_same(tc.canny(images, LOW, HIGH, mask=mask), alone)
    assert_each_same(
        tc.canny(images, LOW, HIGH, mask=[mask, None, mask]), [alone[0], opencv_edges(images[1]), alone[2]]
    )


@pytest.mark.parametrize("kind", ["numpy", "torch", "torch-gpu", "cupy"])
def test_canny_launches_a_few_times_however_long_the_list(kind, device):
    whole = make(kind, scene(200, 200, 3))  # so that the images lie close together in memory
    images = [whole[: 20 + number, number:] for number in range(64)]
    assert launches(lambda: tc.canny(images, LOW, HIGH)) == 3 + (not device.grid.integer_atomics)


@pytest.mark.backend("cuda", "vulkan")
def test_a_host_list_of_many_megabytes():
    images = [scene(900 + 7 * number, 1100 - number, 3, seed=number) for number in range(7)] + scenes()
    if is_software(tc.device()):
        images = images[6:]
    assert_each_same(tc.canny(images, LOW, HIGH), list(map(opencv_edges, images)))


def test_a_long_list_goes_in_parts_and_a_large_image_alone(parts_of):
    parts_of(12_000)
    images = scenes(sides=[*SIDES, (90, 90), *SIDES])
    assert 9 <= launches(lambda: tc.canny(images, LOW, HIGH)) < 3 * len(images) // 2
    assert_each_same(
        tc.canny(images, range(100, 117), HIGH), [opencv_edges(i, low=100 + k) for k, i in enumerate(images)]
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_too_far_apart_for_one_launch(dtype, device, monkeypatch):
    """Where buffers have addresses, the limit on one is also how far a launch reaches."""
    images = scenes(sides=SIDES * 5)
    limits = None if dtype == np.uint8 else (0, 255)
    uploaded = [tc.upload(np.pad(image, ((0, 0), (0, 300), (0, 0))).astype(dtype)) for image in images]
    monkeypatch.setattr(device, "max_buffer", 400_000)
    plan_afresh(device, monkeypatch)
    given = [each[:, :-300] for each in uploaded]
    assert len(given) > image_list.MAX_WINDOWS
    assert launches(lambda: tc.canny(given, LOW, HIGH, value_range=limits)) > 5
    expected = [opencv_edges(image, low=100 + k).astype(dtype) for k, image in enumerate(images)]
    assert_each_same(tc.canny(given, range(100, 140), HIGH, value_range=limits), expected)


STAGES = {
    "gradients": tc.gradients,
    "canny_stages": lambda x: tc.canny_stages(x, LOW, HIGH),
    "hysteresis": lambda x: tc.hysteresis(tc.to_gray(x, "rgb")),
    "auto_thresholds": lambda x: tc.auto_thresholds(x, "quantile"),
    "edge_points": lambda x: tc.edge_points(x, LOW, HIGH),
    "gaussian_blur": lambda x: tc.gaussian_blur(image=x, size=(3, 5)),
    "dilate": lambda x: tc.dilate(x, 3),
    "erode": lambda x: tc.erode(x, 3),
    "pack_chw": lambda x: tc.pack_chw(x, mean=[1, 2, 3]),
    "upload": tc.upload,
    "opencv.Canny": lambda x: tc.opencv.Canny(x, LOW, HIGH),
}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_every_stage_gives_a_list_of_what_it_gives_for_each(stage):
    images = scenes(sides=SIDES[:3])  # as many as the channels, which `mean` must not be taken for
    assert stage([]) == []
    for results, image in zip(stage(images), images, strict=True):
        alone = stage(image)
        assert type(results) is type(alone)
        assert_each_same(list(as_tuple(results)), list(map(to_numpy, as_tuple(alone))))


def test_suppress_takes_two_lists_and_upload_a_list_of_metadata():
    images = scenes()
    dx, dy = zip(*tc.gradients(images), strict=True)
    assert_each_same(tc.hysteresis(tc.suppress(dx, dy, LOW, HIGH)), list(map(opencv_edges, images)))
    assert [each.metadata for each in tc.upload(images[:2], metadata=[{"a": 1}, None])] == [{"a": 1}, {}]


@pytest.mark.parametrize("kind", WRITABLE_KINDS)
def test_an_out_may_be_another_of_the_images(kind):
    images = [scene(20, 30, seed=seed) for seed in range(3)]
    given = [make(kind, image) for image in images]
    outs = [given[1], given[2], None]
    results = tc.canny(given, LOW, HIGH, out=outs)
    assert results[0] is outs[0] and results[1] is outs[1]
    assert_each_same(results, list(map(opencv_edges, images)))
    assert_same(given[0], images[0])


def test_outs_of_several_results_and_of_pictures():
    gray = scene(20, 30)
    outs = [(np.zeros((20, 30), np.int32), np.zeros((20, 30), np.int16)) for _ in range(2)]
    for (dx, dy), out in zip(tc.gradients([gray, gray], out=outs), outs, strict=True):
        assert dx is out[0] and dy is out[1]
        assert_same(dx, cv2.Sobel(gray, cv2.CV_16S, 1, 0, borderType=cv2.BORDER_REPLICATE).astype(np.int32))
    for channels in (1, 4):
        outs = [np.zeros((20, 30, channels), np.uint8) for _ in range(2)]
        tc.canny([Image.fromarray(gray)] * 2, LOW, HIGH, channels=channels, out=outs)
        assert_each_same(outs, [opencv_edges(gray, channels=channels)] * 2)


def test_a_refused_out_leaves_the_others_as_they_were():
    images = [scene(20, 30, seed=seed) for seed in range(2)]
    with pytest.raises(ValueError, match=r"At index 1 of the list: out has shape \(3, 3\)"):
        tc.dilate(images, 3, out=[images[0], np.zeros((3, 3), np.uint8)])
    assert_same(images[0], scene(20, 30))


GRAY = scene(8, 9)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tc.canny([[0, 255], [0, 255]], 1, 2), TypeError, "At index 0 .*image cannot be used: it is a list"),
        (lambda: tc.canny([GRAY, GRAY, "a.png"], 1, 2), TypeError, "At index 2 .*it is a str"),
        (lambda: tc.canny([GRAY, GRAY[:0]], 1, 2), ValueError, "At index 1 .*is empty"),
        (lambda: tc.canny([GRAY, GRAY[0]], 1, 2), ValueError, "At index 1 .*two axes"),
        (lambda: tc.canny([scene(4, 4, 3), scene(3, 8, 9)], 1, 2), ValueError, "At index 1 .*layout='CHW'"),
        (lambda: tc.canny([GRAY, *[GRAY / 255] * 2], 1, 2), ValueError, "At index 1 .*needs a value_range"),
        (lambda: tc.canny([GRAY, *[np.uint32(GRAY)] * 2], 1, 2), TypeError, "At index 1 .*dtype uint32"),
        (lambda: tc.canny([GRAY] * 2, [1, 2, 3], 2), ValueError, "low has length 3, but the list has 2 images"),
        (lambda: tc.canny([GRAY] * 2, [1, np.nan], 2), ValueError, "low is NaN"),
        (lambda: tc.canny([GRAY] * 2, 1, 2, aperture=4), ValueError, "aperture is 4"),
        (lambda: tc.canny([GRAY] * 2, 1, 2, channels="3"), ValueError, "channels is '3'"),
        (lambda: tc.canny([GRAY] * 2, 1, 2, out=GRAY), TypeError, "out is a ndarray, but must be a list"),
        (lambda: tc.suppress([GRAY] * 2, GRAY, 1, 2), TypeError, "dy is a ndarray, but must be a list"),
        (lambda: tc.dilate([GRAY, None], 3), TypeError, "At index 1 .*NoneType"),
        (lambda: tc.resize([], (4, 4)), ValueError, "empty list"),
        (lambda: tc.resize([GRAY, scene(4, 4, 3)], (4, 4)), ValueError, r"index 1 is NumPy uint8 of shape \(4, 4, 3\)"),
        (lambda: tc.resize([scene(2, 4, 4), scene(3, 4, 4)], (4, 4), layout="THW"), ValueError, "only in height"),
        (lambda: tc.resize([GRAY] * 2, (4, 4), out=GRAY.copy()), ValueError, r"the result has shape \(2, 4, 4\)"),
    ],
)
def test_an_error_names_the_image_and_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW"])
def test_resize_makes_one_batch(kind, layout):
    images = scenes("HW" if layout == "HW" else "HWC")
    expected = np.stack([x86_opencv.resize(image, (13, 10), interpolation=cv2.INTER_AREA) for image in images])
    if layout == "CHW":
        images, expected = [image.transpose(2, 0, 1).copy() for image in images], expected.transpose(0, 3, 1, 2)
    given = [make(kind, image, layout) for image in images]
    batch = tc.resize(given, (13, 10), "area", layout=layout)
    assert_same(batch, expected, given[0])
    assert getattr(batch, "layout", None) == "B" + layout or kind != "image"


def test_resize_of_pictures_floats_and_clips_and_into_an_out():
    images = scenes("HW")
    expected = np.stack([x86_opencv.resize(image, (3, 10)) for image in images])
    assert_same(tc.resize(list(map(Image.fromarray, images)), (3, 10)), expected, expected)
    for dtype in (np.float16, np.float64):
        floats = [as_floats(image, dtype) for image in images]
        assert_same(tc.resize(floats, (3, 10), value_range=(0, 1)), as_floats(expected, dtype))
    foreign = [OnlyDLPack(as_floats(image, np.float64)) for image in images]
    assert_same(tc.resize(foreign, (3, 10), value_range=(0, 1)), as_floats(expected, np.float32))
    clips = [np.stack([image, image]) for image in images]
    assert_same(tc.resize(clips, (3, 10), layout="THW"), np.stack([expected, expected], axis=1))
    out = np.zeros_like(expected)
    assert tc.resize(images, (3, 10), out=out) is out
    assert_same(out, expected)
    turned = tc.resize([out[1], out[0]], (3, 10), out=out[:2])
    assert_same(turned, expected[1::-1])


def test_taichi_arrays_in_a_list():
    tc.init()
    import taichi as ti

    images = scenes("HW", SIDES[:3:2])
    for create in (ti.ndarray, ti.field):
        given = [create(ti.i32, image.shape) for image in images]
        for array, image in zip(given, images, strict=True):
            array.from_numpy(image.astype(np.int32))
        expected = [opencv_edges(image).astype(np.int32) for image in images]
        assert_each_same(tc.canny(given, LOW, HIGH, value_range=(0, 255)), expected)
        batch = tc.resize(given, (5, 4), value_range=(0, 255))
        assert_same(batch, np.int32([x86_opencv.resize(image, (5, 4)) for image in images]))
