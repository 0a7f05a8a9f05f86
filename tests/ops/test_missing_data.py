"""A NaN or a masked sample is missing: nothing that depends on it is an edge, and everything else is unchanged."""

import missing_data
import ml_dtypes
import models
import numpy as np
import pytest
from array_kinds import HIGH, LOW, as_floats, assert_same, make, scene, to_numpy
from missing_data import SLOW_ON_VULKAN, holes_of, near, scattered, with_holes
from stage_checks import views_of

import taichi_canny as tc
from taichi_canny.kernels.common.samples import ALARM

UNIT = {"value_range": (0, 1)}


def holed(rng, shape, dtype="float32", seed=0):
    """A scene with holes, and its options."""
    picture = scene(*shape, seed=seed)
    is_float = "float" in np.dtype(dtype).name
    image = as_floats(picture, dtype) if is_float else picture.astype(dtype)
    return with_holes(image, scattered(rng, shape)), UNIT if is_float else {}


def check(image, **options):
    low, high = (models.GAIN[options.get("aperture", 3)] * each for each in (LOW, HIGH))
    edges, expected = tc.canny(image, low, high, **options), missing_data.canny(image, low, high, **options)
    assert type(edges) is np.ndarray
    assert_same(edges > 0, expected, case=image.shape)
    return expected


@pytest.mark.parametrize(
    "dtype, channels, options",
    [
        ("float32", (), {}),
        ("float64", (), {}),
        ("float16", (3,), {}),
        pytest.param(ml_dtypes.bfloat16, (), {"aperture": 5}, marks=SLOW_ON_VULKAN),
        ("uint8", (), {}),
        pytest.param("uint8", (2,), {"aperture": 7, "l2": True}, marks=SLOW_ON_VULKAN),
        ("int16", (), {}),
    ],
    ids=str,
)
def test_edges_keep_clear_of_holes_and_are_otherwise_unchanged(rng, dirty_scratch, dtype, channels, options):
    for shape in [(1, 1), (1, 30), (9, 8), (16, 24), (75, 53)]:
        image, ranged = holed(rng, (*shape, *channels), dtype)
        expected = check(image, **options, **ranged)
    assert expected.any()


@SLOW_ON_VULKAN
def test_a_single_hole_is_found_wherever_it_is(small_grid):
    picture = as_floats(scene(12, 24), "float32")
    images = np.stack([with_holes(picture, np.arange(picture.size).reshape(12, 24) == k) for k in range(picture.size)])
    expected = np.stack([missing_data.canny(image, LOW, HIGH, **UNIT) for image in images])
    assert_same(tc.canny(images, LOW, HIGH, layout="BHW", **UNIT) > 0, expected)
    for k in (0, 23, 140, 287):
        check(images[k], **UNIT)


@pytest.mark.parametrize("sigma", [None, 0.1, 1.5, 6])
@pytest.mark.parametrize("aperture", [3, *[pytest.param(each, marks=SLOW_ON_VULKAN) for each in (5, 7)]])
def test_a_flat_image_with_holes_has_no_edges(rng, aperture, sigma):
    holes = rng.random((40, 50)) < 0.01
    holes[10:30, 5:20] = True
    assert not tc.canny(
        with_holes(np.full(holes.shape, 51_234, np.uint16), holes), 0, 0, aperture=aperture, sigma=sigma
    ).any()


@pytest.mark.parametrize("sigma", [None, 2])
def test_neither_flat_floats_nor_an_image_that_is_all_missing_have_edges(rng, sigma):
    for holes in (scattered(rng, (30, 40)), np.ones((30, 40), bool)):
        for image in (
            with_holes(np.full(holes.shape, 0.7, np.float32), holes),
            np.ma.array(np.float32(0.7 - holes), mask=holes),
        ):
            assert not tc.canny(image, 0, 0, sigma=sigma, **UNIT).any()
            assert len(tc.edge_points(image, 0, 0, sigma=sigma, **UNIT).xy) == 0


