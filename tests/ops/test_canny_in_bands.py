"""An image past the device's limit, or outside memory, gives the whole image's bytes."""

import tempfile

import cv2
import missing_data
import numpy as np
import pytest
from array_kinds import assert_same, scene
from large_images import HIGH, LOW, SPIRALS, Sliced, spiral_case, weak_spiral
from numpy.testing import assert_array_equal
from peak_memory import traced
from programs import run_program
from stage_checks import plan_afresh

import taichi_canny as tc
from taichi_canny.bench import scenes
from taichi_canny.ops.large import division, spill
from taichi_canny.ops.large.bands import canny_bands

MANY_LAUNCHES = pytest.mark.backend("cpu", "cuda")  # which software Vulkan takes a minute for
PIECES = [
    pytest.param((1, 999), id="one row", marks=MANY_LAUNCHES),
    pytest.param((999, 1), id="one column", marks=MANY_LAUNCHES),
    pytest.param((7, 999), id="bands"),
    pytest.param((16, 24), id="whole tiles"),
    pytest.param((17, 21), id="ragged"),
]


@pytest.fixture
def pieces_of(monkeypatch):
    """Sets the frames, rows and columns of every piece."""
    return lambda *shape: monkeypatch.setattr(division.Division, "piece_shape", lambda *_: shape)


@pytest.fixture
def small_limit(device, monkeypatch):
    monkeypatch.setattr(device, "max_buffer", 2**17)
    plan_afresh(device, monkeypatch)


def test_the_spiral_is_hard():
    assert_array_equal(spiral_case("whole")[2], cv2.Canny(weak_spiral()[0], LOW, HIGH))
    for name in SPIRALS:
        image, options, edges = spiral_case(name)
        candidates, strong = (missing_data.canny(image, each, each, **options).sum() for each in (LOW, HIGH))
        share = np.count_nonzero(edges) / candidates
        assert 0 < strong < 30 and (share > 0.95 if "whole" in name else 0.2 < share < 0.6), name


@pytest.mark.parametrize("shape", PIECES)
def test_a_weak_spiral_crosses_every_piece(shape, pieces_of):
    pieces_of(*shape)
    for name in SPIRALS:
        image, options, edges = spiral_case(name)
        assert_array_equal(tc.canny(Sliced(image), LOW, HIGH, **options), edges, name, strict=True)


@MANY_LAUNCHES
def test_pieces_of_one_pixel(pieces_of):
    pieces_of(1, 1)
    image, options, edges = spiral_case("mask", 5, 3)
    assert edges.any()
    assert_array_equal(tc.canny(Sliced(image), LOW, HIGH, **options), edges)


@pytest.mark.parametrize("pattern", scenes.MOSTLY_WEAK, ids=lambda pattern: pattern.name)
def test_weak_paths_that_meet_at_corners_or_in_cycles(pattern, pieces_of, dirty_scratch):
    pieces_of(18, 27)
    image = scenes.draw(pattern, 53, 70, variant=1)
    assert_array_equal(tc.canny(Sliced(image), pattern.low, pattern.high), cv2.Canny(image, pattern.low, pattern.high))


@pytest.mark.parametrize(
    "channels, dtype, gain, options",
    [
        (1, "uint8", 90, {"aperture": 7, "l2": True}),
        (3, "uint8", 11, {"aperture": 5, "channels": 3}),
        (1, ">u2", 257, {}),
        (1, "float32", 1, {"value_range": (-1, 255), "channels": 2}),
        (1, "float64", 1, {"value_range": [0, 255]}),
    ],
)
def test_every_option_on_noise(channels, dtype, gain, options, pieces_of, rng):
    pieces_of(13, 21)
    shape = (41, 50, channels)[: 2 + (channels > 1)]
    image = rng.integers(0, 65536 if "u2" in np.dtype(dtype).str else 256, shape).astype(dtype)
    thresholds = 200 * gain, 850 * gain
    edges = tc.canny(image, *thresholds, **options)
    assert 0 < np.count_nonzero(edges > 0) < np.count_nonzero(tc.canny(image, *thresholds[:1] * 2, **options) > 0)
    assert_array_equal(tc.canny(Sliced(image), *thresholds, **options), edges, strict=True)


