"""Files that Pillow alone would read wrongly, and with no error, give their true pixels or are refused."""

import cv2
import numpy as np
import pytest
from command_line import call
from drawings import COLUMN_7, NOTHING, step
from numpy.testing import assert_array_equal
from picture_files import chunk, encode, orientation, read, tiff, with_chunks
from PIL import Image
from sample_pictures import assert_holds, blobs, save, save_with_opencv, tree

from taichi_canny.cli.errors import FileError

RGB = blobs()
GRAY = RGB[..., 0]
TWELVE_BITS = RGB.astype(np.uint16) * 16 + blobs(1) % 16
SMALL = np.stack([blobs(seed, 8, 9) for seed in range(3)])
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
# tifffile reads an uncompressed TIFF in one piece, and any other strip by strip.
both_decoders = pytest.mark.parametrize("compression", [None, "zlib"])
both_orders = pytest.mark.parametrize("byteorder", "<>")


def animation(format_name):
    first, *others = map(Image.fromarray, SMALL)
    return encode(first, format_name, save_all=True, append_images=others, loop=0, duration=40)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "contents",
    [
        *(pytest.param(animation(name), id=name) for name in ("GIF", "PNG", "WEBP", "TIFF")),
        pytest.param(tiff(SMALL, photometric="rgb"), id="directories-last"),
        pytest.param(tiff(SMALL, photometric="rgb", bigtiff=True), id="BigTIFF"),
        pytest.param(tiff(SMALL, photometric="rgb", compression="lzw", rowsperstrip=2), id="strips"),
        pytest.param(tiff(SMALL, photometric="rgb", compression="jpeg"), id="JPEG-pages"),
        pytest.param(tiff(SMALL[..., 0], photometric="minisblack", compression="jpeg"), id="gray-JPEG-pages"),
        pytest.param(tiff(SMALL, imagej=True, byteorder=">"), id="ImageJ"),
    ],
)
def test_a_file_cut_at_any_byte_is_refused_or_has_lost_no_pixel(contents):
    whole = read(contents)
    assert len(whole) == 3
    for length in range(len(contents)):
        try:
            pixels = read(contents[:length])
        except FileError:
            continue
        assert_array_equal(pixels, whole, f"cut at {length}")


@pytest.mark.parametrize("bare", [False, True])
def test_a_tiled_jpeg_2000_cut_at_any_byte_is_refused(bare):
    contents = encode(np.arange(256, dtype=np.uint8).reshape(16, 16), "JPEG2000", no_jp2=bare, tile_size=(8, 8))
    assert read(contents).max() == 255
    for length in range(len(contents) - 2):  # the last marker holds no pixel
        with pytest.raises(FileError):
            read(contents[:length])


@pytest.mark.parametrize("imagej", [True, False])
def test_a_stack_with_one_directory_is_not_read_as_its_first_page(imagej):
    with pytest.raises(FileError, match="lists only its first page"):
        read(tiff(np.stack([GRAY] * 2), imagej=imagej, truncate=True))


def test_a_page_split_from_a_stack_is_read():
    assert_array_equal(read(tiff(GRAY, description="ImageJ=1.54\nimages=5\n", metadata=None)), GRAY)


@both_decoders
@both_orders
@pytest.mark.parametrize("dtype, black", [("int8", -128), ("int16", -100), ("int32", -100), ("float32", -100)])
def test_signed_and_float_samples_keep_their_values(dtype, black, byteorder, compression):
    contents = tiff((GRAY.astype(int) + black).astype(dtype), byteorder=byteorder, compression=compression)
    assert_array_equal(read(contents, (black, black + 255)), GRAY.astype(int) * (257 if dtype == "float32" else 1))
    if dtype == "int16":
        assert_array_equal(read(contents), GRAY.astype(np.int16) + black, strict=True)
        return
    with pytest.raises(FileError, match="--value-range"):
        read(contents)


@both_decoders
def test_unsigned_32_bit_samples_do_not_turn_negative(compression):
    contents = tiff(GRAY.astype(np.uint32) * 0x01010101, compression=compression)
    assert_array_equal(read(contents, (0, 2**32 - 1)), GRAY.astype(int) * 257)


