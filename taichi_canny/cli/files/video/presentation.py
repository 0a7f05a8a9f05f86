"""What a video says about showing its frames, beyond what the frames themselves carry."""

import re
from dataclasses import dataclass
from threading import Lock
from typing import Any

import av
import numpy as np
from PIL import Image

from taichi_canny.cli.errors import FileError

# A display matrix sends (x, y) to (a x + c y, b x + d y). The keys are the signs of a, b, c and d.
_MATRIX_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}

_LOG_LEVEL_LOCK = Lock()  # the level is the whole process's, and a Ray actor converts two files at once


@dataclass(frozen=True)
class Presentation:
    crop: tuple[int, ...]  # pixels to hide at the left, right, top and bottom of the stored frame
    pixel_aspect: float  # width over height
    chroma_location: str  # FFmpeg's name for where the chroma samples lie among the luma samples

    @classmethod
    def of(cls, stream: Any) -> "Presentation":
        description = _describe(stream)
        crop = re.search(r"^ +Frame [Cc]ropping: (\d+)/(\d+)/(\d+)/(\d+)$", description, re.MULTILINE)
        location = re.match(r".*[( ](left|center|topleft|top|bottomleft|bottom)\), \d+x\d+", description)
        return cls(
            tuple(map(int, crop.groups())) if crop else (0, 0, 0, 0),
            float(stream.sample_aspect_ratio or 1),
            location[1] if location else "auto",
        )

    def shown_size(self, width: int, height: int) -> tuple[int, int]:
        """Cropped, and with square pixels. One side grows, since shrinking the other would lose detail."""
        left, right, top, bottom = self.crop
        return _grown(width - left - right, self.pixel_aspect), _grown(height - top - bottom, 1 / self.pixel_aspect)


def _grown(side: int, factor: float) -> int:
    # By an even number of pixels, as most encoders and players need an even side to stay even.
    return side + 2 * round(side * max(factor - 1, 0) / 2)


def _describe(stream: Any) -> str:
    """The stream's part of what ffprobe would print. Before version 19, PyAV gives crop and chroma in no other way."""
    with _LOG_LEVEL_LOCK:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        av.logging.set_libav_level(av.logging.VERBOSE)
        try:
            description = stream.container.dumps_format()
        finally:
            av.logging.set_level(level)
            av.logging.set_libav_level(av.logging.INFO)
    streams = re.split(r"^ +Stream #0:", description, flags=re.MULTILINE)
    return next(text for text in streams if re.match(rf"{stream.index}\b", text))


def display_turn(frame: av.VideoFrame) -> Image.Transpose | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32, 5)).tolist()
    if a and b and frame.rotation % 90:
        raise FileError(f"is to be shown rotated by {frame.rotation} degrees, but only right angles are supported")
    return _MATRIX_TURNS.get((a, b, c, d))
