"""Each way of storing a picture gives the same pixels, or a refusal with its true cause."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from drawings import step
from numpy.testing import assert_array_equal
from peak_memory import traced
from picture_files import (
    bmp,
    chunk,
    encode,
    jpeg_2000,
    netpbm,
    orientation,
    over_white,
    psd,
    raw_png,
    read,
    tiff,
    with_chunks,
)
from PIL import Image, TiffImagePlugin
from programs import run_python
from sample_pictures import blobs

from taichi_canny.cli.convert.discovery import find_inputs
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.cli.files.mask import read_mask
from taichi_canny.cli.files.pictures import PictureFile

RGB = blobs(0, 45, 61)  # an odd width, so that rows are padded
GRAY, ALPHA, SELECTION = (blobs(seed, 45, 61)[..., 0].copy() for seed in (1, 2, 3))
OPAQUE = np.full_like(GRAY, 255)
PLANES = list(RGB.transpose(2, 0, 1))
DEEP = RGB.astype(np.uint16) << 8 | blobs(4, 45, 61)
DEEP[:4, :4] = 65535
PALETTE = blobs(5, 16, 16).reshape(256, 3)


def cases(names, **rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())


def with_tags(contents, **values):
    with tifffile.TiffFile(file := io.BytesIO(contents)) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def pointing_nowhere(contents, code):
    """The TIFF, with the value of one tag placed beyond its end."""
    entry = tifffile.TiffFile(io.BytesIO(contents)).pages[0].tags[code].offset
    return contents[: entry + 8] + struct.pack("<I", 2**30) + contents[entry + 12 :]


# Extra channels


@pytest.mark.parametrize("packed", [False, True], ids=["raw", "packed"])
@pytest.mark.parametrize("selections", [0, 1, 2])
@cases(
    "planes, options, shown",
    rgb=(PLANES, {}, RGB),
    layered=(PLANES, {"layer_count": 2}, RGB),
    flat_without_compatibility=(PLANES, {"resources": {1057: b"\0\0\0\1\0\0"}}, RGB),
    gray=([GRAY], {"mode": 1}, GRAY),
    cmyk=([*PLANES, OPAQUE], {"mode": 4}, RGB),
    indexed=([GRAY], {"mode": 2, "palette": PALETTE.T.tobytes()}, PALETTE[GRAY]),
    bitmap=([GRAY > 127], {"mode": 0}, (GRAY <= 127) * 255),
    deep=(list(DEEP.transpose(2, 0, 1)), {}, DEEP),
)
def test_a_selection_saved_in_a_psd_is_not_shown(planes, options, shown, selections, packed):
    extra = [SELECTION.astype(planes[0].dtype)] * selections
    assert_array_equal(read(psd(planes + extra, packed=packed, **options)), shown)


@pytest.mark.parametrize("merged", [over_white(RGB, ALPHA), RGB], ids=["Photoshop", "ImageMagick"])
def test_a_transparent_psd_is_laid_over_white_once(merged):
    contents = psd([*merged.transpose(2, 0, 1), ALPHA, SELECTION], packed=True, layer_count=-1)
    assert_array_equal(read(contents), over_white(RGB, ALPHA))


def test_an_indexed_psd_may_have_a_transparent_colour():
    contents = psd([GRAY // 64], mode=2, palette=PALETTE.T.tobytes(), resources={1047: b"\0\2"})
    assert_array_equal(read(contents), over_white(PALETTE[GRAY // 64], (GRAY // 64 != 2) * 255))


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("colour", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("bits", [8, 16])
@cases(
    "kinds, extras, alpha",
    opaque=([2], [OPAQUE], OPAQUE),
    alpha=([2], [ALPHA], ALPHA),
    selection_then_alpha=([0, 2], [SELECTION, ALPHA], ALPHA),
)
def test_only_the_alpha_of_a_tiff_is_transparency(kinds, extras, alpha, bits, colour, planarconfig, compression):
    unit = np.uint16([257]) if bits == 16 else np.uint8([1])
    samples = np.dstack([colour, *extras]) * unit
    contents = tiff(
        samples if planarconfig == "contig" else samples.transpose(2, 0, 1),
        photometric="rgb" if colour.ndim == 3 else "minisblack",
        extrasamples=kinds,
        planarconfig=planarconfig,
        compression=compression,
    )
    assert_array_equal(read(contents), over_white(colour * unit, alpha))


def test_premultiplied_colour_is_not_multiplied_again():
    premultiplied = np.rint(RGB * (ALPHA[..., None] / 255)).astype(np.uint8)
    contents = tiff(np.dstack([premultiplied, ALPHA]), photometric="rgb", extrasamples=[1])
    assert_array_equal(read(contents), premultiplied + (255 - ALPHA[..., None]))


def tga(alpha, attribute_type=None):
    contents = encode(np.dstack([RGB, alpha]), "TGA")
    if attribute_type is None:
        return contents
    body, signature = contents[:-26], contents[-18:]
    return body + struct.pack("<H492xBI4x", 495, attribute_type, len(body)) + signature


def words(*channels):
    """8-bit channels as 32-bit words, the first in the lowest byte."""
    return np.ascontiguousarray(np.dstack(channels)).view("<u4")[..., 0]


@cases(
    "contents, shown",
    tga_alpha=(tga(ALPHA), over_white(RGB, ALPHA)),
    tga_declared_alpha=(tga(ALPHA, 3), over_white(RGB, ALPHA)),
    tga_left_at_0=(tga(0 * ALPHA), RGB),
    tga_other_data=(tga(SELECTION, 2), RGB),
    bmp_left_at_0=(bmp(words(RGB[..., ::-1], 0 * ALPHA), 0xFF0000, 0xFF00, 0xFF, 0xFF000000), RGB),
    tiff_infrared=(tiff(np.dstack([RGB, SELECTION]), photometric="rgb", extrasamples=[0]), RGB),
    tiff_selection=(tiff(np.dstack([GRAY, SELECTION]), photometric="minisblack", extrasamples=[0]), GRAY),
    tiff_from_opencv=(cv2.imencode(".tif", np.dstack([RGB[..., ::-1], ALPHA]))[1].tobytes(), over_white(RGB, ALPHA)),
)
def test_a_last_channel_is_transparency_only_where_viewers_take_it_so(contents, shown):
    assert_array_equal(read(contents), shown)


def test_a_mask_may_have_a_saved_selection_but_no_transparency(tmp_path):
    planes = [step(0, 255)] * 3 + [step(0, 255).T]
    (tmp_path / "flat.psd").write_bytes(psd(planes))
    assert_array_equal(read_mask(tmp_path / "flat.psd"), step(0, 255) > 0)
    (tmp_path / "clear.psd").write_bytes(psd(planes, layer_count=-1))
    with pytest.raises(RunError, match="transparent parts"):
        read_mask(tmp_path / "clear.psd")


def test_the_ripples_of_a_jpeg_compressed_tiff_are_not_inside_a_mask(tmp_path):
    inside = GRAY > 127
    (tmp_path / "mask.tif").write_bytes(tiff(inside * np.uint8(255), compression="jpeg"))
    assert_array_equal(read_mask(tmp_path / "mask.tif"), inside)


# One picture in many formats

DEEP_COLOUR = {
    "png": cv2.imencode(".png", DEEP[..., ::-1])[1].tobytes(),
    "png-with-alpha": cv2.imencode(".png", np.dstack([DEEP[..., ::-1], OPAQUE * np.uint16([257])]))[1].tobytes(),
    "tiff": tiff(DEEP),
    "tiff-planes": tiff(DEEP.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", compression="lzw"),
    "ppm": netpbm(DEEP, 65535),
    "text-ppm": netpbm(DEEP, 65535, is_text=True),
    "jpeg-2000": jpeg_2000(DEEP),
    "psd": psd(list(DEEP.transpose(2, 0, 1))),
}


@pytest.mark.parametrize("name", DEEP_COLOUR)
def test_16_bit_colour_keeps_its_bits_in_every_format(name):
    assert_array_equal(read(DEEP_COLOUR[name]), DEEP, strict=True)


@pytest.mark.parametrize("white", [40_000, 65_535])
@pytest.mark.parametrize("name", DEEP_COLOUR)
def test_value_range_reads_every_bit_in_every_format(name, white):
    assert_array_equal(read(DEEP_COLOUR[name], (0, white)), np.minimum(DEEP, white))


def twelve_bit_tiff(pixels):
    """tifffile cannot pack 12 bits in every version, so the rows are packed here and their tags corrected."""
    bits = np.unpackbits(pixels.astype(">u2").reshape(len(pixels), -1, 1).view(np.uint8), axis=2)[..., 4:]
    packed = np.packbits(bits.reshape(len(pixels), -1), axis=1).tobytes()
    contents = tiff(pixels)
    depth = (12,) * 3 if pixels.ndim == 3 else 12
    return with_tags(contents + packed, BitsPerSample=depth, StripOffsets=len(contents), StripByteCounts=len(packed))


@cases(
    "write",
    tiff=twelve_bit_tiff,
    netpbm=lambda pixels: netpbm(pixels, 4095),
    jpeg_2000=lambda pixels: jpeg_2000(pixels, bitspersample=12),
    avif=lambda pixels: imagecodecs.avif_encode(np.ascontiguousarray(pixels), level=100, bitspersample=12),
)
def test_12_bit_samples_keep_their_values_in_every_format(write):
    gray = DEEP[..., 0] >> 4
    batch = PictureFile(io.BytesIO(write(gray))).read(0, None)
    assert batch.white == 4095
    assert_array_equal(batch.pixels.squeeze(), gray)
    assert_array_equal(read(write(gray), (0, 2000)), np.minimum(gray, 2000))
    assert_array_equal(read(write(DEEP >> 4)), DEEP >> 4)


@pytest.mark.parametrize("stored", ["ycbcr", "rgb"])
@pytest.mark.parametrize("cells", [{"rowsperstrip": 16}, {"tile": (16, 32)}], ids=["strips", "tiles"])
def test_12_bit_colour_jpeg_in_a_tiff_keeps_its_bits(stored, cells):
    pixels = np.full((48, 64, 3), [2001, 1003, 3005], np.uint16)  # JPEG loses a flat colour only to rounding
    options = {"outcolorspace": stored, "level": 100}
    contents = tiff(pixels, compression="jpeg", bitspersample=12, compressionargs=options, **cells)
    assert np.abs(read(contents) - pixels.astype(int)).max() <= 1
    assert read(contents).shape == pixels.shape


def test_other_deep_ycbcr_in_a_tiff_is_refused_by_name():
    with pytest.raises(FileError, match="TIFF pictures with YCbCr samples of 16 bits are not supported"):
        read(tiff(DEEP, photometric="ycbcr", subsampling=(1, 1)))


@cases("contents", netpbm=netpbm(GRAY >> 4, 15), jpeg_2000=jpeg_2000(GRAY >> 4, bitspersample=4))
def test_4_bit_gray_reaches_white(contents):
    assert_array_equal(read(contents), (GRAY >> 4) * 17)


def test_a_transparent_16_bit_colour_does_not_hide_its_neighbours():
    pixels = step(0x1234, 0x1235, ">u2").repeat(3, axis=1)
    assert_array_equal(read(raw_png(16, 16, 16, 2, pixels, b"\x12\x34" * 3))[..., 0], step(65535, 0x1235, int))


def test_16_bit_alpha_keeps_its_bits():
    colour, alpha = DEEP[..., 0], DEEP[..., 1]
    contents = tiff(np.dstack([colour, alpha]), photometric="minisblack", extrasamples=[2])
    assert_array_equal(read(contents), np.rint(65535 - (65535 - colour) * (alpha / 65535)))


def test_16_bit_cmyk_keeps_its_bits():
    inks = np.dstack([DEEP, DEEP[::-1, :, 0]])
    expected = np.rint((65535 - DEEP) * (1 - inks[..., 3:] / 65535))
    assert_array_equal(read(tiff(inks, photometric="separated")), expected)


def test_value_range_applies_before_transparency():
    twelve_bits = DEEP >> 4
    contents = tiff(np.dstack([twelve_bits, ALPHA * np.uint16([257])]), photometric="rgb", extrasamples=[2])
    cover = ALPHA[..., None] / 255
    assert_array_equal(read(contents, (0, 4095)), np.rint(twelve_bits * cover + 4095 * (1 - cover)))


# Metadata

PNG, JPEG = encode(RGB, "PNG"), encode(RGB, "JPEG")
LONG_TEXT = zlib.compress(b"x" * 1_200_000)
XMP_TURN = b'<rdf:Description tiff:Orientation="6">'


@pytest.mark.parametrize("last", [False, True], ids=["before", "after"])
@cases(
    "chunks",
    text=chunk(b"zTXt", b"note\0\0" + LONG_TEXT),
    international_text=chunk(b"iTXt", b"note\0\1\0\0\0" + LONG_TEXT),
    profile=chunk(b"iCCP", b"printer\0\0" + LONG_TEXT),
    many_texts=chunk(b"zTXt", b"note\0\0" + zlib.compress(b"x" * 1_000_000)) * 70,
    wrong_checksum=chunk(b"tEXt", b"note\0edited")[:-4] + bytes(4),
    short_resolution=chunk(b"pHYs", b"\0"),
    text_named_like_a_setting=chunk(b"tEXt", b"interlace\0no") + chunk(b"tEXt", b"transparency\0none"),
    broken_xmp=chunk(b"zTXt", b"XML:com.adobe.xmp\0\0nonsense"),
)
def test_metadata_does_not_stop_a_png(chunks, last):
    assert_array_equal(read(with_chunks(PNG, chunks, last)), RGB)


@cases(
    "chunks",
    long_xmp=chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP_TURN + b" " * 2_000_000)),
    plain_xmp=chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP_TURN),
    imagemagick=chunk(
        b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n32\n" + orientation(6).tobytes().hex().encode())
    ),
)
def test_a_png_is_still_turned_by_its_text(chunks):
    assert_array_equal(read(with_chunks(PNG, chunks, last=True)), np.rot90(RGB, -1))


@pytest.mark.parametrize("keyword", [b"note", b"XML:com.adobe.xmp"])
def test_a_bomb_in_a_png_is_never_unpacked(keyword):
    contents = with_chunks(PNG, chunk(b"zTXt", keyword + b"\0\0" + zlib.compress(bytes(50_000_000))) * 40)
    read(PNG)  # so that imports are not counted
    pixels, peak = traced(lambda: read(contents))
    assert_array_equal(pixels, RGB)
    assert peak < 10_000_000


def with_segment(marker, body):
    return JPEG[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + JPEG[2:]


@cases(
    "contents",
    short_profile=with_segment(0xE2, b"ICC_PROFILE\0"),
    short_photoshop_block=with_segment(0xED, b"Photoshop 3.0\x008BIM\4\4"),
    thumbnail=with_segment(0xE1, b"Exif\0\0" + encode(GRAY[:8, :8], "JPEG")),
    trailer=JPEG + b"a motion photo's video",
)
def test_metadata_does_not_stop_a_jpeg(contents):
    assert_array_equal(read(contents), read(JPEG))


def test_xmp_turns_a_jpeg_and_a_tiff():
    assert_array_equal(read(with_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP_TURN)), np.rot90(read(JPEG), -1))
    assert_array_equal(read(tiff(RGB, extratags=[(700, "B", len(XMP_TURN), XMP_TURN, False)])), np.rot90(RGB, -1))


def test_a_lost_tiff_tag_matters_only_if_it_describes_the_pixels(caplog):
    contents = tiff(RGB.astype(np.float32), photometric="rgb", software="a long name")
    assert_array_equal(read(pointing_nowhere(contents, "Software"), (0, 255)), RGB.astype(int) * 257)
    with pytest.raises(FileError, match="directory of page 1 is damaged"):
        read(pointing_nowhere(contents, "SampleFormat"), (0, 255))
    assert not caplog.records


# Terminators

SMALL = blobs(0, 24, 33)
JPEGS = {
    "baseline": encode(SMALL, "JPEG"),
    "gray": encode(SMALL[..., 0], "JPEG"),
    "flat": encode(np.full((24, 33), 128, np.uint8), "JPEG"),
    "cmyk": encode(Image.fromarray(SMALL).convert("CMYK"), "JPEG"),
    "progressive": encode(SMALL, "JPEG", progressive=True),
    "restarts": encode(SMALL, "JPEG", restart_marker_blocks=1),
    "thumbnail": encode(SMALL, "JPEG", exif=b"Exif\0\0" + encode(GRAY[:8, :8], "JPEG")),
}


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_may_lack_its_end_marker(name):
    for lost in (1, 2):
        assert_array_equal(read(JPEGS[name][:-lost]), read(JPEGS[name]))


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_that_lacks_any_more_is_truncated(name):
    for length in range(3, len(JPEGS[name]) - 2):
        with pytest.raises(FileError, match=r"truncated|corrupt"):
            read(JPEGS[name][:length])


@cases(
    "contents, terminator",
    png=(encode(SMALL, "PNG"), 12),
    deep_png=(cv2.imencode(".png", DEEP[:9, :9])[1].tobytes(), 12),
    gif=(encode(SMALL[..., 0], "GIF"), 1),
    jpeg_2000=(encode(SMALL[:9, :9], "JPEG2000"), 2),
    deep_jpeg_2000=(jpeg_2000(DEEP[:9, :9]), 2),
    psd=(psd(list(SMALL[:9, :9].transpose(2, 0, 1)), packed=True), 0),
    ppm=(netpbm(DEEP[:9, :9], 65535), 0),
    bmp=(bmp(words(SMALL[:9, :9], OPAQUE[:9, :9]), 0xFF, 0xFF00, 0xFF0000), 0),
)
def test_other_formats_may_lack_their_terminator_and_no_more(contents, terminator):
    for length in range(len(contents) - terminator, len(contents)):
        assert_array_equal(read(contents[:length]), read(contents))
    for length in range(len(contents) - terminator):
        with pytest.raises(FileError):
            read(contents[:length])


# Variants

RED, GREEN, BLUE = (plane.astype(np.uint32) for plane in PLANES)
FIVE_BITS = (RGB >> 3).astype(int) * 255 // 31
RGB_555 = (RED >> 3 << 10 | GREEN >> 3 << 5 | BLUE >> 3).astype("<u2")


@cases(
    "contents, shown",
    bmp_rgbx=(bmp(words(RGB, SELECTION), 0xFF, 0xFF00, 0xFF0000), RGB),
    bmp_argb=(bmp(words(ALPHA, RGB), 0xFF00, 0xFF0000, 0xFF000000, 0xFF, top_down=True), over_white(RGB, ALPHA)),
    bmp_10_bits=(
        bmp(RED << 22 | GREEN << 12 | BLUE << 2 | 3, 0x3FF00000, 0xFFC00, 0x3FF),
        RGB * np.uint16([4]) + (0, 0, 3),
    ),
    bmp_555=(bmp(RGB_555, 0x7C00, 0x3E0, 0x1F), FIVE_BITS),
    bmp_1555=(
        bmp(RGB_555 | (ALPHA > 127) * np.uint16(0x8000), 0x7C00, 0x3E0, 0x1F, 0x8000),
        over_white(FIVE_BITS, (ALPHA > 127) * 255),
    ),
    tiff_webp=(tiff(RGB, compression="webp", compressionargs={"lossless": True}), RGB),
    tiff_zstd_tiles=(tiff(RGB, compression="zstd", tile=(16, 16)), RGB),
    tiff_jpeg_2000=(tiff(RGB, compression="jpeg2000", compressionargs={"level": 0}), RGB),
    tiff_palette=(tiff(GRAY, colormap=PALETTE.T * np.uint16([257])), PALETTE[GRAY]),
    tiff_8_bit_palette=(tiff(GRAY, colormap=PALETTE.T.astype(np.uint16)), PALETTE[GRAY]),
    tiff_1_bit=(tiff(GRAY > 127, photometric="miniswhite"), (GRAY <= 127) * 255),
    tiff_turned_fax=(encode(GRAY > 127, "TIFF", compression="group3", exif=orientation(8)), np.rot90(GRAY > 127) * 255),
    tiff_cmyk_alpha=(
        tiff(np.dstack([~RGB, ~OPAQUE, ALPHA]), photometric="separated", extrasamples=[2], planarconfig="contig"),
        over_white(RGB, ALPHA),
    ),
)
def test_a_valid_variant_is_read(contents, shown):
    assert_array_equal(read(contents), shown)


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "jpeg"])
def test_a_ycbcr_tiff_is_read_as_by_opencv(compression):
    contents = encode(Image.fromarray(RGB).convert("YCbCr"), "TIFF", compression=compression)
    assert_array_equal(read(contents), cv2.imdecode(np.frombuffer(contents, np.uint8), cv2.IMREAD_COLOR)[..., ::-1])


def test_lab_is_converted_alike_from_tiff_and_psd():
    lab = Image.fromarray(RGB).convert("LAB")
    assert_array_equal(read(encode(lab, "TIFF")), np.asarray(lab.convert("RGB")))
    assert_array_equal(read(psd([np.asarray(band) for band in lab.split()], mode=9)), np.asarray(lab.convert("RGB")))


@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "rgb"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_a_tiff_of_any_real_type_needs_only_a_value_range(dtype, pixels):
    contents = tiff(pixels.astype(dtype), photometric="rgb" if pixels.ndim == 3 else "minisblack")
    assert_array_equal(read(contents, (0, 255)), pixels.astype(int) * (1 if dtype == "int64" else 257))
    with pytest.raises(FileError, match="--value-range"):
        read(contents)


def test_a_tiff_whose_last_directory_links_back_is_read_once():
    contents = tiff(np.stack([GRAY[:2, :2]] * 150), photometric="minisblack")
    pages = tifffile.TiffFile(io.BytesIO(contents)).pages
    link = pages.next_page_offset
    assert len(read(contents[:link] + struct.pack("<I", pages[120].offset) + contents[link + 4 :])) == 150


class BareStream(io.RawIOBase):
    """With no name, descriptor or buffer to be found."""

    def __init__(self, contents):
        source = io.BytesIO(contents)
        self.readinto, self.seek, self.tell = source.readinto, source.seek, source.tell


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_the_pages_of_a_scan_may_be_of_different_kinds_and_be_read_in_any_order(tmp_path, is_on_disk):
    fax, other_fax = Image.fromarray(GRAY > 127), Image.fromarray(ALPHA > 127)
    scan = TiffImagePlugin.AppendingTiffWriter(contents := io.BytesIO())
    for image, compression in ((fax, "group4"), (Image.fromarray(GRAY), "tiff_lzw"), (other_fax, "group3")):
        scan.write(encode(image, "TIFF", compression=compression))
        scan.newFrame()
    (tmp_path / "scan.tif").write_bytes(contents.getvalue())
    with (tmp_path / "scan.tif").open("rb") as file:
        picture = PictureFile(file if is_on_disk else BareStream(file.read()))
        for page, shown in ((2, (ALPHA > 127) * 255), (1, GRAY), (0, (GRAY > 127) * 255), (1, GRAY)):
            assert_array_equal(picture.read(picture.pages[page], None).pixels.squeeze(), shown)


def camera_raw():
    """Laid out as DNG, NEF and ARW are."""
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB[::4, ::4], subfiletype=1, subifds=1, metadata=None)
        writer.write(DEEP[..., 0], photometric="cfa", metadata=None)
    return file.getvalue()


GIANT = {"ImageWidth": 30_000, "ImageLength": 20_000}
SIZE_OF_JPEG = JPEG.index(b"\xff\xc0") + 5


@cases(
    "contents, cause",
    bands=(tiff(np.dstack([GRAY] * 4), photometric="minisblack", planarconfig="contig"), "has 4 bands; choose"),
    band_planes=(tiff(np.stack([GRAY] * 7), photometric="minisblack", planarconfig="separate"), "7 bands"),
    complex=(tiff(GRAY.astype(np.complex64)), "COMPLEXIEEEFP samples"),
    volume=(tiff(np.stack([GRAY] * 5), volumetric=True, tile=(16, 16)), "a volume"),
    compression=(with_tags(tiff(GRAY), Compression=34661), "compression JBIG"),
    colour_space=(with_tags(tiff(RGB), PhotometricInterpretation=32845), "colour space LOGLUV"),
    raw_below_a_preview=(camera_raw(), "camera raw"),
    raw_alone=(tiff(DEEP[..., 0], photometric="cfa"), "camera raw"),
    cr2=(b"II*\0\x10\0\0\0CR\2\0", "camera raw"),
    cr3=(b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
    orf=(b"IIRO\x08\0\0\0", "camera raw"),
    rw2=(b"IIU\0\x18\0\0\0", "camera raw"),
    raf=(b"FUJIFILMCCD-RAW 0201", "camera raw"),
    heic=(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
    heif=(b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
    jpeg_xl=(imagecodecs.jpegxl_encode(RGB), "JPEG XL"),
    boxed_jpeg_xl=(imagecodecs.jpegxl_encode(RGB, usecontainer=True), "JPEG XL"),
    exr=(b"v/1\1\2\0\0\0channels\0", "EXR"),
    radiance=(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 1 +X 1\n\x80\x80\x80\x81", "Radiance HDR"),
    dicom=(bytes(128) + b"DICM\2\0\0\0UL", "DICOM"),
    pam=(cv2.imencode(".pam", RGB)[1].tobytes(), "PAM"),
    colour_pfm=(b"PF\n1 1\n-1\n" + bytes(12), "colour PFM"),
    deep_jpeg=(imagecodecs.jpeg8_encode(DEEP >> 4, bitspersample=12), "12-bit JPEG"),
    jpeg_in_bmp=(encode(RGB, "BMP")[:30] + b"\4" + encode(RGB, "BMP")[31:], "not supported .*BMP compression"),
    float_psd=(psd([GRAY.astype(np.float32)], mode=1), "32-bit PSD"),
    unmerged_psd=(psd([OPAQUE] * 3, layer_count=2, resources={1057: b"\0\0\0\1\0\0"}), "no merged picture"),
    giant_tiff=(with_tags(tiff(GRAY), **GIANT), "30000x20000 is over the limit"),
    giant_psd=(psd(PLANES)[:14] + struct.pack(">II", 20_000, 30_000) + psd(PLANES)[22:], "30000x20000 is over"),
    giant_bmp=(bmp(RED, 1, 2, 4)[:18] + struct.pack("<ii", 30_000, -20_000) + bmp(RED, 1, 2, 4)[26:], "30000x20000"),
    giant_jpeg=(JPEG[:SIZE_OF_JPEG] + struct.pack(">HH", 20_000, 30_000) + JPEG[SIZE_OF_JPEG + 4 : -2], "30000x20000"),
    giant_ppm=(b"P6 30000 20000 65535\n", "30000x20000 is over the limit"),
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_what_cannot_be_read_is_refused_with_its_cause(contents, cause):
    with pytest.raises(FileError, match=cause) as refusal:
        read(contents)
    assert "corrupt" not in str(refusal.value)


def test_a_tiff_is_known_by_its_signature_whatever_it_holds(tmp_path):
    (tmp_path / "scan").write_bytes(tiff(GRAY.astype(np.float64)))
    (tmp_path / "notes").write_text("II. Methods")
    assert list(find_inputs([tmp_path], tmp_path / "out", None).files) == [tmp_path / "scan"]


def test_ordinary_pictures_load_no_further_decoder(tmp_path):
    (tmp_path / "a").write_bytes(PNG)
    (tmp_path / "b").write_bytes(JPEG)
    program = """
import sys
from taichi_canny.cli.files.pictures import PictureFile
print([PictureFile(open(name, "rb")).read(0, None).white for name in sys.argv[1:]])
print({"tifffile", "imagecodecs", "taichi_canny.planning"} & set(sys.modules))
"""
    output = run_python("-c", program, tmp_path / "a", tmp_path / "b").stdout
    assert output.splitlines() == ["[255, 255]", "set()"]