def test_a_hole_in_a_slope_grows_no_outline():
    """A pixel beside a gradient of 0 would pass for a ridge."""
    slope, holes = np.tile(np.arange(0, 200, 5, dtype=np.uint8), (20, 1)), np.zeros((20, 40), bool)
    holes[8:12, 18:22] = True
    assert not tc.canny(with_holes(slope, holes), 10, 20)[:, 2:].any()


def test_a_hole_carries_no_weak_path():
    step = np.zeros((40, 12), np.uint8)
    step[:, 6:] = np.linspace(200, 44, 40, dtype=np.uint8)[:, None]
    holes = np.zeros(step.shape, bool)
    holes[25, 6] = True
    assert tc.canny(step, 100, 600).any(axis=1).all()
    assert tc.canny(with_holes(step, holes), 100, 600).any(axis=1).tolist() == [True] * 23 + [False] * 17


@pytest.mark.parametrize(
    "dtype, channels, aperture", [("float32", (), 3), pytest.param("uint8", (3,), 5, marks=SLOW_ON_VULKAN)]
)
def test_the_stages_agree_and_pixels_clear_of_holes_keep_their_gradients(rng, dirty_scratch, dtype, channels, aperture):
    image, ranged = holed(rng, (45, 51, *channels), dtype)
    pair, options = (models.GAIN[aperture] * LOW, models.GAIN[aperture] * HIGH), {"aperture": aperture, **ranged}
    blind = near(holes_of(image), aperture // 2)
    slopes = [each * ~blind for each in models.gradients(missing_data.levels(image, **ranged), aperture)]
    labels = missing_data.labels(image, *pair, **options)
    stages = tc.canny_stages(image, *pair, **options)
    found = *tc.gradients(image, **options), *stages[:3], stages.edges > 0
    for result, expected in zip(found, (*slopes, *slopes, labels, models.hysteresis(labels) > 0), strict=True):
        assert_same(result, expected)


@SLOW_ON_VULKAN
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_views_masks_and_batches_in_several_parts(rng, parts_of, dtype):
    image, ranged = holed(rng, (30, 37, 3), dtype)
    for view in views_of(image).values():
        check(view, **ranged)
    check(image, mask=rng.random((30, 37)) < 0.8, **ranged)
    parts_of(15_000)
    frames = [holed(rng, (30, 37, 3), dtype, seed)[0] for seed in range(7)]
    frames[2] = frames[2].copy()
    frames[2][...] = 0  # without holes
    batch = np.ma.stack(frames).transpose(0, 3, 1, 2)
    expected = np.stack([missing_data.canny(frame, LOW, HIGH, **ranged) for frame in frames])
    assert_same(tc.canny(batch, LOW, HIGH, layout="BCHW", **ranged)[:, 0] > 0, expected)
    points = tc.edge_points(batch, LOW, HIGH, layout="BCHW", **ranged)
    assert_same(points.image_index, expected.nonzero()[0].astype(np.int32))


@pytest.mark.parametrize("kind", ["image", "torch", "jax", "torch-gpu", "cupy"])
def test_nans_are_found_in_every_kind_of_array_and_in_lists(rng, kind):
    images = [holed(rng, shape)[0] for shape in ((20, 32), (33, 17))] + [as_floats(scene(9, 9), "float32")]
    arrays = [make(kind, image) for image in images]
    for image, array, listed in zip(images, arrays, tc.canny(arrays, LOW, HIGH, **UNIT), strict=True):
        for edges in (listed, tc.canny(array, LOW, HIGH, **UNIT)):
            assert_same(to_numpy(edges) > 0, missing_data.canny(image, LOW, HIGH, **UNIT))


def test_a_list_may_mix_masked_and_plain_arrays(rng):
    images = [scene(9, 12), holed(rng, (20, 32), "uint8")[0], scene(14, 9)]
    for image, edges in zip(images, tc.canny(images, LOW, HIGH), strict=True):
        assert_same(edges > 0, missing_data.canny(image, LOW, HIGH))


def test_floats_may_have_both_a_mask_and_nans_and_int32_a_mask(rng):
    image, _ = holed(rng, (30, 40))
    check(np.ma.array(image, mask=rng.random(image.shape) < 0.01), **UNIT)
    check(holed(rng, (30, 40), "int32")[0], value_range=(0, 255))


def test_points_are_the_edge_pixels_and_ignore_what_lies_under_the_mask(rng):
    image, _ = holed(rng, (60, 70), "uint8")
    points, pixels = tc.edge_points(image, LOW, HIGH), np.argwhere(missing_data.canny(image, LOW, HIGH))
    assert np.abs(points.xy - pixels[:, ::-1]).max() <= 0.5
    for other in (
        np.ma.array(image.filled(99), mask=image.mask),
        as_floats(image.data, "float32") + np.where(image.mask, np.nan, 0),
    ):
        assert_same(tc.edge_points(other, LOW, HIGH, **(UNIT if other.dtype.kind == "f" else {})).xy, points.xy)


def test_nans_cost_no_wait_and_no_pass(rng):
    def passes(pixels):
        image = tc.upload(pixels, **UNIT)
        tc.canny(image, LOW, HIGH)  # a first call may wait, and so may one behind a long queue
        tc.synchronize()
        with tc.profile() as receipt:
            tc.canny(image, LOW, HIGH)
        assert (receipt.downloaded_bytes, receipt.waits) == (0, 0)
        return [stage.name.removeprefix("canny.") for stage in receipt.stages]

    with_nans = holed(rng, (20, 21))[0]
    assert (
        passes(with_nans) == passes(np.nan_to_num(with_nans)) == ["quantise", "classify", "union", "output", "lookup"]
    )


@pytest.mark.backend("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda image: tc.canny(image, LOW, HIGH, **UNIT),
        lambda image: tc.canny([image, image], LOW, HIGH, **UNIT),
        lambda image: tc.gradients(image, **UNIT),
        lambda image: tc.auto_thresholds(image, "median", **UNIT),
    ],
    ids=["canny", "list", "gradients", "auto_thresholds"],
)
def test_no_alarm_is_left_in_the_pool_to_slow_the_next_image(rng, device, monkeypatch, call):
    import ctypes

    taken, take = [], device.pool.take
    monkeypatch.setattr(device.pool, "take", lambda nbytes: taken.append(take(nbytes)) or taken[-1])
    call(holed(rng, (20, 21))[0])
    words = [tuple((ctypes.c_uint32 * 2).from_address(buffer.handle)) for buffer in taken]
    assert (0, ALARM) in words


