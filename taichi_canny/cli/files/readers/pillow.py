"""Pictures that Pillow reads as they are."""

import warnings
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile

from taichi_canny.cli.files import formats
from taichi_canny.cli.files.batch import MAX_PIXELS, check_size
from taichi_canny.cli.files.samples import Decoder, Samples
from taichi_canny.interop.pillow import has_fixed_range, shown_with_alpha

# Pillow's own limit would refuse large scans. Its warnings are about damaged metadata, which viewers ignore too.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module=r"PIL\.")

# PNG has its own reader. In other formats, further frames are layers, depth maps or previews of the first.
_ANIMATED_FORMATS = ("GIF", "WEBP", "AVIF")
_MAY_BE_LOSSY = ("JPEG", "WEBP", "AVIF")


def pages(file: BinaryIO) -> list[Decoder]:
    return frames(open_image(file))


def open_image(file: BinaryIO) -> ImageFile:
    """Reads only the header."""
    Image.init()
    image = Image.open(file, formats=[name for name in formats.PICTURE_FORMATS if name in Image.OPEN])
    check_size(*image.size)
    return image


def frames(image: ImageFile) -> list[Decoder]:
    count = getattr(image, "n_frames", 1) if image.format in _ANIMATED_FORMATS else 1
    return [partial(decode, image, frame) for frame in range(count)]


def decode(image: ImageFile, frame: int, metadata: dict[str, Any] | None = None) -> Samples:
    """`metadata` stands in for the image's own, in the form of its `info`."""
    image.seek(frame)
    check_size(*image.size)
    return samples_of(image, orientation(image.info if metadata is None else metadata))


def samples_of(image: Image.Image, orientation: int = 1) -> Samples:
    if not has_fixed_range(image):
        return Samples(np.atleast_3d(np.asarray(image)), None, orientation=orientation)
    pixels, alpha = shown_with_alpha(image)
    return Samples(
        np.atleast_3d(pixels),
        np.iinfo(pixels.dtype).max,
        alpha,
        matte="white",
        orientation=orientation,
        is_lossy=image.format in _MAY_BE_LOSSY,
    )


def orientation(metadata: dict[Any, Any]) -> int:
    """What the EXIF or XMP in an image's `info` says."""
    if not metadata:
        return 1
    carrier = Image.new("L", (0, 0))
    carrier.info.update(metadata)
    try:
        return int(carrier.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1  # a viewer shows a picture with broken EXIF as it is stored
