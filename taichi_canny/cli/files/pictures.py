"""Read picture files as a viewer shows them."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.files import formats, readers
from taichi_canny.cli.files.batch import MAX_PIXELS, Batch, FindRoom, LargePicture
from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.samples import Decoder, Samples

logging.getLogger("imagecodecs").disabled = True  # it warns of what viewers ignore, and raises the rest

# The module that reads each format, where Pillow alone is not enough. It is imported when such a file is met.
_READERS = {
    "JPEG": "jpeg",
    "PNG": "png",
    "TIFF": "tiff",
    "GIF": "gif",
    "BMP": "bmp",
    "AVIF": "avif",
    "JPEG2000": "jpeg2000",
    "PPM": "netpbm",
    "PSD": "psd",
    "TGA": "tga",
}
_EXIF_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Whether rows become columns, and then the direction of each.
_TURN_STEPS = {
    None: (False, 1, 1),
    Image.Transpose.FLIP_LEFT_RIGHT: (False, 1, -1),
    Image.Transpose.ROTATE_180: (False, -1, -1),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, -1, 1),
    Image.Transpose.TRANSPOSE: (True, 1, 1),
    Image.Transpose.ROTATE_270: (True, 1, -1),
    Image.Transpose.TRANSVERSE: (True, -1, -1),
    Image.Transpose.ROTATE_90: (True, -1, 1),
}
_COPIED_COLUMNS = 256


class PictureFile:
    """The pages of an open picture file, decoded on demand."""

    def __init__(self, file: BinaryIO, find_room: FindRoom | None = None, bands: tuple[int, ...] | None = None) -> None:
        """A JPEG is decoded straight into the memory that `find_room` gives."""
        file.seek(0)
        head = file.read(formats.HEAD_BYTES)
        file.seek(0)
        if kind := formats.identify(head, formats.UNSUPPORTED_SIGNATURES):
            raise unsupported(f"{kind} pictures")
        kind = formats.identify(head, formats.SIGNATURES)
        reader = import_module(f"{readers.__name__}.{_READERS.get(kind, 'pillow')}")
        chooses_bands = kind in ("TIFF", "JPEG2000")  # among more than it shows
        extras = (bands,) if chooses_bands else (find_room,) if kind == "JPEG" else ()
        with _decoding():
            self._decoders: list[Decoder] = reader.pages(file, *extras)
            self.tiff_pages: list[Any] = self._decoders if kind == "TIFF" else []
            self.large_pages = {number for number, page in enumerate(self.tiff_pages) if page.is_large}
        self.pages = list(range(len(self._decoders)))
        self._bands = None if chooses_bands else bands

    def read(self, page: int, value_range: tuple[float, float] | None) -> Batch:
        with _decoding():
            return shown(self.decode(page), value_range).with_bands(self._bands)

    def open_large(self, page: int, value_range: tuple[float, float] | None) -> LargePicture:
        """For one of `large_pages`, which `read` refuses."""
        with _decoding():
            picture = self.tiff_pages[page].in_rows(value_range)
        return replace(picture, read_rows=_decoding()(picture.read_rows))

    def decode(self, page: int) -> Samples:
        with _decoding():
            samples = self._decoders[page]()
        if samples.colour.size == 0:
            raise FileError("is corrupt (it has no pixels)")
        return samples


def shown(samples: Samples, value_range: tuple[float, float] | None) -> Batch:
    return upright(*samples.levels(value_range), _EXIF_TURNS.get(samples.orientation), samples.missing())


def levels(image: Image.Image, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
    """An image's pixels as unsigned levels from 0, and the level of white."""
    return pillow.samples_of(image).levels(value_range)


def upright(pixels: np.ndarray, white: int, turn: Image.Transpose | None, missing: np.ndarray | None = None) -> Batch:
    """A batch of one HW or HWC picture."""
    swaps_axes, row_step, column_step = _TURN_STEPS[turn]

    def turned(array: np.ndarray) -> np.ndarray:
        return packed((array.swapaxes(0, 1) if swaps_axes else array)[::row_step, ::column_step])[None]

    return Batch(turned(np.atleast_3d(pixels)), white, None if missing is None else turned(missing))


def turn_steps(orientation: int) -> tuple[bool, int, int]:
    """What `upright` does for an EXIF orientation."""
    return _TURN_STEPS[_EXIF_TURNS.get(orientation)]


def packed(pixels: np.ndarray) -> np.ndarray:
    """NumPy's own copy is slow along a short last axis, and leaves the cache on a turned picture."""
    if pixels.flags.c_contiguous:
        return pixels
    result = np.empty(pixels.shape, pixels.dtype)
    for left in range(0, pixels.shape[1], _COPIED_COLUMNS):
        for channel in range(pixels.shape[2]):
            strip = np.s_[:, left : left + _COPIED_COLUMNS, channel]
            result[strip] = pixels[strip]
    return result


@contextmanager
def _decoding() -> Iterator[None]:
    """Name the cause of a decoder's failure. Decoders raise a dozen types for a damaged file."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise FileError(f"is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise FileError("is not a picture in a supported format and pixel type, or its header is corrupt") from None
    except Exception as error:
        # Pillow has no type for a variant that it knows and cannot read.
        is_variant = re.match(r"Unsupported |unknown PCX mode", cause_of(error))
        fault = "is a variant of its format that is not supported" if is_variant else "is corrupt or truncated"
        raise FileError(f"{fault} ({cause_of(error)})") from error
