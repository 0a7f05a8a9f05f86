"""JPEG 2000. Pillow rounds deep colour to 8 bits, and overflows: white turns black.

It also misplaces subsampled colour unless the steps divide the picture evenly.
"""

import io
import struct
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL.ImageFile import ImageFile

from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.samples import Decoder, Samples, split_alpha
from taichi_canny.cli.files.truncation import refuse_if_cut_short

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_COLOUR_PROFILE = b"colr\x02"
_FULL = (1, 1)
# The components' steps that imagecodecs undoes, before any alpha: 4:2:0 and 4:2:2.
_KNOWN_SUBSAMPLING = ([_FULL, (2, 2), (2, 2)], [_FULL, (2, 1), (2, 1)])


class _Layout(NamedTuple):
    bits: list[int]  # of each component
    steps: list[tuple[int, int]]  # between each component's samples, across and down
    divides_evenly: bool  # by those steps, as a whole and in every tile


def pages(file: BinaryIO) -> list[Decoder]:
    refuse_if_cut_short(file)
    contents = file.read()
    start = contents.index(_START)
    if contents[:start].endswith(b"jp2c"):  # the box's length shows whether only the end marker is missing
        missing = start - 8 + int.from_bytes(contents[start - 8 : start - 4], "big") - len(contents)
        contents += _END[-missing:] if missing in (1, 2) else b""
    image = pillow.open_image(io.BytesIO(contents))

    bits, steps, divides_evenly = _layout(contents, start)
    if image.mode in ("P", "PA") or (set(bits) == {8} and divides_evenly):
        return pillow.frames(image)
    is_subsampled = set(steps) != {_FULL}
    if len(set(bits)) > 1:
        if max(bits) > 8 or is_subsampled:
            raise unsupported(f"JPEG 2000 pictures with channels of {', '.join(map(str, bits))} bits")
        return [partial(_decode_mixed_depths, image, bits)]
    if is_subsampled and (steps[:3] not in _KNOWN_SUBSAMPLING or set(steps[3:]) - {_FULL}):
        raise unsupported("JPEG 2000 pictures with this subsampling")
    # imagecodecs would apply a profile, which the bare codestream does not have.
    encoded = contents[start:] if _COLOUR_PROFILE in contents[:start] else contents
    return [partial(_decode, encoded, bits[0], image.mode)]


def _layout(contents: bytes, start: int) -> _Layout:
    """The codestream begins with the sizes and offsets of the picture and its tiles, in pairs of x and y."""
    *grid, count = struct.unpack_from(">8IH", contents, start + 8)
    components = [struct.unpack_from("3B", contents, start + 42 + 3 * number) for number in range(count)]
    steps = [(across, down) for _, across, down in components]
    divides_evenly = not any(length % step[axis] for step in steps for axis in (0, 1) for length in grid[axis::2])
    return _Layout([(sign_and_depth & 0x7F) + 1 for sign_and_depth, _, _ in components], steps, divides_evenly)


def _decode(contents: bytes, bits: int, mode: str) -> Samples:
    import imagecodecs

    values = imagecodecs.jpeg2k_decode(contents, planar=False)
    if values.dtype.kind == "i":  # viewers show 0 as mid-gray
        values = values.astype(np.int64) + 2 ** (bits - 1)
    return _samples(values >> max(bits - 16, 0), 2 ** min(bits, 16) - 1, mode)


def _decode_mixed_depths(image: ImageFile, bits: list[int]) -> Samples:
    """Pillow shifts each channel up to 8 bits, so that GDAL's alpha of 1 bit would be only half opaque."""
    shifted = np.asarray(image)
    values = np.empty_like(shifted)
    for channel, depth in enumerate(bits):
        stretched = np.rint(np.arange(2**depth) * 255 / (2**depth - 1)).astype(np.uint8)
        values[..., channel] = stretched[shifted[..., channel] >> 8 - depth]
    return _samples(values, 255, image.mode)


def _samples(values: np.ndarray, white: int, mode: str) -> Samples:
    return Samples(values, white, space="CMYK") if mode == "CMYK" else split_alpha(values, white)