@pytest.mark.parametrize("dtype, options", [("int16", {}), ("float32", {"value_range": (0, 255)})])
def test_sigma_and_missing_samples(dtype, options, pieces_of, rng):
    pieces_of(7, 21)
    image = missing_data.with_holes(rng.integers(0, 256, (41, 50)).astype(dtype), missing_data.scattered(rng, (41, 50)))
    edges = missing_data.canny(image, 20, 90, sigma=1.5, **options)
    assert 0 < edges.sum() < missing_data.canny(image, 20, 20, sigma=1.5, **options).sum()
    assert_array_equal(tc.canny(Sliced(image), 20, 90, sigma=1.5, **options) > 0, edges)


@pytest.mark.parametrize("layout, mask_shape", [("BTHW", (1, 3)), ("TCBHW", ()), ("WBHTC", (2, 1))])
def test_batches_with_their_masks_and_thresholds(layout, mask_shape, pieces_of, rng):
    def arranged(array, letters):
        return array.transpose([letters.index(letter) for letter in layout if letter in letters])

    pieces_of(2, 2, 12, 17)
    image = rng.integers(0, 256, (2, 3, 25, 30, 1), np.uint8)
    image = arranged(image, "BTHWC") if "C" in layout else image[..., 0]
    mask = arranged(rng.random((*mask_shape, 25, 30)) < 0.9, "BTHW"[-2 - len(mask_shape) :])
    batch = [size for letter, size in zip(layout, image.shape, strict=True) if letter in "BT"]
    thresholds = rng.uniform(100, 300, batch[0]), rng.uniform(700, 1000, batch)
    edges = tc.canny(image, *thresholds, mask=mask, layout=layout)
    assert_array_equal(tc.canny(Sliced(image), *thresholds, mask=Sliced(mask), layout=layout), edges, strict=True)


def test_masks_thresholds_and_sigma_in_any_form_that_a_whole_image_takes(pieces_of, rng):
    pieces_of(1, 25, 30)
    frames, mask = rng.integers(0, 256, (2, 25, 30), np.uint8), rng.random((2, 25, 30)) < 0.9
    resident = tc.upload(frames, layout="BHW")
    thresholds, mask = tc.auto_thresholds(resident, "median"), tc.upload(mask, layout="BHW")
    edges = tc.canny(frames, *thresholds, mask=mask, layout="BHW")
    assert_array_equal(tc.canny(Sliced(frames), *thresholds, mask=mask, layout="BHW"), edges)
    with pytest.raises(TypeError, match="out cannot be used: it cannot be filled a band at a time"):
        tc.canny(Sliced(frames), 1, 2, layout="BHW", out=resident)

    smoothed = tc.canny(Sliced(frames), 20, 90, sigma=np.array(0.8), layout="BHW")
    assert_array_equal(smoothed > 0, [missing_data.canny(frame, 20, 90, sigma=0.8) for frame in frames])

    floats = tc.canny(Sliced(frames.astype("f")), [0.5, 200], [0.7, 850], layout="BHW", value_range=(0, 255))
    assert_array_equal(floats, [cv2.Canny(frames[0], 0.5, 0.7), cv2.Canny(frames[1], 200, 850)])


def test_an_array_that_the_device_has_no_room_for(device, monkeypatch):
    image, take = scenes.draw(scenes.SPIRAL, 420, 403), device.pool.take
    edges = cv2.Canny(image, 50, 150)

    def take_little(nbytes):
        if nbytes > image.nbytes // 2:
            raise MemoryError("full")
        return take(nbytes)

    monkeypatch.setattr(division, "PIECE_BYTES", 2**15)
    monkeypatch.setattr(device.pool, "take", take_little)
    assert_array_equal(tc.canny(image, 50, 150), edges)
    assert_array_equal(tc.canny(image, 50, 150, out=np.empty_like(image)), edges)
    with pytest.raises(MemoryError):  # a second try might read what the first has written
        tc.canny(image, 50, 150, out=image)


