"""Picture files as bytes, in forms that Pillow cannot write too, and what the command reads from them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from taichi_canny.cli.files.pictures import PictureFile


def read(contents, value_range=None, bands=None):
    picture = PictureFile(io.BytesIO(contents), bands=bands)
    return np.stack([picture.read(page, value_range).pixels[0] for page in picture.pages]).squeeze()


def over_white(colour, alpha):
    white = 65535 if colour.dtype == np.uint16 else 255
    cover = (alpha if colour.ndim == 2 else alpha[..., None]) / 255
    return np.rint(colour * cover + white * (1 - cover)).astype(np.min_scalar_type(white))


def orientation(number):
    exif = Image.Exif()
    exif[0x0112] = number
    return exif


def encode(pixels, format_name, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), format_name, **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def jpeg_2000(pixels, **options):
    return imagecodecs.jpeg2k_encode(np.ascontiguousarray(pixels), level=0, codecformat="jp2", **options)


def no_data_tag(text):
    """As tifffile's `extratags`."""
    return [] if text is None else [(42113, "s", 0, text, False)]


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(width, height, bits, colour_type, rows, transparency=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    key = chunk(b"tRNS", transparency) if transparency else b""
    return b"\x89PNG\r\n\x1a\n" + header + key + pixels + chunk(b"IEND", b"")


def with_chunks(png, chunks, last=False):
    position = -12 if last else 33  # before IEND, or after IHDR
    return png[:position] + chunks + png[position:]


def netpbm(pixels, white, is_text=False):
    header = f"P{pixels.ndim + (0 if is_text else 3)}\n{pixels.shape[1]} {pixels.shape[0]}\n{white}\n".encode()
    if is_text:
        return header + b"# a remark\n" + " ".join(map(str, pixels.ravel())).encode() + b"\n"
    return header + pixels.astype(">u2" if white > 255 else "u1").tobytes()


def bmp(words, *masks, top_down=False):
    """Three masks follow the short header. Four are part of the long one."""
    height, width = words.shape
    fields = struct.pack(f"<{len(masks)}I", *masks) + (bytes(52) if len(masks) == 4 else b"")
    size = 108 if len(masks) == 4 else 40
    header = struct.pack("<IiiHHI20x", size, width, -height if top_down else height, 1, 8 * words.itemsize, 3) + fields
    rows = b"".join(row.tobytes() + bytes(-row.nbytes % 4) for row in (words if top_down else words[::-1]))
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(rows), 14 + len(header)) + header + rows


def psd(planes, mode=3, packed=False, layer_count=None, palette=b"", resources=None):
    """The layers themselves are left out, as only the merged picture is read."""
    height, width = planes[0].shape
    bits = 1 if planes[0].dtype == bool else 8 * planes[0].itemsize
    header = b"8BPS" + struct.pack(">H6xHIIHH", 1, len(planes), height, width, bits, mode)
    blocks = b"".join(b"8BIM" + struct.pack(">H2xI", key, len(data)) + data for key, data in (resources or {}).items())
    layers = b"" if layer_count is None else struct.pack(">Ih4x", 2, layer_count)
    stored = [np.packbits(plane, 1) if bits == 1 else plane.astype(plane.dtype.newbyteorder(">")) for plane in planes]
    rows = [row.tobytes() for plane in stored for row in plane]
    if packed:
        rows = [imagecodecs.packbits_encode(row) for row in rows]
        rows.insert(0, np.array([len(row) for row in rows], ">u2").tobytes())
    sections = b"".join(struct.pack(">I", len(section)) + section for section in (palette, blocks, layers))
    return header + sections + struct.pack(">H", packed) + b"".join(rows)
