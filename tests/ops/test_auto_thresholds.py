"""`auto_thresholds` against its definitions, worked out in exact arithmetic."""

import math
from fractions import Fraction

import cv2
import missing_data
import models
import numpy as np
import pytest
import skimage.data
from array_kinds import KINDS, as_floats, assert_same, make, opencv_edges
from missing_data import SLOW_ON_VULKAN
from numpy.testing import assert_array_equal
from PIL import Image
from stage_checks import rearranged

import taichi_canny as tc

METHODS = ("median", "otsu", "quantile")
FACTORS = {"median": ("0.67", "1.33"), "otsu": ("0.5", "1"), "quantile": ("0.4", "1")}
# Around the rows and words that a thread reads, and large enough for several readers and copies.
SHAPES = [(1, 1), (1, 2), (9, 1), (8, 4), (17, 33), (150, 301), (21, 19, 3), (5, 7, 2), (16, 16, 4)]


def otsu_level(image):
    levels, counts = (part.tolist() for part in np.unique(image, return_counts=True))
    everything, best, chosen, count, total = int(image.sum(dtype=np.int64)), 0, 0, 0, 0
    for level, here in zip(levels[:-1], counts, strict=False):
        count, total = count + here, total + here * level
        score = Fraction((image.size * total - count * everything) ** 2, count * (image.size - count))
        if score > best:
            best, chosen = score, level
    return chosen


def magnitudes_of(image, aperture, l2):
    return models.magnitude(*models.gradients(image, aperture, l2), l2)


def quantile_level(image, aperture, l2, quantile, counted):
    """`np.quantile` in 256ths, of magnitudes that keep only their leading bits and are then raised to the next step."""
    kept = 7 if l2 else 11 if (image.dtype, aperture) == (np.uint8, 3) else 8

    def length(magnitude):
        dropped = max(magnitude.bit_length() - kept, 0)
        magnitude = (magnitude >> dropped) + 1 << dropped if dropped else magnitude
        return math.isqrt((magnitude << 16) - 1) + 1 if l2 and magnitude else magnitude << 8

    ordered = np.sort(magnitudes_of(image, aperture, l2)[counted], axis=None)
    position = quantile * (ordered.size - 1)
    lower, upper = (length(int(ordered[rank])) for rank in (math.floor(position), math.ceil(position)))
    level = lower + ((upper - lower) * math.ceil(position % 1 * 2**32) >> 32)
    return Fraction(level, 256) * models.DIVISOR[aperture]


def rounded_down(value):
    nearest = np.float32(float(value))
    return nearest if Fraction(float(nearest)) <= value else np.nextafter(nearest, np.float32(0))


def definition(image, method, aperture=3, l2=False, low_factor=None, high_factor=None, quantile=0.7, counted=...):
    given = zip((low_factor, high_factor), FACTORS[method], strict=True)
    factors = [Fraction(default if factor is None else str(factor)) for factor, default in given]
    if method == "quantile":
        level = quantile_level(image, aperture, l2, Fraction(str(quantile)), counted)
        return [rounded_down(level * factor) for factor in factors]
    if method == "median":
        pair = [math.floor(Fraction(float(np.median(image))) * factor) for factor in factors]
    else:
        pair = [otsu_level(image) * factor for factor in factors]
    return [rounded_down(min(value, np.iinfo(image.dtype).max) * models.GAIN[aperture]) for value in pair]


def check(image, method, **options):
    found = tc.auto_thresholds(image, method, **options)
    assert_array_equal(np.stack(found), np.array(definition(image, method, **options)), strict=True)


def check_batch(found, frames, method):
    expected = np.array([definition(frame, method) for frame in frames]).T
    assert_array_equal(np.stack([np.asarray(part).ravel() for part in found]), expected, strict=True)


