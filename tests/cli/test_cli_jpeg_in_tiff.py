"""JPEG inside a TIFF as libtiff and GDAL write it: with no marker that names its colours, so that a decoder guesses."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from picture_files import read, tiff

from taichi_canny.cli.files.pictures import PictureFile

SIDE = 32


def unmarked_jpeg(samples, bits):
    plain = {"colorspace": "unknown", "outcolorspace": "unknown"}
    return imagecodecs.jpeg8_encode(np.ascontiguousarray(samples), level=100, bitspersample=bits, **plain)


def as_gdal_writes(pixels, bits, photometric, planarconfig):
    """A picture that is one tile high and two wide."""
    stored = np.moveaxis(pixels, 2, 0) if planarconfig == "separate" else pixels
    planes = stored if planarconfig == "separate" else [stored]
    tiles = (unmarked_jpeg(tile, bits) for plane in planes for tile in np.split(plane, 2, axis=1))
    form = {"shape": stored.shape, "dtype": stored.dtype, "tile": (SIDE, SIDE), "planarconfig": planarconfig}
    file = io.BytesIO(tiff(tiles, compression="jpeg", bitspersample=bits, photometric=photometric, **form))
    with tifffile.TiffFile(file, mode="r+") as written:  # tifffile says YCbCr for RGB
        written.pages.first.tags["PhotometricInterpretation"].overwrite(photometric)
    return file


@pytest.mark.parametrize("bits, dtype", [(8, np.uint8), (12, np.uint16)])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    "photometric, bands", [(tifffile.PHOTOMETRIC.MINISBLACK, (1, 2, 3)), (tifffile.PHOTOMETRIC.RGB, None)], ids=str
)
def test_samples_that_are_not_ycbcr_are_read_as_stored(bits, dtype, planarconfig, photometric, bands):
    # JPEG loses a flat colour only to rounding.
    pixels = np.array([[[200, 30, 60], [10, 90, 250]]], dtype).repeat(SIDE, 0).repeat(SIDE, 1) << bits - 8
    picture = PictureFile(as_gdal_writes(pixels, bits, photometric, planarconfig), bands=bands).read(0, None)
    assert picture.white == 2**bits - 1
    assert_allclose(picture.pixels[0].astype(int), pixels, atol=1)


def test_gray_bands_that_a_jfif_marker_calls_ycbcr_are_converted_back():
    pixels = np.full((SIDE, SIDE, 3), [200, 30, 60], np.uint8)
    tile = imagecodecs.jpeg8_encode(pixels, level=100)
    form = {"shape": pixels.shape, "dtype": pixels.dtype, "tile": (SIDE, SIDE), "planarconfig": "contig"}
    contents = tiff(iter([tile]), compression="jpeg", photometric="minisblack", **form)
    assert_allclose(read(contents, bands=(1, 2, 3)).astype(int), pixels, atol=2)


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_a_tile_that_a_sparse_file_leaves_out_is_black(planarconfig):
    pixels = np.full((SIDE, 2 * SIDE, 3), [200, 30, 60], np.uint8)
    file = as_gdal_writes(pixels, 8, tifffile.PHOTOMETRIC.RGB, planarconfig)
    file.seek(0)
    with tifffile.TiffFile(file, mode="r+") as written:
        for tag in (written.pages.first.tags[name] for name in ("TileOffsets", "TileByteCounts")):
            tag.overwrite([0 if tile % 2 else value for tile, value in enumerate(tag.value)])
    pixels[:, SIDE:] = 0
    assert_allclose(read(file.getvalue()).astype(int), pixels, atol=1)
