"""`resize` of a list: OpenCV's bytes for each image, in a few launches for all."""

import numpy as np
import pytest
from array_kinds import as_floats, assert_same, make
from filter_checks import INTERPOLATIONS, opencv_resize
from programs import run_program
from stage_checks import noise, plan_afresh, views_of
from systems import needs_gcc

import taichi_canny as tc

every_method = pytest.mark.parametrize("method", INTERPOLATIONS)

SIZE = (36, 10)
# (height, width): the same, halved, other whole ratios, fractions, up on one axis or both, and single pixels.
SIDES = [
    (10, 36),
    (20, 72),
    (30, 144),
    (20, 36),
    (25, 91),
    (11, 37),
    (7, 90),
    (50, 9),
    (3, 5),
    (1, 1),
    (1, 70),
    (33, 1),
]


def opencv_batch(images, size, method):
    return np.stack([opencv_resize(image, size, method) for image in images])


def passes(images, *arguments, **options):
    with tc.profile() as receipt:
        tc.resize(images, *arguments, **options)
    return [stage.name.removeprefix("resize.") for stage in receipt.stages]


@every_method
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.usefixtures("dirty_scratch")
def test_each_image_follows_its_own_rule(rng, method, channels):
    images = [noise(rng, *sides, channels) for sides in SIDES]
    for size in (SIZE, (35, 11), (1, 1)):
        assert_same(tc.resize(images, size, method), opencv_batch(images, size, method), case=size)


@every_method
def test_random_sizes(rng, method):
    for _ in range(10):
        images = [noise(rng, *sides, 3) for sides in rng.integers(1, 200, (40, 2))]
        size = tuple(rng.integers(1, 120, 2).tolist())
        assert_same(tc.resize(images, size, method), opencv_batch(images, size, method), case=size)


@pytest.mark.parametrize("kind", ["numpy", "torch-gpu"])
def test_photos(rng, kind):
    images = [noise(rng, *sides, 3) for sides in [(1024, 1024), *rng.integers(300, 1301, (7, 2))]]
    given = [make(kind, image) for image in images]
    assert_same(tc.resize(given, (512, 512), "area"), opencv_batch(images, (512, 512), "area"), given[0])


@every_method
@pytest.mark.usefixtures("small_grid")
def test_planes_and_views_with_few_threads(rng, method):
    images = [noise(rng, *sides, 3) for sides in SIDES]
    expected = opencv_batch(images, SIZE, method).transpose(0, 3, 1, 2)
    turned = [image.transpose(2, 0, 1) for image in images]
    for given in (turned, [image.copy() for image in turned]):
        assert_same(tc.resize(given, SIZE, method, layout="CHW"), expected)
    views = list(views_of(noise(rng, 21, 27, 3)).values())
    for given in (views, views[:2]):  # only the first two have packed rows
        assert_same(tc.resize(given, SIZE, method), opencv_batch(given, SIZE, method))


@every_method
@pytest.mark.parametrize("kind", ["numpy", "image", "torch", "torch-gpu", "cupy"])
def test_a_list_takes_two_launches_however_long(rng, kind, method):
    whole = make(kind, noise(rng, 200, 200, 3))  # so that the images lie close together in memory
    images = [whole[: 20 + 2 * number, 2 * number :] for number in range(64)]
    assert passes(images, (64, 64), method) == ["tables"] * (method != "lanczos") + [method]


def test_floats_take_two_more(rng):
    images = [noise(rng, *sides, 3) for sides in SIDES]
    floats = [as_floats(image, np.float32) for image in images]
    expected = as_floats(opencv_batch(images, SIZE, "area"), np.float32)
    assert_same(tc.resize(floats, SIZE, "area", value_range=(0, 1)), expected)
    assert set(passes(floats, SIZE, "area", value_range=(0, 1))) == {"quantise", "tables", "area", "lookup"}


@pytest.mark.parametrize("kind", ["numpy", "image", "torch"])
def test_large_areas_go_alone_and_their_neighbours_together(rng, kind):
    small, large = [noise(rng, *sides) for sides in SIDES[:6]], noise(rng, 301, 1201)
    images = [large, *small, large, small[0], large, *small]
    given = [make(kind, image) for image in images]
    assert_same(tc.resize(given, SIZE, "area"), opencv_batch(images, SIZE, "area"), given[0])
    names = passes(given, SIZE, "area")
    assert (names.count("rows"), names.count("tables")) == (3, 2)


def test_a_long_list_goes_in_parts(rng, parts_of):
    parts_of(12_000)
    for size in (SIZE, (61, 60), (1, 250)):  # the images, the results or the tables fill a part
        images = [noise(rng, *sides) for sides in SIDES * 2]
        assert_same(tc.resize(images, size), opencv_batch(images, size, "linear"))
        assert 1 < passes(images, size).count("tables") <= len(SIDES)


@every_method
def test_images_too_far_apart_for_one_launch(rng, device, monkeypatch, method):
    images = [noise(rng, *sides, 3) for sides in SIDES * 3]
    uploaded = [tc.upload(np.pad(image, ((0, 0), (0, 500), (0, 0)))) for image in images]
    monkeypatch.setattr(device, "max_buffer", 400_000)
    if device.grid.contiguous:  # the CPU's scratch grows with its workers, and must fit too
        monkeypatch.setattr(device, "grid", device.grid._replace(workers=4))
    plan_afresh(device, monkeypatch)
    given = [each[:, :-500] for each in uploaded[::2] + uploaded[1::2]]
    assert passes(given, SIZE, method).count(method) > 1
    assert_same(tc.resize(given, SIZE, method).numpy(), opencv_batch(images[::2] + images[1::2], SIZE, method))


@pytest.mark.backend("cpu")
@needs_gcc
def test_the_ptx_is_exact_too(tmp_path, cuda_driver):
    source = f"""
    import cv2
    from taichi_canny.bench import x86_opencv
    images = [np.random.default_rng(0).integers(0, 256, (*sides, 3), np.uint8) for sides in {SIDES}]
    for method, flag in (("area", cv2.INTER_AREA), ("lanczos", cv2.INTER_LANCZOS4)):
        expected = [x86_opencv.resize(image, {SIZE}, interpolation=flag) for image in images]
        assert np.array_equal(tc.resize(images, {SIZE}, method), expected)
        assert np.array_equal(tc.resize(tc.upload(images), {SIZE}, method).numpy(), expected)
    assert tc.device().backend == "cuda"
    """
    run_program(tmp_path, source, **cuda_driver, XDG_CACHE_HOME=tmp_path)


GRAY = np.zeros((4, 8), np.uint8)


@pytest.mark.parametrize(
    ("images", "size", "method", "error", "message"),
    [
        ([GRAY] * 2, (4, 4), "cubic", ValueError, "interpolation is 'cubic'"),
        ([GRAY] * 2, (4, 4), ["area"], ValueError, r"interpolation is \['area'\]"),
        ([GRAY] * 2, (4, 0), "area", ValueError, r"size is \(4, 0\)"),
        ([np.int16(GRAY)] * 2, (4, 4), "area", TypeError, "At index 0 .* int16, but resize takes uint8"),
        ([GRAY / np.float32(2)] * 2, (4, 4), "area", ValueError, "At index 0 .*needs a value_range"),
        ([GRAY, np.broadcast_to(GRAY[0, 0], (4096, 4096))], (1, 1), "area", ValueError, "At index 1 .*whole ratios"),
    ],
)
def test_an_error_names_its_cause(images, size, method, error, message):
    with pytest.raises(error, match=message):
        tc.resize(images, size, method)
