"""What Pillow leaves to its caller in a TIFF: which frames are pages, and the samples that it would misread."""

import os
import re

import numpy as np
from PIL import TiffImagePlugin as tags
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.raw_modes import replace_raw_modes

_THUMBNAIL_OR_MASK = 0b101
_UNSIGNED, _SIGNED = 1, 2
_WHITE_IS_ZERO = 0
_SEPARATE_PLANES = 2


def pages(image: TiffImageFile) -> list[int]:
    frames = list(range(image.n_frames))
    if len(frames) == 1 and _hides_a_stack(image):
        raise FileError("is a stack that lists only its first page; save it as an ordinary multi-page TIFF")
    return [frame for frame in frames if _is_page(image, frame)] or frames


def _hides_a_stack(image: TiffImageFile) -> bool:
    """ImageJ saves a stack of more than 4 GB that way, and tifffile does on request."""
    description = str(image.tag_v2.get(tags.IMAGEDESCRIPTION, ""))
    is_stack = re.search(r'^ImageJ=.*\nimages=(?!1\b)|"truncated": true', description)
    # A page that was split from a stack may keep its description.
    page_bytes = sum(image.tag_v2.get(tags.STRIPBYTECOUNTS, ()))
    return bool(is_stack and image.fp and image.fp.seek(0, os.SEEK_END) > 2 * page_bytes)


def _is_page(image: TiffImageFile, frame: int) -> bool:
    image.seek(frame)
    return not image.tag_v2.get(Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK


def has_separate_planes(image: TiffImageFile) -> bool:
    return image.tag_v2.get(tags.PLANAR_CONFIGURATION) == _SEPARATE_PLANES


def correct_decoder(image: TiffImageFile) -> None:
    """Call this before the current page is decoded."""
    if image.use_load_libtiff:
        # libtiff has already put big-endian samples in this machine's order.
        replace_raw_modes(image, r"^([IF];\d+)B", r"\1N")
    elif has_separate_planes(image) and image.tag_v2.get(tags.BITSPERSAMPLE, (1,))[0] == 16:
        # Pillow would take each byte of a plane for a pixel.
        order = "B" if image.tag_v2.prefix == b"MM" else "L"
        replace_raw_modes(image, r"^[A-Z]$", rf"\g<0>;16{order}")


def integer_type(image: TiffImageFile) -> type | None:
    """The samples' real type, where Pillow's mode has the other sign."""
    sample_format = image.tag_v2.get(tags.SAMPLEFORMAT, (_UNSIGNED,))[0]
    return {("L", _SIGNED): np.int8, ("I", _UNSIGNED): np.uint32}.get((image.mode, sample_format))


def is_negative(image: TiffImageFile) -> bool:
    """Whether 0 is white. Pillow allows for that only up to 8 bits."""
    return image.mode not in ("1", "L") and image.tag_v2.get(tags.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
