"""JPEG 2000. Pillow and imagecodecs each misread some forms in silence, so the header chooses between them.

Pillow rounds deep colour to 8 bits, and overflows: white turns black. It shifts a palette whose colours repeat, and
misplaces subsampled colour unless the steps divide every tile evenly. Both are asked only for the components as they
are stored, and the boxes then say what those mean.
"""

import io
from functools import partial
from typing import BinaryIO

import numpy as np

from taichi_canny.cli.files.batch import band_indices, check_size
from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.readers.jpeg2000_boxes import CMYK, GRAY, SRGB, SYCC, Boxes, Palette, read_boxes
from taichi_canny.cli.files.readers.jpeg2000_channels import Channels, declared_channels
from taichi_canny.cli.files.readers.jpeg2000_header import FULL, Header, read_header
from taichi_canny.cli.files.samples import Decoder, Samples, eight_bit
from taichi_canny.cli.files.truncation import refuse_if_cut_short

_USUAL_SUBSAMPLING = ([FULL, (2, 2), (2, 2)], [FULL, (2, 1), (2, 1)])  # 4:2:0 and 4:2:2
# Neither decoder turns these into RGB.
_UNSUPPORTED_SPACES = {9: "PhotoYCC", 11: "CMY", 13: "YCCK", 14: "Lab", 19: "Jab", 24: "e-sYCC"}
_UNSUPPORTED_SPACES |= dict.fromkeys((1, 3, 4, 22, 23), "a YCbCr other than sYCC")
# The numbers of components that Pillow decodes in each space.
_PILLOW_COUNTS = {None: (1, 2, 3, 4), GRAY: (1, 2), SRGB: (3, 4), SYCC: (3, 4), CMYK: (4,)}


def pages(file: BinaryIO, bands: tuple[int, ...] | None) -> list[Decoder]:
    refuse_if_cut_short(file)
    boxes = read_boxes(file.read())
    header = read_header(boxes.plain_file, boxes.codestream_start)
    check_size(*header.size)
    if boxes.space in _UNSUPPORTED_SPACES:
        raise unsupported(f"JPEG 2000 pictures in {_UNSUPPORTED_SPACES[boxes.space]}")
    count = len(header.bits)
    if boxes.palette:  # its columns take the place of the index
        count += boxes.palette.colours.shape[1] - 1
    channels = Channels(band_indices(bands, count)) if bands else declared_channels(boxes, header, count)
    return [partial(_decode, boxes, header, channels)]


def _decode(boxes: Boxes, header: Header, channels: Channels) -> Samples:
    if _suits_pillow(boxes, header):
        values, bits = _by_pillow(boxes.plain_file, header.bits), 8
    else:
        values, bits = _by_imagecodecs(boxes, header), header.bits[0]
    if boxes.palette:
        values, bits = _looked_up(values, boxes.palette), boxes.palette.bits
    is_whole = channels.colours == list(range(values.shape[2]))  # the usual case, which needs no copy
    stored = values if is_whole else values.take(channels.colours, axis=2)
    return Samples(
        _as_levels(stored, bits),
        white=2 ** min(bits, 16) - 1,
        alpha=None if channels.alpha is None else _as_levels(values[..., channels.alpha], bits),
        space=channels.space,
        matte=channels.matte,
        orientation=pillow.orientation({"xmp": boxes.xmp}),
        stored=stored,
    )


def _suits_pillow(boxes: Boxes, header: Header) -> bool:
    """At 8 bits it takes less memory, and knows more subsampling. Only it decodes components of unlike depths."""
    depths = set(header.bits)
    is_known = not boxes.palette and len(header.bits) in _PILLOW_COUNTS.get(boxes.space, ())
    return is_known and header.divides_evenly and (depths == {8} or (len(depths) > 1 and max(depths) <= 8))


def _by_pillow(contents: bytes, bits: list[int]) -> np.ndarray:
    """Pillow shifts each channel up to 8 bits, so that GDAL's alpha of 1 bit would be only half opaque."""
    values = np.atleast_3d(np.asarray(pillow.open_image(io.BytesIO(contents))))
    if set(bits) == {8}:
        return values
    return np.dstack([eight_bit(values[..., number] >> 8 - depth, 2**depth - 1) for number, depth in enumerate(bits)])


def _by_imagecodecs(boxes: Boxes, header: Header) -> np.ndarray:
    import imagecodecs

    if feature := _misread_by_imagecodecs(boxes, header):
        raise unsupported(f"JPEG 2000 pictures with {feature}")
    return np.atleast_3d(imagecodecs.jpeg2k_decode(boxes.plain_file, planar=False))


def _misread_by_imagecodecs(boxes: Boxes, header: Header) -> str | None:
    if len(set(header.bits)) > 1:
        return f"channels of {', '.join(map(str, header.bits))} bits"
    if boxes.palette and (boxes.space == SYCC or set(header.bits[1:]) - {boxes.palette.bits}):
        return "this palette"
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


def _looked_up(components: np.ndarray, palette: Palette) -> np.ndarray:
    """An index past the palette's end is its last colour, as in OpenJPEG."""
    last = min(len(palette.colours) - 1, np.iinfo(components.dtype).max)
    colours = palette.colours[components[..., 0].clip(0, last)]
    return np.dstack([colours, components[..., 1:]]) if components.shape[2] > 1 else colours


def _as_levels(values: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned, and of at most 16 bits."""
    if values.dtype.kind == "i":  # viewers show 0 as mid-gray
        values = values.astype(np.int64) + 2 ** (bits - 1)
    return values >> bits - 16 if bits > 16 else values
