"""The forms of JPEG 2000 that one decoder or the other misreads."""

import struct
from fractions import Fraction

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from picture_files import jpeg_2000, read
from sample_pictures import blobs

from taichi_canny.cli.errors import FileError

RGB = blobs(0, 45, 61)
CMYK, LAB, SRGB, GRAY, SYCC, EXTENDED_SYCC = 12, 14, 16, 17, 18, 24
COLOUR, ALPHA, PREMULTIPLIED_ALPHA, UNSPECIFIED = 0, 1, 2, 65535
both_depths = pytest.mark.parametrize("values", [RGB, RGB * np.uint16([200])], ids=["8", "16"])


def subsampled(luma, pixel_format, red=0, alpha=None):
    """Lossless, by FFmpeg. `red` is added to the red difference of the right half, from an even column on."""
    av = pytest.importorskip("av")
    height, width = luma.shape
    frame = av.VideoFrame(width, height, pixel_format)
    for number, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, luma.dtype).reshape(plane.height, -1)[:, : plane.width]
        middle = 1 << frame.format.components[0].bits - 1
        rows[:] = (luma, middle, middle, alpha or 2 * middle - 1)[number]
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


def channel_order(*colours, other=ALPHA):
    """The colour in each place, counted from 1, or 0 for a channel with the `other` role."""
    roles = [struct.pack(">3H", place, COLOUR if colour else other, colour) for place, colour in enumerate(colours)]
    return box(b"cdef", struct.pack(">H", len(colours)) + b"".join(roles))


def palette(colours):
    count, columns = colours.shape
    depths = bytes([8 * colours.itemsize - 1] * columns)
    entries = colours.astype(colours.dtype.newbyteorder(">")).tobytes()
    uses = b"".join(struct.pack(">HBB", 0, 1, column) for column in range(columns))
    return box(b"pclr", struct.pack(">HB", count, columns) + depths + entries) + box(b"cmap", uses)


