"""`resize` against OpenCV."""

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from filter_checks import INTERPOLATIONS, opencv_resize
from programs import run_program
from stage_checks import frame_by_frame, noise, rearranged, views_of

import taichi_canny as tc
from taichi_canny.planning.builder import Builder

every_method = pytest.mark.parametrize("method", INTERPOLATIONS)

# (width, height) before and after.
CHANGES = {
    "same": ((13, 9), (13, 9)),
    "halved": ((48, 22), (24, 11)),
    "halved across only": ((48, 22), (24, 22)),
    "whole ratios": ((60, 28), (20, 7)),
    "49 is not a whole ratio in float64": ((98, 49), (2, 1)),
    "by 0.4": ((200, 110), (80, 44)),
    "a sliver too thin to count": ((1201, 3), (1200, 2)),
    "far down": ((517, 301), (5, 3)),
    "to a pixel": ((37, 23), (1, 1)),
    "a block whose sum outgrows float32": ((640, 480), (1, 1)),
    "from a pixel": ((1, 1), (9, 7)),
    "narrower than the taps": ((3, 2), (11, 17)),
    "doubled": ((31, 40), (62, 80)),
    "far up": ((5, 4), (203, 170)),
    "up across and down down": ((20, 50), (33, 21)),
    "down across and up down": ((50, 20), (21, 33)),
    "the widest": ((4001, 2), (65536, 1)),
    # The CPU's strips are 1,536 bytes wide, and are walked in runs of 32 bytes or pixels.
    "halved to one run": ((64, 4), (32, 2)),
    "halved to a run and a pixel": ((66, 4), (33, 2)),
    "halved, with a last strip too narrow for a run": ((3082, 4), (1541, 2)),
    "an odd whole ratio in several strips": ((4800, 6), (1600, 2)),
    "taps too far apart for 16 bits": ((150_001, 1), (701, 1)),
}


@every_method
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_resize_equals_opencv_in_each_regime(rng, method, channels):
    for name, ((width, height), size) in CHANGES.items():
        image = noise(rng, height, width, channels)
        assert_same(tc.resize(image, size, method), opencv_resize(image, size, method), case=name)


@every_method
@pytest.mark.backend("cpu")
@pytest.mark.usefixtures("small_grid")
def test_so_does_a_gpus_walk(rng, method):
    for name, ((width, height), size) in CHANGES.items():
        image = noise(rng, height, width, 3)
        assert_same(tc.resize(image, size, method), opencv_resize(image, size, method), case=name)


@every_method
@pytest.mark.backend("cpu")
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_cpu_fills_ragged_rows_of_out_in_one_pass_and_nothing_beside_them(rng, method, channels):
    for height, width in [(10, 134), (7, 50), (15, 201), (11, 99)]:
        image, canvas = noise(rng, height, width, channels), noise(rng, 7, 70, channels)
        expected = canvas.copy()
        expected[1:6, 1:68] = opencv_resize(image, (67, 5), method)
        with tc.profile() as receipt:
            tc.resize(image, (67, 5), method, out=canvas[1:6, 1:68])
        assert_same(canvas, expected)
        assert len(receipt.stages) == 1


@pytest.mark.backend("cpu")
def test_the_cpu_stays_within_its_arrays_and_tells_variants_apart_without_a_disk_cache(tmp_path):
    source = f"""
    import taichi as ti
    from taichi_canny.bench import x86_opencv
    ti.init(ti.cpu, debug=True, offline_cache=False)
    for method, channels in [("nearest", 3), ("area", 3), ("lanczos", 1), ("lanczos", 3)]:
        for (width, height), size in {[*CHANGES.values()]}:
            image = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
            expected = x86_opencv.resize(image, size, interpolation={INTERPOLATIONS}[method])
            assert np.array_equal(tc.resize(image, size, method).reshape(expected.shape), expected)
    """
    run_program(tmp_path, source)


@every_method
def test_resize_equals_opencv_between_random_sizes(rng, method):
    for turn in range(48):
        height, width, *size = rng.integers(1, 120, 4).tolist()
        image = noise(rng, height, width, turn % 4 + 1)
        image = image if turn % 3 else (image & 1) * np.uint8(255)  # black and white makes Lanczos overshoot
        assert_same(tc.resize(image, size, method), opencv_resize(image, size, method), case=(image.shape, size))


@every_method
@pytest.mark.parametrize("size", [(768, 432), (1001, 703), (2048, 1152)])
def test_resize_equals_opencv_on_enough_pixels_to_show_a_rare_rounding(rng, method, size):
    image = noise(rng, 1080, 1920)
    assert_same(tc.resize(image, size, method), opencv_resize(image, size, method))


@every_method
@pytest.mark.parametrize("layout", ["BTHWC", "BCTHW", "WHBTC"])
def test_batches_equal_their_frames(rng, method, layout):
    for channels, size in [(3, (20, 7)), (2, (6, 5)), (3, (1, 1))]:
        batch = rng.integers(0, 256, (2, 3, 10, 12, channels), dtype=np.uint8)
        expected = frame_by_frame(lambda frame, size=size: opencv_resize(frame, size, method), batch)
        assert_same(tc.resize(rearranged(batch, layout), size, method, layout=layout), rearranged(expected, layout))


