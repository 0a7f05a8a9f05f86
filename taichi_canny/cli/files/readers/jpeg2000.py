"""JPEG 2000. Pillow rounds deep colour to 8 bits, and overflows: white turns black."""

import io
from functools import partial
from typing import BinaryIO

import numpy as np

from taichi_canny.cli.files.readers import pillow
from taichi_canny.cli.files.samples import Decoder, Samples, split_alpha
from taichi_canny.cli.files.truncation import refuse_if_cut_short

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"


def pages(file: BinaryIO) -> list[Decoder]:
    refuse_if_cut_short(file)
    contents = file.read()
    start = contents.index(_START)
    if contents[:start].endswith(b"jp2c"):  # the box's length shows whether only the end marker is missing
        missing = start - 8 + int.from_bytes(contents[start - 8 : start - 4], "big") - len(contents)
        contents += _END[-missing:] if missing in (1, 2) else b""
    image = pillow.open_image(io.BytesIO(contents))

    # Each component has a byte of sign and depth, and two of subsampling, which only Pillow undoes.
    count, depth = contents[start + 41 : start + 43]
    bits = (depth & 0x7F) + 1
    if bits == 8 or image.mode in ("P", "PA") or not contents.startswith(bytes([depth, 1, 1]) * count, start + 42):
        return pillow.frames(image)
    return [partial(_decode, contents, bits, image.mode)]


def _decode(contents: bytes, bits: int, mode: str) -> Samples:
    import imagecodecs

    values = imagecodecs.jpeg2k_decode(contents, planar=False)
    if values.dtype.kind == "i":  # viewers show 0 as mid-gray
        values = values.astype(np.int64) + 2 ** (bits - 1)
    values, white = values >> max(bits - 16, 0), 2 ** min(bits, 16) - 1
    return Samples(values, white, space="CMYK") if mode == "CMYK" else split_alpha(values, white)