def with_geotiff(contents):
    return contents + box(b"uuid", bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03") + b"II*\0")


def with_gml(contents):
    return contents + box(b"asoc", box(b"lbl ", b"gml.data"))


def with_gdals_comment(contents):
    text = b"Created by OpenJPEG version 2.5.0. LOSSLESS settings used"
    first_tile = contents.index(b"\xff\x90\0\x0a")
    changed = bytearray(contents)
    changed[first_tile:first_tile] = struct.pack(">3H", 0xFF64, 4 + len(text), 1) + text
    if (name := contents.find(b"jp2c", 0, first_tile)) > 0:
        changed[name - 4 : name] = bytes(4)  # the box runs to the file's end
    return bytes(changed)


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


@both_depths
@pytest.mark.parametrize("space", [numbered_space(SRGB), linear_profile()], ids=["srgb", "profile"])
def test_channels_are_put_in_order_and_no_profile_is_applied(values, space):
    opaque = np.full_like(values[..., 0], np.iinfo(values.dtype).max)
    assert_array_equal(read(with_boxes(jpeg_2000(values), space)), values)
    assert_array_equal(read(with_boxes(jpeg_2000(values[..., ::-1]), space, channel_order(3, 2, 1))), values)
    assert_array_equal(
        read(with_boxes(jpeg_2000(np.dstack([opaque, values])), space, channel_order(0, 1, 2, 3))), values
    )


@both_depths
@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("as_a_map", [with_geotiff, with_gml, with_gdals_comment])
def test_an_undeclared_channel_is_alpha_except_in_a_map(values, colours, as_a_map):
    colour, white = values[..., :colours], np.iinfo(values.dtype).max
    is_high = RGB[..., :1] > 128
    stored = np.dstack([colour, is_high * values.dtype.type(white)])
    undeclared = with_boxes(jpeg_2000(stored), numbered_space(SRGB if colours == 3 else GRAY))
    assert_array_equal(read(undeclared), np.where(is_high, colour, white).squeeze())
    assert_array_equal(read(as_a_map(undeclared)), colour.squeeze())
    assert_array_equal(read(undeclared, bands=(colours + 1, 1)), stored[..., [colours, 0]])


def test_the_fourth_channel_of_a_bare_codestream_is_alpha_even_from_gdal():
    clear = np.dstack([RGB, np.zeros_like(RGB[..., 0])])
    contents = with_gdals_comment(imagecodecs.jpeg2k_encode(clear, level=0, codecformat="j2k"))
    assert_array_equal(read(contents), np.full_like(RGB, 255))


@both_depths
def test_a_declared_channel_has_its_role(values):
    white = np.iinfo(values.dtype).max
    dark, clear = values // 4, np.zeros_like(values[..., 0])

    def shown(*extras, order):
        return read(with_geotiff(with_boxes(jpeg_2000(np.dstack([dark, *extras])), numbered_space(SRGB), order)))

    assert_array_equal(shown(clear, order=channel_order(1, 2, 3, 0, other=UNSPECIFIED)), dark)
    assert_array_equal(shown(clear, order=channel_order(1, 2, 3, 0)), np.full_like(dark, white))
    assert_array_equal(shown(clear, clear, order=b""), dark)
    third = clear + white // 3
    premultiplied = shown(third, order=channel_order(1, 2, 3, 0, other=PREMULTIPLIED_ALPHA))
    assert_array_equal(premultiplied, dark + (white - white // 3))


@both_depths
@pytest.mark.parametrize("count", [3, 4, 8])
def test_three_or_more_gray_bands_need_a_choice(values, count):
    stored = np.dstack([values, values // 2, values // 3])[..., :count]
    contents = with_boxes(jpeg_2000(stored, planar=False), numbered_space(GRAY))
    with pytest.raises(FileError, match=f"has {count} bands; choose among them with --bands"):
        read(contents)
    assert_array_equal(read(contents, bands=(count, 1, 2)), stored[..., [count - 1, 0, 1]], strict=True)
    with pytest.raises(FileError, match=f"has {count} bands, but --bands asks for band 9"):
        read(contents, bands=(9,))


@pytest.mark.parametrize("index_bits", [4, 8])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("columns, space", [(1, GRAY), (3, SRGB)])
def test_a_palette_may_repeat_its_colours(index_bits, dtype, columns, space, rng):
    colours = rng.integers(0, np.iinfo(dtype).max, (16, columns), dtype)
    colours[:5] = 0
    indices = RGB[..., 0] % 16
    contents = with_boxes(jpeg_2000(indices, bitspersample=index_bits), numbered_space(space), palette(colours))
    assert_array_equal(read(contents), colours[indices].squeeze(), strict=True)


def test_a_palette_may_have_alpha_beside_it_and_be_shorter_than_its_indices(rng):
    colours, indices, is_opaque = rng.integers(0, 255, (9, 3), np.uint8), RGB[..., 0] % 16, RGB[..., 1:2] > 128
    stored = np.dstack([indices, is_opaque * np.uint8(255)])
    contents = with_boxes(jpeg_2000(stored), numbered_space(SRGB), palette(colours))
    assert_array_equal(read(contents), np.where(is_opaque, colours[np.minimum(indices, 8)], 255))
    with pytest.raises(FileError, match="with this palette are not supported"):
        read(with_boxes(jpeg_2000(stored), numbered_space(SRGB), palette(colours * np.uint16(257))))


@pytest.mark.parametrize("dtype, bits, black", [("i2", 16, -100), ("i2", 12, 0), ("u4", 20, 300_000)])
def test_a_value_range_is_in_the_stored_values(dtype, bits, black):
    levels = np.arange(1001).reshape(13, 77)
    contents = jpeg_2000((levels + black).astype(dtype), bitspersample=bits)
    assert_array_equal(read(contents, (black, black + 1000)), levels)


@both_depths
def test_a_profile_can_say_that_the_channels_are_inks(values):
    inks = jpeg_2000(np.dstack([values, np.zeros_like(values[..., 0])]))
    profile = box(b"colr", b"\3\0\0" + bytes(16) + b"CMYK" + bytes(108))
    for space in (numbered_space(CMYK), profile):
        assert_array_equal(read(with_boxes(inks, space)), np.iinfo(values.dtype).max - values)


@both_depths
def test_xmp_turns_the_picture(values):
    xmp = box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + b'<x tiff:Orientation="6"/>')
    assert_array_equal(read(jpeg_2000(values) + xmp), np.rot90(values, -1))


def test_subsampled_colour_may_have_an_alpha_of_one_bit():
    luma = ramp(8, 16, 32)
    contents = with_bytes(subsampled(luma, "yuva420p", alpha=128), {51: 0})  # the middle of 8 bits is 1 in one bit
    assert_array_equal(read(contents), np.dstack([luma] * 3))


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
        (lambda contents: with_boxes(contents, numbered_space(LAB)), "in Lab"),
        (
            lambda contents: with_boxes(contents, numbered_space(SYCC), channel_order(3, 2, 1)),
            "with YCC in another order",
        ),
        (lambda contents: with_bytes(contents, dict.fromkeys((42, 45, 48), 0x80 + 9)), "with signed YCC"),
        (lambda contents: with_bytes(contents, {11: 33, 19: 1}), "with subsampling and an odd origin"),
    ],
    ids=["subsampled-rgb", "e-sycc", "lab", "reordered", "signed", "odd-origin"],
)
def test_colour_that_both_decoders_misread_is_refused(change, cause):
    with pytest.raises(FileError, match=f"JPEG 2000 pictures {cause} are not supported"):
        read(change(subsampled(ramp(10, 16, 32), "yuv420p10le")))