@both_decoders
@pytest.mark.parametrize("pixels", [GRAY, TWELVE_BITS[..., 0]], ids=["8-bit", "16-bit"])
def test_zero_may_be_white(pixels, compression):
    assert_array_equal(read(tiff(~pixels, photometric="miniswhite", compression=compression)), pixels)


@both_decoders
@both_orders
def test_16_bit_colour_may_be_stored_as_planes(byteorder, compression):
    contents = tiff((TWELVE_BITS << 4).transpose(2, 0, 1), byteorder=byteorder, compression=compression, **PLANES)
    assert_array_equal(read(contents), TWELVE_BITS << 4)


@both_decoders
@both_orders
def test_value_range_reads_every_bit_of_each_colour_page(byteorder, compression):
    pages = np.stack([TWELVE_BITS, 4095 - TWELVE_BITS])
    turned = [(274, "H", 1, 6, False)]
    contents = tiff(pages, photometric="rgb", byteorder=byteorder, compression=compression, extratags=turned)
    assert_array_equal(read(contents, (0, 4095)), np.rot90(pages, -1, (1, 2)))


def test_value_range_reads_every_bit_of_a_turned_colour_png():
    exif = chunk(b"eXIf", orientation(6).tobytes()[6:])
    contents = with_chunks(cv2.imencode(".png", TWELVE_BITS[..., ::-1])[1].tobytes(), exif)
    assert_array_equal(read(contents, (0, 4095)), np.rot90(TWELVE_BITS, -1))


# Sobel gives 4 times the step, and the strong threshold is 200 * 4095 / 255 = 3211.8.
@pytest.mark.parametrize("right, expected", [(1803, COLUMN_7), (1802, NOTHING)])
def test_12_bit_colour_meets_the_threshold_exactly(tmp_path, right, expected):
    save_with_opencv(tmp_path / "in.png", np.dstack([step(1000, right, np.uint16), NOTHING, NOTHING]))
    assert call(tmp_path / "in.png", "-o", tmp_path / "edges.png", "--value-range", 0, 4095) == 0
    assert_holds(tmp_path / "edges.png", expected)


def test_value_range_is_refused_where_the_low_bits_are_out_of_reach():
    contents = tiff(TWELVE_BITS[..., [0, 1, 2, 2]], photometric="separated")
    with pytest.raises(FileError, match="this kind of 16-bit colour"):
        read(contents, (0, 4095))


@pytest.mark.parametrize("pixels", [RGB, GRAY], ids=["colour", "gray"])
def test_a_picture_that_is_closed_before_its_last_row_is_refused(tmp_path, capsys, pixels):
    jpeg, header = encode(pixels, "JPEG", quality=95), encode(pixels, "PNG")[:33]
    (tmp_path / "a.jpg").write_bytes(jpeg[: len(jpeg) * 3 // 4] + jpeg[-2:])
    (tmp_path / "b.png").write_bytes(header + encode(pixels[:20], "PNG")[33:])
    save(tmp_path / "gray.jpg", np.full_like(pixels, 128))
    save(tmp_path / "black.png", pixels * 0)
    assert call(tmp_path, "-o", tmp_path / "out") == 1
    assert capsys.readouterr().err.count("is truncated") == 2
    assert set(tree(tmp_path / "out")) == {"gray.png", "black.png"}


@pytest.mark.parametrize("zeros", [1, 2, 100])
def test_zeros_may_stand_for_a_jpegs_end_marker_but_not_for_its_pixels(zeros):
    for seed in range(20):
        jpeg = encode(blobs(seed), "JPEG", quality=100)
        assert_array_equal(read(jpeg[:-2] + bytes(zeros)), read(jpeg))
    with pytest.raises(FileError, match="truncated"):
        read(jpeg[:-900] + bytes(900 + zeros))


def test_an_unsupported_picture_without_a_suffix_is_named(tmp_path, capsys):
    (tmp_path / "IM0001").write_bytes(bytes(128) + b"DICM")
    save(tmp_path / "a.png", RGB)
    assert call(tmp_path, "-o", tmp_path / "out") == 1
    assert "IM0001: DICOM pictures are not supported" in capsys.readouterr().err