REFUSED = {
    "gaussian_blur": lambda image: tc.gaussian_blur(image, 3),
    "resize of a list": lambda image: tc.resize([image.data, image], (4, 4)),
    "dilate": lambda image: tc.dilate(image, 3),
    "to_gray": lambda image: tc.to_gray(np.ma.dstack([image] * 3), "rgb"),
    "pack_chw": tc.pack_chw,
    "upload": tc.upload,
    "hysteresis": tc.hysteresis,
    "distance_transform": tc.distance_transform,
    "mask": lambda image: tc.canny(image.data, LOW, HIGH, mask=image),
    "out": lambda image: tc.canny(image.data, LOW, HIGH, out=image),
    "thresholds": lambda image: tc.canny(image.data[..., None], image[:, 0], HIGH, layout="BHW"),
}


@pytest.mark.parametrize("call", REFUSED.values(), ids=REFUSED.keys())
def test_a_mask_is_never_ignored(call, allocations):
    with pytest.raises(ValueError, match=r"has masked samples.*Pass its \.(filled|data)"):
        call(np.ma.array(scene(8, 8), mask=np.eye(8)))
    assert not allocations


def test_a_masked_array_with_nothing_masked_is_a_plain_one():
    picture = scene(8, 9)
    for image in (np.ma.array(picture), np.ma.array(picture, mask=False)):
        assert_same(tc.dilate(image, 3), tc.dilate(picture, 3), like=picture)
        assert_same(tc.canny(image, LOW, HIGH), tc.canny(picture, LOW, HIGH), like=picture)