def uneven_noise(rng, shape, dtype=np.uint8):
    """Noise of uneven strength around a random level, so that every image has thresholds of its own."""
    white = np.iinfo(dtype).max
    return np.clip(white * (rng.uniform(0.1, 0.9) + 0.2 * rng.normal(size=shape) ** 3), 0, white).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("method", ["median", "otsu"])
def test_levels_follow_their_definitions(rng, dirty_scratch, method, dtype):
    for shape in SHAPES:
        check(uneven_noise(rng, shape, dtype), method)
        check(rng.integers(0, np.iinfo(dtype).max + 1, shape, dtype), method, aperture=int(rng.choice([5, 7])))


every_kind_of_magnitude = pytest.mark.parametrize(
    "dtype, channels, aperture, l2",
    [
        (np.uint8, 1, 3, False),
        (np.uint8, 1, 3, True),
        (np.uint8, 3, 5, False),
        (np.uint8, 2, 7, True),
        (np.uint16, 1, 3, True),
        (np.uint16, 1, 5, False),
        (np.uint16, 1, 5, True),
    ],
)


def check_quantile(image, quantile, aperture=3, l2=False):
    """The promise to users, and then every bit."""
    options = {"aperture": aperture, "l2": l2, "quantile": quantile}
    lengths = models.lengths(*models.gradients(image, aperture, l2), aperture, l2)
    high = tc.auto_thresholds(image, "quantile", **options)[1]
    assert high == pytest.approx(np.quantile(lengths, quantile), rel=0.008, abs=0.07)
    check(image, "quantile", **options)


@every_kind_of_magnitude
def test_the_quantile_follows_its_definition(rng, dirty_scratch, dtype, channels, aperture, l2):
    for height, width, *_ in SHAPES:
        for quantile in (0, 0.3, 0.7, 0.97, 1):
            check_quantile(uneven_noise(rng, (height, width, channels), dtype), quantile, aperture, l2)


@every_kind_of_magnitude
def test_the_quantile_is_as_precise_at_every_contrast(rng, dtype, channels, aperture, l2):
    for bits in range(1, np.iinfo(dtype).bits + 1):
        for shape in ((9, 11, channels), (64, 65, channels)):  # the CPU counts small frames in rounds, as a GPU does
            two_levels = rng.integers(0, 2, shape, dtype) * dtype(2**bits - 1)  # they give the steepest gradients
            check_quantile(two_levels, 1, aperture, l2)
            check_quantile(rng.integers(0, 2**bits, shape, dtype), round(rng.uniform(), 3), aperture, l2)


@every_kind_of_magnitude
def test_a_quantile_between_two_distant_magnitudes_is_interpolated(dtype, channels, aperture, l2):
    row = np.repeat(np.array([0, np.iinfo(dtype).max, np.iinfo(dtype).max - 3], dtype), 8)
    for height in (1, 200):
        image = np.tile(row[None, :, None], (height, 1, channels))
        ordered = np.sort(magnitudes_of(image, aperture, l2), axis=None)
        gaps = np.flatnonzero(np.diff(ordered))
        assert len(gaps) >= 2
        for rank in gaps.tolist():
            for way in (0, 1e-5, 0.5, 0.999):
                check_quantile(image, (rank + way) / (ordered.size - 1), aperture, l2)


def test_a_hot_pixel_does_not_move_the_quantile():
    image = skimage.data.camera().astype(np.uint16) * 4
    before = tc.auto_thresholds(image, "quantile")
    image[100, 100] = 65535
    assert tc.auto_thresholds(image, "quantile") == before
    check_quantile(image, 0.7)


@pytest.mark.parametrize("l2", [False, True])
def test_a_quantile_of_zero_keeps_every_ridge_and_the_largest_magnitude_keeps_none(l2):
    drawing = np.zeros((40, 50), np.uint8)
    drawing[5:12, 5:12], drawing[20:30, 25:40] = 1, 201
    low, high = tc.auto_thresholds(drawing, "quantile", l2=l2)
    assert (low, high) == (0, 0)
    edges = tc.canny(drawing, low, high, l2=l2)
    assert_array_equal(edges, cv2.Canny(drawing, 0, 0, L2gradient=l2))
    assert edges[:15].any() and edges[15:].any() and not edges[:, 42:].any()
    for image in (drawing, drawing & 1):
        assert not tc.canny(image, *tc.auto_thresholds(image, "quantile", l2=l2, quantile=1), l2=l2).any()