def test_an_empty_batch_gives_an_empty_result():
    assert tc.resize(np.zeros((0, 3, 5, 6), np.uint8), (4, 2), layout="BCHW").shape == (0, 3, 2, 4)


@every_method
def test_a_view_is_a_whole_image(rng, method):
    image = noise(rng, 21, 27, 3)
    for name, view in views_of(image).items():
        assert_same(tc.resize(view, (12, 10), method), opencv_resize(view.copy(), (12, 10), method), case=name)
    region = tc.resize(tc.upload(image, metadata={"camera": 2})[1:-2, 1:-2], (40, 30), method)
    assert_same(region.numpy(), opencv_resize(image[1:-2, 1:-2].copy(), (40, 30), method))
    assert region.metadata == {"camera": 2}


def test_floats_are_resized_as_levels(rng):
    image, values = noise(rng, 9, 12, 3), (np.arange(256) / 255).astype(np.float32)
    result = tc.resize(values[image], (20, 14), "lanczos", value_range=(0, 1))
    assert_same(result, values[opencv_resize(image, (20, 14), "lanczos")])


@every_method
def test_out_may_be_part_of_the_image(rng, method):
    image = noise(rng, 60, 40)
    resident = tc.upload(image)
    tc.resize(resident, (21, 31), method, out=resident[20:51, 3:24])
    image[20:51, 3:24] = opencv_resize(image, (21, 31), method)
    assert_same(resident.numpy(), image)


@every_method
@pytest.mark.usefixtures("small_grid", "dirty_scratch")
def test_few_threads_dirty_scratch_and_a_receipt_change_nothing(rng, method):
    image = noise(rng, 150, 45, 3)
    for size in [(15, 50), (19, 70), (61, 200)]:
        with tc.profile() as receipt:
            assert_same(tc.resize(tc.upload(image), size, method).numpy(), opencv_resize(image, size, method))
        assert f"resize.{method}" in [stage.name for stage in receipt.stages]


# (width, height) before and after. Each sum is long enough for every length of run in which its terms are loaded.
LARGE_AREAS = {
    "wide": ((1031, 307), (7, 2)),
    "wide and whole": ((900, 300), (6, 2)),
    "wide, of two rows": ((1031, 9), (3, 8)),
    "one row": ((5003, 1), (2, 1)),
    "narrow": ((211, 307), (8, 2)),
    "narrow and whole": ((175, 302), (7, 2)),
}
# Their rows' sums are not stored.
THIN_AREAS = {
    "of three columns": ((37, 461), (21, 3)),
    "of one column": ((21, 300), (21, 2)),
    "one column": ((1, 5003), (1, 2)),
}
# Whole ratios, with tiles left over at a block's right or bottom.
LONG_BLOCKS = [((2 * 16411, 6), (2, 2)), ((6, 2 * 16411), (2, 2)), ((100_003, 1), (1, 1)), ((1, 100_003), (1, 1))]


def check_areas(image, size, passes, layout=None):
    with tc.profile() as receipt:
        result = tc.resize(image.transpose(2, 0, 1).copy() if layout else image, size, "area", layout=layout)
    assert_same(result.transpose(1, 2, 0) if layout else result, opencv_resize(image, size, "area"), case=image.shape)
    assert [stage.name for stage in receipt.stages if not stage.name.endswith(".copy")] == passes


@pytest.mark.parametrize("channels, layout", [(1, None), (2, None), (3, None), (4, None), (3, "CHW")])
@pytest.mark.usefixtures("dirty_scratch")
def test_large_areas_are_summed_across_and_then_down(rng, channels, layout):
    for (width, height), size in LARGE_AREAS.values():
        check_areas(noise(rng, height, width, channels), size, ["resize.rows", "resize.area"], layout)


@pytest.mark.parametrize("channels, layout", [(1, None), (3, None), (3, "CHW")])
@pytest.mark.usefixtures("small_grid")
def test_large_areas_as_a_gpu_shares_them_out(rng, channels, layout):
    for changes, passes in ((LARGE_AREAS, ["resize.rows", "resize.area"]), (THIN_AREAS, ["resize.area"])):
        for (width, height), size in changes.values():
            check_areas(noise(rng, height, width, channels), size, passes, layout)


