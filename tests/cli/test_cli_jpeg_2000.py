"""The forms of JPEG 2000 that one decoder or the other misreads."""

import struct
from fractions import Fraction

import imagecodecs
import numpy as np
import pytest
from command_line import blobs
from numpy.testing import assert_allclose, assert_array_equal
from picture_files import jpeg_2000, read

from taichi_canny.cli.errors import FileError

RGB = blobs(0, 45, 61)
SRGB, SYCC, EXTENDED_SYCC = 16, 18, 24


def subsampled(luma, pixel_format, red=0):
    """Lossless, by FFmpeg. `red` is added to the red difference of the right half, from an even column on."""
    av = pytest.importorskip("av")
    height, width = luma.shape
    frame = av.VideoFrame(width, height, pixel_format)
    for number, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, luma.dtype).reshape(plane.height, -1)[:, : plane.width]
        middle = 1 << frame.format.components[0].bits - 1
        rows[:] = (luma, middle, middle, 2 * middle - 1)[number]
        if number == 2:
            rows[:, width // 4 :] += red
    encoder = av.CodecContext.create("jpeg2000", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = width, height, pixel_format, Fraction(1)
    encoder.options = {"pred": "dwt53"}
    return bytes(encoder.encode(frame)[0])


def with_depths(values, depths):
    """The encoder has one depth for all channels. Each is stored around its middle, so only that need move."""
    stored_bits = 8 * values.itemsize
    centred = (values + 2 ** (stored_bits - 1) - 2 ** (np.array(depths) - 1)).astype(values.dtype)
    contents = bytearray(imagecodecs.jpeg2k_encode(centred, level=0, codecformat="j2k", mct=False))
    contents[42 : 42 + 3 * len(depths) : 3] = [depth - 1 for depth in depths]
    return bytes(contents)


def box(name, data):
    return struct.pack(">I4s", 8 + len(data), name) + data


def numbered_space(number):
    return box(b"colr", struct.pack(">B2xI", 1, number))


def linear_profile():
    primaries = [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1]
    profile = imagecodecs.cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0)
    return box(b"colr", b"\2\0\0" + profile)


def channel_order(*colours):
    """The colour in each place, counted from 1, or 0 for alpha."""
    roles = [struct.pack(">3H", place, colour == 0, colour) for place, colour in enumerate(colours)]
    return box(b"cdef", struct.pack(">H", len(colours)) + b"".join(roles))


def with_boxes(contents, *boxes):
    """In place of all that follows the size in the file's header."""
    header, colour, codestream = (contents.index(name) - 4 for name in (b"jp2h", b"colr", b"jp2c"))
    return contents[:header] + box(b"jp2h", contents[header + 8 : colour] + b"".join(boxes)) + contents[codestream:]


def with_bytes(contents, changes):
    """By their place in the codestream."""
    changed, start = bytearray(contents), contents.index(b"jp2c") + 4
    for place, value in changes.items():
        changed[start + place] = value
    return bytes(changed)


def ramp(bits, height, width):
    """From black to white, and unlike in every row."""
    return np.linspace(0, 2**bits - 1, height * width).reshape(height, width).astype("u1" if bits == 8 else "u2")


@pytest.mark.parametrize("size", [(16, 32), (17, 33), (16, 259)], ids=str)
@pytest.mark.parametrize("form", ["yuv420p", "yuv422p", "yuva420p"])
@pytest.mark.parametrize("bits", [8, 10, 16])
def test_subsampled_gray_keeps_every_level(form, bits, size):
    luma = ramp(bits, *size)
    contents = subsampled(luma, form if bits == 8 else f"{form}{bits}le")
    assert_array_equal(read(contents), np.dstack([luma] * 3), strict=True)


@pytest.mark.parametrize("width", [32, 33])
@pytest.mark.parametrize("form, dtype", [("yuv420p", "u1"), ("yuv422p", "u1"), ("yuv420p10le", "u2")])
def test_subsampled_colour_lies_in_its_place(form, dtype, width):
    expected = np.full((17, width, 3), 100.0)
    expected[:, 16:] += np.multiply(50, [1.402, -0.714, 0])  # by the standard's matrix, which decoders round
    assert_allclose(read(subsampled(np.full((17, width), 100, dtype), form, red=50)), expected, atol=1)


def test_a_rare_subsampling_is_read_where_it_divides_the_picture_and_else_refused():
    assert_array_equal(read(subsampled(ramp(8, 16, 32), "yuv410p"))[..., 0], ramp(8, 16, 32))
    with pytest.raises(FileError, match="JPEG 2000 pictures with this subsampling are not supported"):
        read(subsampled(ramp(8, 16, 34), "yuv410p"))


def test_an_alpha_of_one_bit_is_opaque_or_clear():
    is_opaque = RGB[..., :1] > 128
    contents = with_depths(np.dstack([RGB, is_opaque]), [8, 8, 8, 1])
    assert_array_equal(read(contents), np.where(is_opaque, RGB, 255))


def test_channels_of_five_and_six_bits_reach_white():
    values = np.array([[[31, 63, 31], [0, 21, 10]]], np.uint8)
    assert_array_equal(read(with_depths(values, [5, 6, 5])), [[255, 255, 255], [0, 85, 82]])


def test_deep_channels_of_unlike_depths_are_refused():
    with pytest.raises(FileError, match="with channels of 12, 12, 12, 8 bits are not supported"):
        read(with_depths(np.dstack([RGB, RGB[..., 0]]).astype(np.uint16), [12, 12, 12, 8]))


@pytest.mark.parametrize("values", [RGB, RGB * np.uint16([200])], ids=["8", "16"])
@pytest.mark.parametrize("space", [numbered_space(SRGB), linear_profile()], ids=["srgb", "profile"])
def test_channels_are_put_in_order_and_no_profile_is_applied(values, space):
    opaque = np.full_like(values[..., 0], np.iinfo(values.dtype).max)
    assert_array_equal(read(with_boxes(jpeg_2000(values), space)), values)
    assert_array_equal(read(with_boxes(jpeg_2000(values[..., ::-1]), space, channel_order(3, 2, 1))), values)
    assert_array_equal(
        read(with_boxes(jpeg_2000(np.dstack([opaque, values])), space, channel_order(0, 1, 2, 3))), values
    )


def test_a_profile_does_not_hide_that_the_samples_are_ycc():
    luma = ramp(10, 16, 32)
    contents = with_boxes(subsampled(luma, "yuv444p10le"), numbered_space(SYCC), linear_profile())
    assert_array_equal(read(contents), np.dstack([luma] * 3))


def test_a_tile_that_is_larger_than_the_picture_need_not_divide_evenly():
    odd_tile_width = {27: 1}
    assert_array_equal(
        read(with_bytes(subsampled(ramp(8, 16, 32), "yuv411p"), odd_tile_width))[..., 0], ramp(8, 16, 32)
    )


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda contents: with_boxes(contents, numbered_space(SRGB)), "with this subsampling"),
        (lambda contents: with_boxes(contents, numbered_space(EXTENDED_SYCC)), "in e-sYCC"),
        (lambda contents: with_bytes(contents, dict.fromkeys((42, 45, 48), 0x80 + 9)), "with signed YCC"),
        (lambda contents: with_bytes(contents, {11: 33, 19: 1}), "with subsampling and an odd origin"),
    ],
    ids=["subsampled-rgb", "e-sycc", "signed", "odd-origin"],
)
def test_colour_that_both_decoders_misread_is_refused(change, cause):
    with pytest.raises(FileError, match=f"JPEG 2000 pictures {cause} are not supported"):
        read(change(subsampled(ramp(10, 16, 32), "yuv420p10le")))
