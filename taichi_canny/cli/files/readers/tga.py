"""TGA, whose fourth channel need not be transparency."""

import os
from functools import partial
from typing import BinaryIO

from PIL.ImageFile import ImageFile

from taichi_canny.cli.files.readers import pillow
from taichi_canny.cli.files.samples import Decoder, Samples

_FOOTER = b"TRUEVISION-XFILE.\0"
_NOT_ALPHA = (b"\0", b"\1", b"\2")  # the extension's words for no data, and for data with another meaning


def pages(file: BinaryIO) -> list[Decoder]:
    image = pillow.open_image(file)
    return [partial(_decode, file, image)] if image.mode == "RGBA" else pillow.frames(image)


def _decode(file: BinaryIO, image: ImageFile) -> Samples:
    # Many programs leave the channel at 0, so viewers ignore one that would hide everything.
    is_alpha = image.getchannel("A").getbbox() and _attribute_type(file) not in _NOT_ALPHA
    return pillow.samples_of(image if is_alpha else image.convert("RGB"))


def _attribute_type(file: BinaryIO) -> bytes | None:
    file.seek(max(file.seek(0, os.SEEK_END) - 26, 0))
    footer = file.read()
    extension = int.from_bytes(footer[:4], "little")
    if not (footer.endswith(_FOOTER) and extension):
        return None
    file.seek(extension + 494)
    return file.read(1)
