"""`sigma` is cv2's blur of the image widened to 16 bits, over the samples that are there, in the image's own units."""

import math

import cv2
import missing_data
import numpy as np
import pytest
from array_kinds import as_floats, assert_same, make, scene, to_numpy
from float_levels import formula, hard_values
from missing_data import SLOW_ON_VULKAN, holes_of, scattered, with_holes
from PIL import Image
from stage_checks import deep_noise, views_of

import taichi_canny as tc
from taichi_canny.ops.canny_input import CannyInput, halo
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import MISSING, with_missing
from taichi_canny.planning import transfers

LOW, HIGH = 12.3, 31.7  # for `scene` at a sigma of 1.5
UNIT = {"value_range": (0, 1)}


@operation("smoothed", "image", MISSING)
def _smoothed(builder, layout, value_range, sigma):
    given = CannyInput.of(builder, layout, value_range, sigma)
    result = builder.result(given.images, given.images.layout, dtype="uint16")
    for part, missing, target in builder.parts(given.images, given.missing, result):
        transfers.copy(builder, given.read(part, missing)[0], target.view)


def smoothed(image, sigma, value_range=None, layout=None):
    """What Canny differentiates."""
    return _smoothed.run(with_missing(image, (), 0), (layout, value_range, sigma))[0]


def in_dtype(picture, dtype):
    """The image, its options, and the scale of its thresholds."""
    if "float" in dtype:
        return as_floats(picture, dtype), UNIT, 1
    scale, offset = {"uint8": (1, 0), "uint16": (200, 0), "int16": (200, -9000)}[dtype]
    return (picture.astype(int) * scale + offset).astype(dtype), {}, scale


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_floats_become_65536_levels_by_the_formula(dtype):
    for limits in [(0, 1), (-2.1179, 2.64)]:
        values = np.append(hard_values(dtype, limits), hard_values(dtype, limits, 65535))[None]
        assert_same(smoothed(values, 0.01, limits), formula(values, limits, 65535))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_edges_are_cv2s_on_the_widened_and_blurred_image(dirty_scratch, dtype):
    for shape, sigma in [((1, 1), 1), ((3, 50), 4), ((24, 32), 0.05), ((41, 53), 1.5)]:
        image, ranged, scale = in_dtype(scene(*shape), dtype)
        edges = tc.canny(image, scale * LOW, scale * HIGH, sigma=sigma, **ranged)
        expected = missing_data.canny(image, scale * LOW, scale * HIGH, sigma=sigma, **ranged)
        assert_same(edges, expected.astype(dtype) if ranged else expected * np.uint8(255), case=shape)
    assert 0 < expected.sum() < missing_data.canny(image, scale * LOW, scale * LOW, sigma=sigma, **ranged).sum()


@pytest.mark.parametrize("channels", [(), (3,)], ids=str)
def test_only_the_samples_that_are_there_are_averaged(rng, dirty_scratch, channels):
    for shape, sigma in [((1, 9), 1), ((7, 2), 3), ((30, 41), 0.4), ((90, 101), 2), ((150, 99), 5)]:
        image = deep_noise(rng, *shape, *channels)
        one_hole = np.arange(image.size).reshape(image.shape) == rng.integers(image.size)
        for holes in (scattered(rng, image.shape), one_hole, rng.random(image.shape) < 0.97):
            for given, limits in ((with_holes(image, holes), None), (with_holes(np.float32(image), holes), (0, 65535))):
                expected = missing_data.smoothed(given, sigma, limits)
                assert_same(smoothed(given, sigma, limits)[~holes], expected[~holes], case=(shape, sigma))


@SLOW_ON_VULKAN
def test_holes_in_planes_views_and_batches(rng, small_grid):
    frames = with_holes(deep_noise(rng, 2, 35, 37, 3), rng.random((2, 35, 37, 3)) < 0.002)
    expected = np.stack([missing_data.smoothed(frame, 1.5) for frame in frames])
    planes = frames.transpose(0, 3, 1, 2).copy()
    assert_same(smoothed(planes, 1.5, layout="BCHW").transpose(0, 2, 3, 1), expected)
    for name, view in views_of(frames[0]).items():
        assert_same(smoothed(view, 1.5), missing_data.smoothed(view, 1.5), case=name)


