"""JPEG 2000. Pillow and imagecodecs each misread some forms in silence, so the header chooses between them.

Pillow rounds deep colour to 8 bits, and overflows: white turns black. It ignores the order of the channels, and
misplaces subsampled colour unless the steps divide every tile evenly.
"""

import io
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL.ImageFile import ImageFile

from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.readers.jpeg2000_header import EXTENDED_SYCC, FULL, SYCC, Header, read_header
from taichi_canny.cli.files.samples import Decoder, Samples, eight_bit, split_alpha
from taichi_canny.cli.files.truncation import refuse_if_cut_short

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_USUAL_SUBSAMPLING = ([FULL, (2, 2), (2, 2)], [FULL, (2, 1), (2, 1)])  # 4:2:0 and 4:2:2


def pages(file: BinaryIO) -> list[Decoder]:
    refuse_if_cut_short(file)
    contents = file.read()
    start = contents.index(_START)
    if contents[:start].endswith(b"jp2c"):  # the box's length shows whether only the end marker is missing
        missing = start - 8 + int.from_bytes(contents[start - 8 : start - 4], "big") - len(contents)
        contents += _END[-missing:] if missing in (1, 2) else b""
    image = pillow.open_image(io.BytesIO(contents))

    header = read_header(contents, start)
    if header.space == EXTENDED_SYCC:
        raise unsupported("JPEG 2000 pictures in e-sYCC")
    if image.mode in ("P", "PA") or (set(header.bits) == {8} and header.divides_evenly and not header.is_reordered):
        return pillow.frames(image)
    if len(set(header.bits)) > 1 and max(header.bits) <= 8 and not (header.is_subsampled or header.is_reordered):
        return [partial(_decode_mixed_depths, image, header.bits)]
    if feature := _misread_by_imagecodecs(header):
        raise unsupported(f"JPEG 2000 pictures with {feature}")
    # It would apply a colour profile, so such boxes are renamed to padding.
    contents = contents[:start].replace(b"colr\x02", b"free\x02") + contents[start:]
    return [partial(_decode, contents, header.bits[0], image.mode)]


def _misread_by_imagecodecs(header: Header) -> str | None:
    if len(set(header.bits)) > 1:
        return f"channels of {', '.join(map(str, header.bits))} bits"
    if header.is_signed and (header.is_subsampled or header.space == SYCC):
        return "signed YCC"
    if not header.is_subsampled:
        return None
    # It takes any three subsampled components for sYCC, and undoes no other subsampling.
    is_ycc = header.space == SYCC or (header.space is None and len(header.steps) == 3)
    is_usual = header.steps[:3] in _USUAL_SUBSAMPLING and set(header.steps[3:]) <= {FULL}
    if not (is_ycc and is_usual) or header.is_reordered:
        return "this subsampling"
    return "subsampling and an odd origin" if header.has_odd_origin else None


def _decode(contents: bytes, bits: int, mode: str) -> Samples:
    import imagecodecs

    values = imagecodecs.jpeg2k_decode(contents, planar=False)
    if values.dtype.kind == "i":  # viewers show 0 as mid-gray
        values = values.astype(np.int64) + 2 ** (bits - 1)
    return _samples(values >> max(bits - 16, 0), 2 ** min(bits, 16) - 1, mode)


def _decode_mixed_depths(image: ImageFile, bits: list[int]) -> Samples:
    """Pillow shifts each channel up to 8 bits, so that GDAL's alpha of 1 bit would be only half opaque."""
    shifted = np.asarray(image)
    channels = [eight_bit(shifted[..., number] >> 8 - depth, 2**depth - 1) for number, depth in enumerate(bits)]
    return _samples(np.dstack(channels), 255, image.mode)


def _samples(values: np.ndarray, white: int, mode: str) -> Samples:
    return Samples(values, white, space="CMYK") if mode == "CMYK" else split_alpha(values, white)