def test_an_array_past_the_limit_with_each_kind_of_out(small_limit, tmp_path):
    image = scenes.draw(scenes.SPIRAL, 420, 403)
    edges = cv2.Canny(image, 50, 150)
    with pytest.raises(ValueError, match=r"too large for dilate.*Only canny takes any size"):
        tc.dilate(image, 3)
    assert_same(tc.canny(image, 50, 150), edges, like=image)
    assert_array_equal(tc.canny([image[:9], image], 50, 150)[1], edges)

    mapped = np.memmap(tmp_path / "image", np.uint8, "w+", shape=image.shape)
    for out in (mapped, mapped[::-1], mapped[:, ::-1], Sliced(mapped)):  # each overwrites the image
        mapped[...] = image
        assert tc.canny(mapped, 50, 150, out=out) is out
        assert_array_equal(out[:, :], edges)


def test_zarr_arrays_as_image_mask_and_out(small_limit, tmp_path):
    zarr = pytest.importorskip("zarr")
    image, mask = scenes.draw(scenes.SNAKE, 200, 150), np.ones((200, 150), bool)
    mask[100:120, 70] = False
    edges = tc.canny(image, 50, 150, mask=mask)
    stored = zarr.open(str(tmp_path / "image"), mode="w", shape=image.shape, chunks=(48, 64), dtype="uint8")
    stored[...] = image
    assert_array_equal(tc.canny(stored, 50, 150, mask=zarr.array(mask, chunks=(70, 50))), edges, strict=True)
    assert_array_equal(tc.canny([stored, image], 50, 150), [cv2.Canny(image, 50, 150)] * 2)
    with pytest.raises(ValueError, match="out cannot be used: it is read-only"):
        tc.canny(image, 50, 150, out=zarr.open(str(tmp_path / "image"), mode="r"))
    assert tc.canny(stored, 50, 150, mask=mask, out=stored) is stored
    assert_array_equal(stored[...], edges)


@pytest.mark.parametrize("width, rows", [(100, 16), (1500, 32), (100, 1000)])
def test_bands_come_in_order_and_each_row_is_read_once(width, rows, small_limit):
    image = scenes.draw(scenes.SNAKE, 330, width, variant=1)
    source = Sliced(image, chunks=(50, 64))
    bands = list(canny_bands(source, 50, 150, rows=rows))
    assert_array_equal(np.vstack([band.edges for band in bands]), cv2.Canny(image, 50, 150))
    assert_array_equal(np.vstack([image[band.slices] for band in bands]), image)
    assert (len(bands) > 1) == (rows < 330) and all(len(band.edges) % rows == 0 for band in bands[:-1])
    assert_array_equal(np.vstack([image[index] for index in source.reads]), image)
    assert all(index[0].start % 50 == 0 for index in source.reads)


def test_memory_does_not_grow_with_the_height(device, monkeypatch):
    monkeypatch.setattr(division, "PIECE_BYTES", 2**19)
    monkeypatch.setattr(spill, "HELD_BYTES", 2**16)
    monkeypatch.setattr(spill, "LARGEST_HELD_RESULT", 2**16)
    row = scenes.draw(scenes.COMB, 20, 2048)[-1]

    def peaks(height):
        image = Sliced(np.broadcast_to(row, (height, len(row))))
        tc.empty_cache()
        edges, peak = traced(lambda: tc.canny(image, 1, 2))
        assert isinstance(edges, np.memmap) and edges[-1].any() and (edges == edges[0]).all()
        return np.array([peak, device.pool.total_bytes])

    peaks(1024)  # compiles
    # CUDA's page-locked results go round nine buffers, so the smaller image has more bands than that.
    assert (peaks(12288) < 1.2 * peaks(3072)).all()


