"""GIF. Pillow takes the end of a truncated animation for its last frame."""

import io
from typing import BinaryIO

from taichi_canny.cli.files.readers import pillow
from taichi_canny.cli.files.samples import Decoder
from taichi_canny.cli.files.truncation import refuse_if_cut_short


def pages(file: BinaryIO) -> list[Decoder]:
    contents = file.read()
    image = pillow.open_image(io.BytesIO(contents + b";"))
    is_still = "loop" not in image.info and not image.info.get("duration") and not getattr(image, "is_animated", False)
    # Without its trailer a still is whole, but an animation may have had more frames.
    refuse_if_cut_short(io.BytesIO(contents + b";" if is_still else contents))
    return pillow.frames(image)