@pytest.mark.parametrize("channels, layout", [(1, None), (3, None), (3, "CHW")])
@pytest.mark.usefixtures("dirty_scratch")
def test_the_longest_blocks_are_summed_in_tiles(rng, channels, layout):
    for (width, height), size in LONG_BLOCKS:
        images = [noise(rng, height, width, channels)]
        # Means just over and just under a half, so that a single pixel shows if it is left out or taken twice.
        block = np.arange(height * width // (size[0] * size[1])).reshape(height // size[1], width // size[0])
        for nudge in (1, -1):
            plane = np.tile(20 + (block < block.size // 2 + nudge), size[::-1]).astype(np.uint8)
            images.append(np.dstack([plane + 10 * k for k in range(channels)]) if channels > 1 else plane)
        for image in images:
            check_areas(image, size, ["resize.tiles", "resize.area"], layout)


@pytest.mark.parametrize("before, size", [((1201, 301), (8, 2)), ((301, 301), (12, 2)), ((301, 301), (200, 2))])
@pytest.mark.usefixtures("small_grid")
def test_large_areas_add_in_opencvs_order(before, size):
    # Rows that alternate between two levels put each mean so close to a half that float32's errors decide it.
    levels = np.arange(0, 255, 8)[:, None, None] + np.arange(before[1])[:, None] % 2
    levels = np.broadcast_to(levels, (len(levels), *before[::-1])).astype(np.uint8)
    levels[:, before[1] // 2] = levels[:, 0] + np.arange(before[0]) % 2
    expected = np.array([opencv_resize(frame, size, "area") for frame in levels])
    assert_same(tc.resize(levels, size, "area", layout="BHW"), expected)


def test_large_areas_of_regions_and_batches_fill_only_their_part_of_out(rng):
    clips = rng.integers(0, 256, (2, 3, 70, 211, 3), dtype=np.uint8)
    region = tc.upload(clips, layout="BTHWC")[1:, 1:]
    for size in [(3, 2), (5, 1)]:
        canvas = np.full((2, 3, 4, 9, 3), 7, np.uint8)
        resident, part = tc.upload(canvas, layout="BTHWC"), np.s_[1 : 1 + size[1], 1 : 1 + size[0]]
        tc.resize(region, size, "area", out=resident[part])
        expected = frame_by_frame(lambda frame, size=size: opencv_resize(frame, size, "area"), clips[:, :, 1:, 1:])
        canvas[(..., *part, slice(None))] = expected
        assert_same(resident.numpy(), canvas)


@pytest.mark.parametrize("size", [(1, 1), (7, 1), (1, 7), (8, 8), (13, 11), (500, 3), (1279, 1), (1, 719), (41, 23)])
@pytest.mark.usefixtures("small_grid")
def test_no_item_of_an_area_resize_takes_much_more_than_a_row_or_a_column(device, monkeypatch, size):
    monkeypatch.setattr(device, "grid", device.grid._replace(workers=2**12))  # so that items need not be bundled
    frame, launches, launch = tc.upload(np.zeros((720, 1280), np.uint8)), [], Builder.launch
    monkeypatch.setattr(Builder, "launch", lambda *args, **named: launches.append(named) or launch(*args, **named))
    with tc.profile() as receipt:
        tc.resize(frame, size, "area")
    assert "rule" in launches[0]  # the table's
    for named in (named for named in launches[1:] if "how" not in named):  # that is a conversion
        terms = named["src"].nbytes if named["src"] else named["sums"].nbytes // 4
        assert terms / named["strips"]["count"] <= 1280
    assert launches[1:] and receipt.scratch_bytes <= 2 * 720 * 1280


@every_method
def test_new_sizes_compile_nothing(rng, allocations, method):
    tc.resize(noise(rng, 8, 8), (12, 12), method)
    allocations.clear()
    for size in [(20, 15), (16, 11), (100, 70)]:
        tc.resize(noise(rng, 30, 40), size, method)
    assert "launch" in allocations
    assert "compile" not in allocations


GRAY = np.zeros((4, 8), np.uint8)
REFUSALS = {
    r"size is 8, but must be two integers, \(width, height\)": (TypeError, GRAY, 8, "linear"),
    r"size is \(4.0, 4\)": (TypeError, GRAY, (4.0, 4), "linear"),
    r"size is \(4, 4, 3\)": (TypeError, GRAY, (4, 4, 3), "linear"),
    r"size is \(0, 4\), but each side must be from 1 to 65,536": (ValueError, GRAY, (0, 4), "linear"),
    r"size is \(4, 65537\)": (ValueError, GRAY, (4, 65537), "linear"),
    "too large": (ValueError, GRAY, (65536, 65536), "lanczos"),
    "too large for resize": (ValueError, np.broadcast_to(np.uint8(0), (50_000, 50_000)), (64, 64), "area"),
    "limit for whole ratios is 8,421,504": (ValueError, np.broadcast_to(np.uint8(0), (4096, 4096)), (1, 1), "area"),
    "interpolation is 'cubic', but must be one of 'nearest'": (ValueError, GRAY, (4, 4), "cubic"),
    "interpolation is 1,": (ValueError, GRAY, (4, 4), cv2.INTER_LINEAR),
    "int16, but resize takes uint8": (TypeError, GRAY.astype(np.int16), (4, 4), "linear"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_allocates_nothing(allocations, message):
    error, *arguments = REFUSALS[message]
    with pytest.raises(error, match=message):
        tc.resize(*arguments)
    assert allocations == []


@pytest.mark.parametrize("size", [{3, 4}, {3: 0, 4: 0}, b"ab"])
def test_a_size_must_be_an_ordered_pair_of_numbers(size):
    with pytest.raises(TypeError, match="must be two integers"):
        tc.resize(np.zeros((8, 8), np.uint8), size)