@SLOW_ON_VULKAN
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_every_option_goes_with_it(rng, parts_of, dtype):
    parts_of(20_000)
    batch, ranged, _ = in_dtype(scene(5, 40, 45), dtype)
    batch, mask = with_holes(batch, rng.random(batch.shape) < 0.003), rng.random((40, 45)) < 0.95
    lows, options = np.linspace(100, 200, 5), {"aperture": 5, "l2": True, "sigma": 1.5, "mask": mask, **ranged}
    expected = np.stack([missing_data.canny(*pair, 300, **options) for pair in zip(batch, lows, strict=True)])
    assert_same(tc.canny(batch, lows, 300, layout="BHW", **options) > 0, expected)
    assert_same(np.stack(tc.canny(list(batch), lows, 300, **options)) > 0, expected)
    points = tc.edge_points(batch, lows, 300, layout="BHW", **options)
    assert_same(points.image_index, expected.nonzero()[0].astype(np.int32))
    assert_same(points.xy[points.image_index == 3], tc.edge_points(batch[3], lows[3], 300, **options).xy)


@pytest.mark.parametrize("kind", ["numpy", "image", "torch", "torch-gpu", "cupy"])
@pytest.mark.parametrize("dtype, gain", [("uint8", 257), ("int16", 1), ("float32", 257)])
def test_points_have_magnitudes_in_the_images_units(kind, dtype, gain):
    image, ranged, scale = in_dtype(scene(30, 41), dtype)
    wide = missing_data.smoothed(image, 1.5, **ranged)
    expected = tc.edge_points(wide, gain * scale * LOW, gain * scale * HIGH)
    for _ in range(2):  # the second call guesses the count
        points = tc.edge_points(make(kind, image), scale * LOW, scale * HIGH, sigma=1.5, **ranged)
        assert_same(points.xy, expected.xy)
        np.testing.assert_allclose(to_numpy(points.magnitude), expected.magnitude / gain, rtol=1e-6)
    assert len(expected.xy) > 50


def test_a_picture_keeps_the_scale_of_its_thresholds_at_either_depth():
    picture = scene(30, 41)
    for image in (picture, picture * np.uint16(257)):
        edges = tc.canny(Image.fromarray(image), LOW, HIGH, sigma=1.5)
        assert_same(np.asarray(edges) > 0, missing_data.canny(picture, LOW, HIGH, sigma=1.5))


def test_an_edge_fainter_than_one_level_of_256_is_found():
    image = np.full((20, 30), 0.5, np.float32)
    image[:, 15:] += 0.0005
    assert tc.canny(image, 0.05, 0.1, sigma=2, **UNIT).sum(axis=1).tolist() == [1] * 20
    assert tc.canny(image, *tc.auto_thresholds(image, "quantile", sigma=2, **UNIT), sigma=2, **UNIT).sum() == 20


def test_zero_is_no_smoothing():
    assert_same(tc.canny(scene(20, 30), 150, 400, sigma=0), cv2.Canny(scene(20, 30), 150, 400))


@pytest.mark.parametrize("aperture, sigma", [(3, None), (3, 0.3), (3, 1.5)])
def test_a_piece_with_its_halo_has_the_whole_images_labels(rng, aperture, sigma):
    image = with_holes(deep_noise(rng, 60, 300), scattered(rng, (60, 300)))
    rows, whole = halo(aperture, sigma), tc.canny(image, 0, 0, aperture=aperture, sigma=sigma)
    assert holes_of(image[25:35]).any()
    assert_same(tc.canny(image[25 - rows : 35 + rows], 0, 0, aperture=aperture, sigma=sigma)[rows:-rows], whole[25:35])


@pytest.mark.parametrize(
    "sigma, error",
    [*[(bad, ValueError) for bad in (-1, math.nan, math.inf, 512, 10**400)], ("2", TypeError), ((1, 2), TypeError)],
    ids=lambda value: str(value)[:10],
)
def test_a_bad_sigma_is_refused(sigma, error, allocations):
    image = scene(8, 8)
    for call in (
        lambda: tc.canny(image, LOW, HIGH, sigma=sigma),
        lambda: tc.canny([image, image], LOW, HIGH, sigma=sigma),
        lambda: tc.edge_points(image, LOW, HIGH, sigma=sigma),
        lambda: tc.auto_thresholds(image, "otsu", sigma=sigma),
    ):
        with pytest.raises(error, match=r"sigma is .*, but must be"):
            call()
    assert not allocations
