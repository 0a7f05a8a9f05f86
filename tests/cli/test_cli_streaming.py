"""A TIFF over the limit is streamed, and gives the bytes that it would give whole."""

import cv2
import numpy as np
import pytest
import tifffile
from command_line import call
from numpy.testing import assert_array_equal
from peak_memory import traced
from picture_files import no_data_tag
from sample_pictures import assert_holds, blobs, canny, decode, save, tree

import taichi_canny as tc
from taichi_canny.cli.files import batch
from taichi_canny.cli.files.readers import tiff_cells, tiff_page
from taichi_canny.ops.large import division, spill

RGB = blobs(0, 1100, 70)  # three stripes
HOLED = np.where(blobs(1, 1100, 70) > 250, -9999, RGB.astype(np.int16) * 16)


@pytest.fixture
def lower_limit(monkeypatch):
    """In this process only."""

    def lower_limit(pixels=40_000):
        for module in (batch, tiff_page):
            monkeypatch.setattr(module, "MAX_PIXELS", pixels)
        monkeypatch.setattr(tiff_cells, "_RAW_CELL_PIXELS", 3000)
        monkeypatch.setattr(division, "PIECE_BYTES", 2**17)

    return lower_limit


@pytest.mark.parametrize(
    "pixels, stored, options",
    [
        (RGB[..., 0], {"tile": (48, 32), "compression": "zlib"}, ""),
        (RGB[..., 0] > 127, {"rowsperstrip": 7}, "--channels 3"),
        (RGB, {"tile": (64, 64), "compression": "jpeg"}, ""),
        (RGB, {"rowsperstrip": 1, "compression": "lzw", "predictor": True}, "--aperture 5 --l2 --low 900 --high 2000"),
        (RGB.transpose(2, 0, 1) * np.uint16([257]), {"planarconfig": "separate", "byteorder": ">"}, "--bands 3"),
        (HOLED, {"tile": (32, 32), "extratags": no_data_tag("-9999")}, "--value-range 0 4095 --sigma 1"),
        (np.where(HOLED < 0, np.nan, RGB / 255), {"rowsperstrip": 100}, "--value-range 0 1"),
    ],
    ids=["tiles", "1-bit", "jpeg", "strips", "raw-planes", "no-data", "nan"],
)
def test_a_streamed_tiff_gives_the_bytes_of_the_whole(tmp_path, lower_limit, pixels, stored, options):
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack", **stored)
    assert call(tmp_path / "in.tif", "-o", tmp_path / "whole.png", *options.split()) == 0
    whole = decode(tmp_path / "whole.png")
    assert whole.any()
    lower_limit()
    for name in ("streamed.png", "streamed.tif"):
        assert call(tmp_path / "in.tif", "-o", tmp_path / name, *options.split()) == 0
        assert_holds(tmp_path / name, whole)


def test_an_internal_mask_is_streamed_too(tmp_path, lower_limit):
    holes = HOLED[..., :1] < 0
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(RGB, tile=(32, 32))
        file.write(~holes[..., 0], subfiletype=4, photometric="mask", rowsperstrip=7, compression="zlib")
    lower_limit()
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png") == 0
    assert_holds(tmp_path / "edges.png", tc.canny(np.ma.masked_array(RGB, holes.repeat(3, axis=2)), 100, 200))


def test_a_weak_edge_is_kept_by_a_strong_pixel_stripes_away(tmp_path, lower_limit):
    weak = np.tile(np.repeat(np.uint8([0, 30]), 35), (1100, 1))
    weak[-9:, 35:] = np.arange(36, 90, 6)[:, None]
    tifffile.imwrite(tmp_path / "in.tif", weak, tile=(32, 32))
    lower_limit()
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.png") == 0
    assert canny(weak)[0].any()
    assert_holds(tmp_path / "edges.png", canny(weak))