def test_known_answers():
    def found(levels, method, **options):
        return tuple(map(float, tc.auto_thresholds(np.array([levels], np.uint8), method, **options)))

    assert found([50, 50, 200, 200], "otsu") == (25, 50)
    assert found([100], "median") == (67, 133)
    assert found([100], "median", aperture=5) == (804, 1596)
    assert found([250], "median", aperture=7) == (167 * 160, 255 * 160)
    assert found([0, 5, 10, 15, 20, 25], "quantile") == (16, 40)
    assert found([0, 0, 0, 160, 160], "quantile", quantile=0.625) == (128, 320)  # halfway from 0 to 640


def test_otsu_is_opencvs_level(rng):
    for _ in range(10):
        image = uneven_noise(rng, (64, 64))
        assert tc.auto_thresholds(image, "otsu")[1] == cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_otsu_takes_the_lower_of_tied_splits_and_sees_a_lead_that_float32_cannot(dtype):
    white = np.iinfo(dtype).max
    for gap in (1, 35, white // 2):
        assert tc.auto_thresholds(np.array([[1, 1 + gap, 1 + 2 * gap]], dtype), "otsu")[1] == 1
        # With one sample in the middle, an extra one at either end moves the scores apart by about 1 part in 10^11.
        for counts in ((200_001, 1, 200_000), (200_000, 1, 200_001)):
            image = np.repeat(np.array([1, 1 + gap, 1 + 2 * gap], dtype), counts).reshape(2, -1)
            assert (
                tc.auto_thresholds(image, "otsu")[1] == otsu_level(image) == (1 if counts[0] > counts[2] else 1 + gap)
            )


def test_otsu_settles_a_tie_between_any_two_levels():
    triples = np.array([(low, low + gap, low + 2 * gap) for gap in (1, 3, 4, 17) for low in range(256 - 2 * gap)])
    found = tc.auto_thresholds(triples.astype(np.uint8)[:, None], "otsu", layout="BHW")[1]
    assert_array_equal(found, triples[:, 0])


def test_the_median_rule_is_exact_for_every_median():
    twice = np.arange(511)
    pairs = np.stack([twice // 2, twice - twice // 2], axis=1).astype(np.uint8)
    low, high = tc.auto_thresholds(pairs[:, None], "median", layout="BHW")
    assert_array_equal(low, 67 * twice // 200)
    assert_array_equal(high, np.minimum(133 * twice // 200, 255))


@pytest.mark.parametrize("method", METHODS)
def test_factors_are_exact_fractions(rng, method):
    for low, high in ((0, 1000), (0.7, 2.1), (0.0001, 0.9999), (3, 0.1)):
        check(uneven_noise(rng, (20, 30)), method, low_factor=low, high_factor=high)
    check(np.full((2, 2), 90, np.uint8), "median", low_factor=0.7)  # in floats, 0.7 * 90 is under 63


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("method", METHODS)
def test_a_flat_image_gives_numbers_and_no_edges(method, dtype):
    options = {"aperture": 5, "l2": True} if dtype == np.uint16 else {}
    for level in (0, 77, np.iinfo(dtype).max):
        image = np.full((40, 50), level, dtype)
        check(image, method, **options)
        assert not tc.canny(image, *tc.auto_thresholds(image, method, **options)).any()


@pytest.mark.parametrize("method, dtype", [("otsu", np.uint8), ("quantile", np.uint8), ("median", np.uint16)])
def test_few_threads_count_a_large_batch(rng, small_grid, method, dtype):
    # A thread's counts have 16 bits, which so many equal samples would overflow.
    frames = np.stack([uneven_noise(rng, (400, 400), dtype) for _ in range(3)])
    frames[1, :380] = 201
    check_batch(tc.auto_thresholds(frames, method, layout="BHW"), frames, method)


@pytest.mark.parametrize("method", METHODS)
def test_many_copies_of_a_large_image_add_up(rng, method):
    check(uneven_noise(rng, (700, 1001)), method)
    check(uneven_noise(rng, (700, 1001), np.uint16), method)


@pytest.mark.parametrize("method", METHODS)
def test_each_frame_of_any_layout_has_its_own(rng, method):
    clips = np.stack([uneven_noise(rng, (11, 13, 3)) for _ in range(6)]).reshape(2, 3, 11, 13, 3)[
        ..., : 1 + 2 * (method != "quantile")
    ]
    for layout in ("BTHWC", "BCTHW", "HWCBT"):
        found = tc.auto_thresholds(rearranged(clips, layout), method, layout=layout)
        assert found[0].shape == found[1].shape == (2, 3)
        check_batch(found, clips.reshape(6, *clips.shape[2:]), method)
    assert tc.auto_thresholds(clips[:0], method, layout="BTHWC")[0].shape == (0, 3)


@pytest.mark.parametrize("method", METHODS)
def test_a_view_counts_none_of_its_parents_pixels(rng, method):
    parent = np.full((40, 47), 255, np.uint8)
    parent[3:30, 5:38] = uneven_noise(rng, (27, 33)) // 2
    found = tc.auto_thresholds(tc.upload(parent)[3:30, 5:38], method)
    check_batch(found, [parent[3:30, 5:38]], method)
    check(parent[30:2:-1, 5:38:2], method)


@pytest.mark.parametrize("workers", [8, 2**12, 2**18])
def test_no_shared_copy_can_count_more_than_a_float_holds(rng, workers):
    from taichi_canny.ops.auto_thresholds import _readers_and_copies
    from taichi_canny.runtime.device import Grid

    for frames, units in np.exp(rng.uniform(0, [8, 18], (500, 2))).astype(int).tolist():
        readers, copies = _readers_and_copies("shared", Grid(workers, 128), frames, units, 2**16)
        assert -(-readers // copies) * -(-units // readers) * 16 <= 2**24


def test_many_small_sixteen_bit_frames_use_bounded_scratch(rng, parts_of, allocations):
    parts_of(2**22)
    frames = np.stack([uneven_noise(rng, (6, 6), np.uint16) for _ in range(31)])
    check_batch(tc.auto_thresholds(frames, "otsu", layout="BHW"), frames, "otsu")
    assert 0 < sum(event for event in allocations if isinstance(event, int)) <= 2**22 * 9 // 8


@pytest.mark.parametrize("method", ["otsu", "quantile"])
def test_resident_thresholds_reach_canny_without_a_transfer(rng, method):
    frames = np.stack([uneven_noise(rng, (33, 45)) for _ in range(3)])
    resident = tc.upload(frames, layout="BHW", metadata={"camera": 2})
    with tc.profile() as receipt:
        low, high = tc.auto_thresholds(resident, method)
        edges = tc.canny(resident, low, high)
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0)
    assert isinstance(low, tc.Image) and high.metadata == {"camera": 2}
    check_batch((low, high), frames, method)
    assert_array_equal(edges, [cv2.Canny(frame, *map(float, definition(frame, method))) for frame in frames])


@pytest.mark.parametrize("kind", KINDS)
def test_thresholds_are_of_the_images_kind_and_go_back_into_canny(rng, kind):
    frames = np.stack([uneven_noise(rng, (20, 32)) for _ in range(3)])
    pairs = np.array([definition(frame, "otsu") for frame in frames]).T
    for levels, layout, expected in ((frames, "BHW", pairs), (frames[0], "HW", pairs[:, 0])):
        image = make(kind, levels, layout)
        found = tc.auto_thresholds(image, "otsu", layout=layout)
        for result, wanted in zip(found, expected, strict=True):
            assert_same(result, np.asarray(wanted), like=image)
        assert_same(tc.canny(image, *found, layout=layout), opencv_edges(levels, layout, *expected), like=image)


def test_a_taichi_array_gets_resident_thresholds(rng):
    image = uneven_noise(rng, (20, 32))
    found = tc.auto_thresholds(tc.upload(image).to_taichi(), "median", value_range=(0, 255))
    assert {type(part) for part in found} == {tc.Image}
    check_batch(found, [image], "median")


@pytest.mark.parametrize("method", METHODS)
def test_a_float_image_has_its_levels_thresholds_and_a_dark_one_is_not_refused(rng, method):
    image = uneven_noise(rng, (20, 30))
    found = tc.auto_thresholds((image / 255).astype(np.float16), method, value_range=(0, 1))
    check_batch(found, [image], method)
    dark = np.zeros((16, 16), np.uint8)
    dark[:, 12:] = 1
    thresholds = tc.auto_thresholds(dark / 255, method, value_range=(0, 1))
    expected = cv2.Canny(dark, *map(float, definition(dark, method)))
    assert expected.any()
    assert_array_equal(tc.canny(dark / 255, *thresholds, value_range=(0, 1)) * 255, expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_sixteen_bit_picture_gets_thresholds_on_the_scale_that_canny_takes(rng, method):
    for _ in range(20):
        levels = uneven_noise(rng, (12, 12), np.uint16)
        found = np.array(tc.auto_thresholds(Image.fromarray(levels), method, aperture=5), np.float64)
        assert_array_equal(np.floor(found * 257), np.floor(definition(levels, method, aperture=5)))


def test_a_sixteen_bit_picture_fills_an_out_on_the_device():
    out = tc.auto_thresholds(tc.upload(np.zeros((4, 4), np.uint8)), "otsu")
    tc.auto_thresholds(Image.fromarray(np.uint16([[50, 50, 200, 200]]) * 257), "otsu", out=out)
    assert [value.numpy() for value in out] == [25, 50]


def test_out_is_filled_and_its_gaps_are_left_alone(rng):
    frames, table = np.stack([uneven_noise(rng, (9, 9)) for _ in range(4)]), np.full((4, 3), -1, np.float32)
    out = table[:, 0], table[:, 2]
    found = tc.auto_thresholds(frames, "median", layout="BHW", out=out)
    assert found[0] is out[0] and found[1] is out[1] and (table[:, 1] == -1).all()
    check_batch(out, frames, "median")


@pytest.mark.parametrize(
    "method, options, error, message",
    [
        ("mean", {}, ValueError, "method is 'mean', but must be 'median', 'otsu' or 'quantile'"),
        (None, {}, ValueError, "method is None"),
        ("quantile", {"quantile": 50}, ValueError, r"quantile is 50, but must lie between 0 and 1\. Did you mean 0\.5"),
        ("quantile", {"quantile": math.nan}, ValueError, "quantile is nan"),
        ("otsu", {"quantile": 0.5}, ValueError, "method 'otsu' takes none"),
        ("median", {"low_factor": -1}, ValueError, "low_factor is -1, but must lie between 0 and 1000"),
        ("median", {"high_factor": 10**400}, ValueError, "high_factor is 1000"),
        ("median", {"high_factor": "2"}, TypeError, "high_factor is '2', but must be a number"),
        ("median", {"aperture": 4}, ValueError, "aperture is 4"),
        ("median", {"out": np.zeros(2, np.float32)}, TypeError, "out must be a tuple of 2"),
        ("median", {"out": (np.zeros(()), np.zeros(()))}, TypeError, r"out\[0\] has dtype float64"),
    ],
)
def test_bad_input_is_refused_before_any_allocation(allocations, method, options, error, message):
    with pytest.raises(error, match=message):
        tc.auto_thresholds(np.zeros((4, 4), np.uint8), method, **options)
    assert allocations == []


def of_what_is_left(image, method, mask=True, sigma=None, value_range=None, **options):
    """The definition, over the samples or the magnitudes that are neither missing nor masked."""
    seen, gain = missing_data.differentiated(image, sigma, value_range)
    holes, aperture = missing_data.holes_of(image), options.get("aperture", 3)
    if method == "quantile":
        counted = ~missing_data.near(holes, aperture // 2) & mask
        pair = definition(seen, method, counted=counted, **options) if counted.any() else [0, 0]
    else:
        seen = np.maximum(seen, 2**15) - np.uint16(2**15) if image.dtype == np.int16 else seen
        left = np.atleast_3d(seen)[np.atleast_3d(~holes) & np.asarray(mask)[..., None]]
        pair = definition(left, method, **options) if left.size else [0, 0]
    quotients = [Fraction(float(value)) / gain for value in pair]
    lower = [rounded_down(each) for each in quotients]
    return np.float32(
        [np.nextafter(a, np.inf * a) if float(a) < b else a for a, b in zip(lower, quotients, strict=True)]
    )


@pytest.mark.parametrize(
    "method, dtype, channels, has_holes, has_mask, options",
    [
        ("median", "float32", (), True, False, {}),
        ("median", "int16", (), False, False, {}),
        ("median", "int16", (), True, True, {"sigma": 1.2}),
        ("median", "float32", (), True, False, {"sigma": 2}),
        ("otsu", "uint8", (3,), True, True, {"aperture": 5}),
        ("quantile", "float32", (), True, False, {}),
        pytest.param("quantile", "uint8", (3,), True, True, {"aperture": 5}, marks=SLOW_ON_VULKAN),
        pytest.param("quantile", "uint8", (), True, True, {"sigma": 1.2, "l2": True}, marks=SLOW_ON_VULKAN),
    ],
    ids=str,
)
def test_what_is_missing_or_masked_is_left_out(
    rng, dirty_scratch, method, dtype, channels, has_holes, has_mask, options
):
    for shape in [(1, 1), (9, 3), (17, 33), (150, 301)]:
        image = uneven_noise(rng, (*shape, *channels), np.uint8 if dtype == "float32" else dtype)
        if dtype == "float32":
            image, options = as_floats(image, dtype), options | {"value_range": (0, 1)}
        image = image - np.int16(9000) if dtype == "int16" else image
        image = missing_data.with_holes(image, missing_data.scattered(rng, image.shape)) if has_holes else image
        given = options | ({"mask": rng.random(shape) < 0.6} if has_mask else {})
        assert_same(
            np.stack(tc.auto_thresholds(image, method, **given)), of_what_is_left(image, method, **given), case=shape
        )


@SLOW_ON_VULKAN
@pytest.mark.parametrize("method", ["median", "quantile"])
def test_each_frame_of_a_batch_leaves_out_its_own_share(rng, small_grid, method):
    frames = np.stack([uneven_noise(rng, (21, 35)) for _ in range(5)])
    masks = rng.random(frames.shape) < np.reshape([0, 0.005, 0.3, 0.9, 1], (5, 1, 1))
    for quantile in [0, 0.5, 0.93, 1] if method == "quantile" else [None]:
        options = {} if quantile is None else {"quantile": quantile}
        expected = [of_what_is_left(frame, method, mask, **options) for frame, mask in zip(frames, masks, strict=True)]
        found = tc.auto_thresholds(frames, method, mask=masks, layout="BHW", **options)
        assert_same(np.stack(found, axis=1), np.stack(expected))


def test_a_mask_of_the_wrong_shape_is_refused(allocations):
    with pytest.raises(ValueError, match=r"mask has shape \(3, 4\), but must have shape \(4, 4\)"):
        tc.auto_thresholds(np.zeros((4, 4), np.uint8), "otsu", mask=np.ones((3, 4), bool))
    assert not allocations
