"""JPEG 2000. Pillow and imagecodecs each misread some forms in silence, so the header chooses between them.

Pillow rounds deep colour to 8 bits, and overflows: white turns black. It shifts a palette whose colours repeat, and
misplaces subsampled colour unless the steps divide every tile evenly. Both are asked only for the channels as they are
stored, and the boxes then say which are colour and which is alpha.
"""

import io
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from taichi_canny.cli.files.batch import band_indices, check_size, needs_bands
from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.readers.jpeg2000_boxes import (
    ALPHA,
    CMYK,
    COLOUR,
    GRAY,
    PREMULTIPLIED_ALPHA,
    SRGB,
    SYCC,
    Boxes,
    read_boxes,
)
from taichi_canny.cli.files.readers.jpeg2000_header import FULL, Header, read_header
from taichi_canny.cli.files.samples import Decoder, Samples, eight_bit
from taichi_canny.cli.files.truncation import refuse_if_cut_short

_USUAL_SUBSAMPLING = ([FULL, (2, 2), (2, 2)], [FULL, (2, 1), (2, 1)])  # 4:2:0 and 4:2:2
# Neither decoder turns these into RGB.
_UNSUPPORTED_SPACES = {9: "PhotoYCC", 11: "CMY", 13: "YCCK", 14: "Lab", 19: "Jab", 24: "e-sYCC"}
_UNSUPPORTED_SPACES |= dict.fromkeys((1, 3, 4, 22, 23), "a YCbCr other than sYCC")
# The numbers of channels that Pillow decodes in each space.
_PILLOW_COUNTS = {None: (1, 2, 3, 4), GRAY: (1, 2), SRGB: (3, 4), SYCC: (3, 4), CMYK: (4,)}


class _Channels(NamedTuple):
    """Which of the stored ones are the picture."""

    colours: list[int]
    alpha: int | None = None
    space: str = "RGB"
    matte: str | None = None


def pages(file: BinaryIO, bands: tuple[int, ...] | None) -> list[Decoder]:
    refuse_if_cut_short(file)
    boxes = read_boxes(file.read())
    header = read_header(boxes.plain_file, boxes.codestream_start)
    check_size(*header.size)
    if boxes.space in _UNSUPPORTED_SPACES:
        raise unsupported(f"JPEG 2000 pictures in {_UNSUPPORTED_SPACES[boxes.space]}")
    bits = boxes.palette_bits + header.bits[1:] if boxes.palette_bits else header.bits
    channels = _Channels(band_indices(bands, len(bits))) if bands else _declared_channels(boxes, header, len(bits))
    return [partial(_decode, boxes, header, bits, channels)]


def _declared_channels(boxes: Boxes, header: Header, count: int) -> _Channels:
    colour_count = 1 if boxes.space == GRAY or count < 3 else 4 if boxes.space == CMYK and count > 3 else 3
    places = {role.colour: role.channel for role in boxes.roles if role.kind == COLOUR}
    colours = [places.get(place + 1, place) for place in range(colour_count)]
    if colours != sorted(colours) and (boxes.space == SYCC or header.is_subsampled):
        raise unsupported("JPEG 2000 pictures with YCC in another order")

    alphas = {role.channel: role.kind for role in boxes.roles if role.kind in (ALPHA, PREMULTIPLIED_ALPHA)}
    # FFmpeg and imagecodecs do not declare their alpha. Mapping programs do, and their extra band is often infrared.
    if not (boxes.roles or boxes.is_georeferenced or header.is_by_gdal) and (colour_count, count) in ((1, 2), (3, 4)):
        alphas = {colour_count: ALPHA}
    is_colour = boxes.space in (SRGB, SYCC, CMYK) or len(places) > 1
    if not is_colour and count - len(alphas) > colour_count + 1:
        raise needs_bands(count)
    alpha, kind = next(iter(alphas.items()), (None, None))
    matte = "black" if kind == PREMULTIPLIED_ALPHA else None
    return _Channels(colours, alpha, "CMYK" if colour_count == 4 else "RGB", matte)


def _decode(boxes: Boxes, header: Header, bits: list[int], channels: _Channels) -> Samples:
    if _suits_pillow(boxes, header):
        values, white = _by_pillow(boxes.plain_file, bits), 255
    elif feature := _misread_by_imagecodecs(boxes, header, bits):
        raise unsupported(f"JPEG 2000 pictures with {feature}")
    else:
        values, white = _by_imagecodecs(boxes.plain_file, bits[0]), 2 ** min(bits[0], 16) - 1
    is_whole = channels.colours == list(range(len(bits)))  # the usual case, which needs no copy
    colour = values if is_whole else values.take(channels.colours, axis=2)
    alpha = None if channels.alpha is None else values[..., channels.alpha]
    orientation = pillow.orientation({"xmp": boxes.xmp})
    return Samples(colour, white, alpha, channels.space, channels.matte, orientation)


def _suits_pillow(boxes: Boxes, header: Header) -> bool:
    depths = set(header.bits)
    is_known = not boxes.palette_bits and len(header.bits) in _PILLOW_COUNTS.get(boxes.space, ())
    return is_known and header.divides_evenly and (depths == {8} or (len(depths) > 1 and max(depths) <= 8))


def _misread_by_imagecodecs(boxes: Boxes, header: Header, bits: list[int]) -> str | None:
    if len(set(bits)) > 1:
        return f"channels of {', '.join(map(str, bits))} bits"
    if header.is_signed and (header.is_subsampled or boxes.space == SYCC):
        return "signed YCC"
    if not header.is_subsampled:
        return None
    # It takes any three subsampled components for sYCC, and undoes no other subsampling.
    is_ycc = boxes.space == SYCC or (boxes.space is None and len(header.steps) == 3)
    is_usual = header.steps[:3] in _USUAL_SUBSAMPLING and set(header.steps[3:]) <= {FULL}
    if not (is_ycc and is_usual):
        return "this subsampling"
    return "subsampling and an odd origin" if header.has_odd_origin else None


def _by_pillow(contents: bytes, bits: list[int]) -> np.ndarray:
    """Pillow shifts each channel up to 8 bits, so that GDAL's alpha of 1 bit would be only half opaque."""
    values = np.atleast_3d(np.asarray(pillow.open_image(io.BytesIO(contents))))
    if set(bits) == {8}:
        return values
    return np.dstack([eight_bit(values[..., number] >> 8 - depth, 2**depth - 1) for number, depth in enumerate(bits)])


def _by_imagecodecs(contents: bytes, bits: int) -> np.ndarray:
    import imagecodecs

    values = np.atleast_3d(imagecodecs.jpeg2k_decode(contents, planar=False))
    if values.dtype.kind == "i":  # viewers show 0 as mid-gray
        values = values.astype(np.int64) + 2 ** (bits - 1)
    return values >> max(bits - 16, 0)