@pytest.mark.parametrize("has_holes", [False, True], ids=["nothing masked", "masked"])
@pytest.mark.parametrize("dtype, options", [(">u2", {}), ("float32", {"value_range": (0, 255)})])
def test_an_array_that_needs_converting_is_not_copied_whole(dtype, options, has_holes, monkeypatch):
    image = np.ma.array(scenes.draw(scenes.SNAKE, 2048, 512).astype(dtype))
    if has_holes:
        image[1000:1040, 200:240] = np.ma.masked
    edges = tc.canny(image, 50, 150, **options)
    assert edges.any() and edges[1000:1040, 200:240].any() != has_holes
    monkeypatch.setattr("taichi_canny.ops.canny.MAX_BUFFER_BYTES", 2**20)
    monkeypatch.setattr(division, "PIECE_BYTES", 2**17)
    monkeypatch.setattr(spill, "HELD_BYTES", 2**16)
    out = tc.canny(image, 50, 150, **options)  # compiles
    out.fill(7)
    assert traced(lambda: tc.canny(image, 50, 150, out=out, **options))[1] < image.nbytes / 2
    assert_array_equal(out, edges)


def test_a_missing_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "HELD_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(OSError, match=r"temporary file in .*missing.*Set TMPDIR"):
        tc.canny(Sliced(scene(20, 20)), 1, 2)


HUGE = np.broadcast_to(np.uint8(0), (2**20, 2**20))
REFUSALS = {
    "aperture": ({"aperture": 4}, ValueError, "aperture is 4"),
    "NaN": ({"low": np.nan}, ValueError, "low is NaN"),
    "thresholds": ({"low": [1, 2]}, ValueError, r"low has shape \(2,\)"),
    "mask": ({"mask": HUGE[1:]}, ValueError, "mask has shape"),
    "out's shape": ({"out": Sliced(HUGE[1:])}, ValueError, "out has shape"),
    "out's dtype": ({"out": Sliced(HUGE.view(np.int8))}, TypeError, "out has dtype int8"),
    "read-only out": ({"out": HUGE}, ValueError, "out cannot be used: it is read-only"),
}


@pytest.mark.parametrize("changes, error, message", REFUSALS.values(), ids=REFUSALS)
def test_bad_input_is_refused_before_anything_is_read(changes, error, message, allocations):
    image = Sliced(HUGE)
    with pytest.raises(error, match=message):
        tc.canny(**{"image": image, "low": 1, "high": 2} | changes)
    assert image.reads == allocations == []


@pytest.mark.parametrize("name", ["mask", "out"])
def test_a_mask_or_an_out_with_masked_samples_is_refused_before_anything_is_read(name):
    image = Sliced(scene(20, 20))
    with pytest.raises(ValueError, match=f"{name} cannot be used: it has masked samples"):
        tc.canny(image, 1, 2, **{name: np.ma.masked_all((20, 20), np.uint8)})
    assert image.reads == []


def test_a_source_that_gives_the_wrong_slices_is_refused():
    image = Sliced(scene(20, 20))
    image.shape = (30, 20)
    with pytest.raises(ValueError, match=r"image cannot be used: a slice that should be uint8 of shape \(30, 20\)"):
        tc.canny(image, 1, 2)


@pytest.mark.parametrize("stage", [lambda image: tc.auto_thresholds(image, "otsu"), tc.gradients, tc.upload])
def test_other_stages_say_what_to_do(stage):
    with pytest.raises(TypeError, match=r"only canny reads piece by piece.*Pass np.asarray"):
        stage(Sliced(HUGE))


@pytest.mark.backend("cpu", "cuda")
def test_the_cuda_route(tmp_path, cuda_driver):
    source = """
    from large_images import HIGH, LOW, Sliced, spiral_case
    from taichi_canny.ops.large import division
    from taichi_canny.runtime.cuda import transfers

    image, options, edges = spiral_case("mask")
    division.PIECE_BYTES, transfers.SMALLEST_LONE_STAGED_DOWNLOAD = 1000, 500
    assert np.array_equal(tc.canny(Sliced(image), LOW, HIGH, **options), edges)
    assert tc.device().backend == "cuda" and not {"taichi", "dask"} & set(sys.modules)
    """
    run_program(tmp_path, source, **cuda_driver)