def test_large_and_small_pages_stay_in_order_with_their_tags(tmp_path, lower_limit):
    pages = [RGB[:50], RGB, RGB[::-1], RGB[:60]]
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        for number, page in enumerate(pages, 1):
            file.write(page, tile=(32, 32), resolution=(number, number))
    lower_limit()
    assert call(tmp_path / "in.tif", "-o", tmp_path / "edges.tif") == 0
    with tifffile.TiffFile(tmp_path / "edges.tif") as result:
        assert [page.resolution[0] for page in result.pages] == [1, 2, 3, 4]
        for written, page in zip(result.pages, pages, strict=True):
            assert_array_equal(written.asarray(), canny(page))


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_memory_does_not_grow_with_the_height(tmp_path, monkeypatch, lower_limit, suffix):
    def peak(repeats):
        pixels = np.tile(cv2.resize(RGB[:100, :, 0], (1024, 1024)), (repeats, 1))
        tifffile.imwrite(tmp_path / "in.tif", pixels, tile=(256, 256))
        arguments = tmp_path / "in.tif", "-o", tmp_path / f"edges{suffix}", "--low", 5, "--high", 20
        status, most_bytes = traced(lambda: call(*arguments))
        assert status == 0
        return most_bytes

    lower_limit(2**19)
    monkeypatch.setattr("taichi_canny.cli.convert.snapshot._MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("taichi_canny.cli.files.tiff.writer._ENCODED_AT_ONCE", 2**19)
    monkeypatch.setattr(division, "PIECE_BYTES", 2**20)
    monkeypatch.setattr(spill, "HELD_BYTES", 1)
    peak(3)  # so that imports and compilation are not counted
    assert peak(30) < peak(10) + 4 * 2**20  # of 20 MiB more


@pytest.mark.parametrize(
    "stored, options, cause",
    [
        *(({}, option, option.split()[0]) for option in ("--resize 9", "--blur 3", "--auto otsu", "--preview")),
        ({}, "--mask mask.png --points p.csv --contours c.svg", "--mask or --points or --contours"),
        ({"extratags": [(274, "H", 1, 6, False)]}, "", "stored turned"),
        ({"compression": "zlib", "rowsperstrip": 1100}, "", "strips or rows of tiles that are over it too"),
    ],
)
def test_what_cannot_be_streamed_is_refused_by_name(tmp_path, monkeypatch, capsys, lower_limit, stored, options, cause):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("in.tif", RGB, **stored)
    before = tree(save(tmp_path / "mask.png", RGB[:9]).parent)
    lower_limit()
    assert call("in.tif", "-o", "edges.tif", *options.split()) == 1
    assert cause in capsys.readouterr().err and tree(tmp_path) == before


@pytest.mark.parametrize(
    "stored, ending, cause",
    [({"tile": (32, 32), "compression": "zlib"}, bytes(210), "is corrupt or truncated"), ({}, b"", "is truncated")],
    ids=["tile", "rows"],
)
def test_damage_is_named_and_leaves_no_output(tmp_path, capsys, lower_limit, stored, ending, cause):
    tifffile.imwrite(source := tmp_path / "in.tif", RGB, **stored)
    source.write_bytes(source.read_bytes()[:-210] + ending)
    lower_limit()
    assert call(source, "-o", tmp_path / "edges.tif") == 1
    assert cause in capsys.readouterr().err and set(tree(tmp_path)) == {"in.tif"}


def test_a_worker_leaves_a_large_file_to_the_process_that_runs_the_device(tmp_path, monkeypatch):
    """Workers have the real limit. To save time, only the first rows are read, and are written as they are."""
    source, streamed = save(tmp_path / "in" / "small.png", RGB).with_name("large.tif"), []
    tiles = (None if number else np.ones((512, 512), np.uint8) for number in range(44 * 44))
    tifffile.imwrite(source, tiles, shape=(22_400, 22_400), dtype=np.uint8, tile=(512, 512))

    def first_rows(picture, settings):
        streamed.append(picture.shape)
        return batch.Stripes((8, 22_400), iter([picture[:8, :, :][..., 0]]))

    monkeypatch.setattr("taichi_canny.cli.convert.streaming.streamed_edges", first_rows)
    assert call(tmp_path / "in", "-o", tmp_path / "out", "--workers", 1) == 0
    assert streamed == [(22_400, 22_400, 1)] and decode(tmp_path / "out/large.png").sum() == 8 * 512
    assert_holds(tmp_path / "out/small.png", canny(RGB))
