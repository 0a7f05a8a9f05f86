"""AVIF. Pillow rounds 10 and 12 bits to 8."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import BinaryIO

import numpy as np

from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.files.readers import pillow
from taichi_canny.cli.files.samples import Decoder, Samples, split_alpha
from taichi_canny.ops.large import spill

_CONFIGURATION = re.compile(rb"av1C\x81.(.)", re.DOTALL)  # the first is the picture's; that byte has its depth
_IS_DEEP, _IS_TWELVE_BITS = 0x40, 0x20
_DEEP = np.dtype(np.uint16)


def pages(file: BinaryIO) -> list[Decoder]:
    contents = file.read()
    image = pillow.open_image(io.BytesIO(contents))
    flags = found[1][0] if (found := _CONFIGURATION.search(contents)) else 0
    if not flags & _IS_DEEP:
        return pillow.frames(image)
    count, bits = getattr(image, "n_frames", 1), 12 if flags & _IS_TWELVE_BITS else 10
    all_frames = cache(partial(_decode, contents, count, math.prod(image.size) * len(image.getbands())))
    orientation = pillow.orientation(image.info)
    return [partial(_page, all_frames, number, bits, orientation) for number in range(count)]


def _page(all_frames: Callable[[], np.ndarray], number: int, bits: int, orientation: int) -> Samples:
    values = np.asarray(all_frames()[number])
    return replace(split_alpha(values, 255 if values.itemsize == 1 else 2**bits - 1, orientation), is_lossy=True)


def _decode(contents: bytes, count: int, samples_per_frame: int) -> np.ndarray:
    """All frames at once. Asked for one by its index, imagecodecs writes the later ones past the end of its array."""
    import imagecodecs

    if count == 1:
        return imagecodecs.avif_decode(contents)[None]
    if count * samples_per_frame * _DEEP.itemsize <= spill.HELD_BYTES:
        return imagecodecs.avif_decode(contents)
    try:
        room = spill.array_in_file((count * samples_per_frame,), _DEEP)
    except OSError as error:
        raise FileError(f"has no room for its {count:,} frames ({cause_of(error)})") from error
    # An array would need the exact shape. Pillow may count three channels for gray, and a buffer can be too large.
    return imagecodecs.avif_decode(contents, out=room.data)  # type: ignore[arg-type]
