"""Read picture files as a viewer shows them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import TiffImageFile

from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.files import formats, tiff
from taichi_canny.cli.files.raw_modes import select_low_bytes
from taichi_canny.cli.files.truncation import refuse_if_cut_short
from taichi_canny.interop.pillow import as_shown, has_fixed_range, stored_bits

MAX_PIXELS = 500_000_000  # its RGB samples can still be indexed with 32 bits

# Pillow's own limit would refuse large scans. Its warnings are about damaged metadata, which viewers ignore too.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")

# In other formats, further frames are layers, depth maps or previews of the first.
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_EXIF_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Batch:
    """Pictures of one size, upright."""

    pixels: np.ndarray  # BHWC, with 1 or 3 channels; uint8, or uint16 for deep pictures
    white: int = 255  # black is always 0

    def eight_bit(self) -> np.ndarray:
        if self.pixels.dtype == np.uint8:
            return self.pixels
        nearest = (np.arange(self.white + 1) * 510 + self.white) // (2 * self.white)
        return nearest.astype(np.uint8)[self.pixels]


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise FileError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def has_picture_signature(path: Path) -> bool:
    try:
        Image.open(path, formats=formats.SELF_EVIDENT_FORMATS).close()
    except (UnidentifiedImageError, PermissionError):
        return False
    except Exception:
        pass  # it began as a picture; reading it will name the fault
    return True


class PictureFile:
    """The pages of an open picture file, decoded on demand."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with _decoding():
            self.image = _open(file)
            check_size(*self.image.size)
            if self.image.format in ("GIF", "TIFF", "JPEG2000"):
                refuse_if_cut_short(file)
            if self.image.format == "PNG":
                # Decoding ignores the checksums, and would turn a damaged byte into wrong pixels.
                self.image.verify()
                self.image = _open(file)
            self.pages = self._find_pages()

    def _find_pages(self) -> list[int]:
        if isinstance(self.image, TiffImageFile):
            return tiff.pages(self.image)
        if self.image.format in _ANIMATED_FORMATS:
            return list(range(getattr(self.image, "n_frames", 1)))
        return [self.image.tell()]

    def read(self, page: int, value_range: tuple[float, float] | None) -> Batch:
        with _decoding():
            _turn_to(self.image, page)
            check_size(*self.image.size)
            is_narrowed = stored_bits(self.image) == 16 and not self.image.mode.startswith("I")
            if is_narrowed and value_range and value_range != (0, 65535):
                pixels, white = _windowed(self._deep_colour(page), *value_range)
            elif isinstance(self.image, TiffImageFile):
                pixels, white = _tiff_levels(self.image, value_range)
            else:
                pixels, white = levels(self.image, value_range)
        return upright(pixels, white, self._exif_turn())

    def _deep_colour(self, page: int) -> np.ndarray:
        """All 16 bits, by decoding the page once for each byte."""
        image = self.image
        if isinstance(image, TiffImageFile):
            has_low_bytes = not (image.use_load_libtiff and tiff.has_separate_planes(image))
        else:
            has_low_bytes = image.format == "PNG" and len(self.pages) == 1
        if not has_low_bytes or image.mode != "RGB" or image.has_transparency_data:
            raise FileError("--value-range cannot apply to this kind of 16-bit colour; save it as an opaque RGB PNG")
        high = np.asarray(image).astype(np.uint16)
        _turn_to(self._second_image, page)
        select_low_bytes(self._second_image)
        return high << 8 | np.asarray(self._second_image)

    @cached_property
    def _second_image(self) -> ImageFile:
        return _open(self._file)

    def _exif_turn(self) -> Image.Transpose | None:
        # Asked after decoding: Pillow turns a TIFF itself, and then drops the tag.
        try:
            return _EXIF_TURNS.get(self.image.getexif().get(ExifTags.Base.Orientation, 1))
        except Exception:
            return None  # a viewer shows a picture with broken EXIF as it is stored


def levels(image: Image.Image, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
    """An image's pixels as unsigned levels from 0, and the level of white."""
    if not has_fixed_range(image):
        return _ranged(np.asarray(image), value_range)
    white = 4095 if stored_bits(image) == 12 else 65535
    pixels = as_shown(image)
    if pixels.dtype == np.uint8:
        return pixels, 255
    return _windowed(pixels, *value_range) if value_range else (pixels, white)


def _tiff_levels(image: TiffImageFile, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
    if integer_type := tiff.integer_type(image):
        return _ranged(np.asarray(image).view(integer_type), value_range)
    pixels, white = levels(image, value_range)
    return white - pixels if tiff.is_negative(image) else pixels, white


def _ranged(values: np.ndarray, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
    if value_range is None:
        raise FileError("holds floats or signed or 32-bit integers; say what is black and white with --value-range")
    return _windowed(values, *value_range)


def _windowed(values: np.ndarray, black: float, white: float) -> tuple[np.ndarray, int]:
    span = white - black
    above_black = np.clip(np.nan_to_num(values.astype(np.float64), nan=black), black, white) - black
    if values.dtype.kind != "f" and black % 1 == white % 1 == 0 and span <= 65535:
        return above_black.astype(np.uint16), int(span)
    return np.rint(above_black * (65535 / span)).astype(np.uint16), 65535


def upright(pixels: np.ndarray, white: int, turn: Image.Transpose | None) -> Batch:
    """A batch of one HW or HWC picture."""
    if turn is not None and pixels.ndim == 3 and pixels.dtype == np.uint16:  # Pillow has no such mode
        pixels = np.dstack([upright(pixels[..., channel], white, turn).pixels[0] for channel in range(3)])
    elif turn is not None:
        pixels = np.asarray(Image.fromarray(pixels).transpose(turn))
    return Batch(np.atleast_3d(pixels)[None], white)


def _turn_to(image: ImageFile, page: int) -> None:
    image.seek(page)
    if isinstance(image, TiffImageFile):
        tiff.correct_decoder(image)


def _open(file: BinaryIO) -> ImageFile:
    Image.init()
    return Image.open(file, formats=[name for name in formats.PICTURE_FORMATS if name in Image.OPEN])


@contextmanager
def _decoding() -> Iterator[None]:
    """Name the cause of a decoder's failure. Pillow's readers raise a dozen types for a damaged file."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise FileError(f"is over the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise FileError("is not a picture in a supported format and pixel type, or its header is corrupt") from None
    except Exception as error:
        raise FileError(f"is corrupt or truncated ({cause_of(error)})") from error
