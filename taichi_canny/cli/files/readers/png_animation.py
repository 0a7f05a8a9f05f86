"""Animated PNG. libpng decodes each frame as a still, and we lay it on the canvas.

Pillow keeps only the top 8 bits of colour. imagecodecs holds all frames at once, and blends alpha as if it were colour.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.pictures import packed
from taichi_canny.cli.files.png import END, SIGNATURE, chunk
from taichi_canny.cli.files.samples import Decoder, Samples, split_alpha

_CLEAR, _RESTORE = 1, 2  # what may become of a frame's rectangle once it has been shown


@dataclass
class _Frame:
    width: int
    height: int
    left: int = 0
    top: int = 0
    disposal: int = _CLEAR
    is_blended: bool = False
    data: list[bytes] = field(default_factory=list)


class _Layer(NamedTuple):
    colour: np.ndarray  # HWC, not multiplied by the alpha
    alpha: np.ndarray  # HW

    def copy(self) -> "_Layer":
        return _Layer(self.colour.copy(), self.alpha.copy())

    def replace(self, front: "_Layer") -> None:
        self.alpha[...] = front.alpha
        self.colour[...] = packed(front.colour)

    def blend(self, front: "_Layer") -> None:
        opaque = np.iinfo(front.alpha.dtype).max
        if front.alpha.min() == opaque:
            return self.replace(front)
        is_drawn = front.alpha > 0
        front_share = front.alpha[is_drawn].astype(float)
        back_share = self.alpha[is_drawn] * (1 - front_share / opaque)
        cover = front_share + back_share
        self.alpha[is_drawn] = np.rint(cover)
        for new, old in zip(np.moveaxis(front.colour, 2, 0), np.moveaxis(self.colour, 2, 0), strict=True):
            old[is_drawn] = np.rint((new[is_drawn] * front_share + old[is_drawn] * back_share) / cover)


class Animation:
    """A still that the file holds for other viewers, outside the animation, is the first page."""

    def __init__(self, chunks: list[tuple[bytes, bytes]], orientation: int) -> None:
        header = dict(chunks)[b"IHDR"]
        self._width, self._height = struct.unpack_from(">II", header)
        self._pixel_format, self._orientation = header[8:], orientation
        self._palette = b"".join(chunk(kind, data) for kind, data in chunks if kind in (b"PLTE", b"tRNS"))
        self._frames: list[_Frame] = []
        for kind, data in chunks:
            if kind == b"fcTL":
                self._frames.append(_Frame(*struct.unpack(">4x4I4xB?", data)))
            elif kind in (b"IDAT", b"fdAT"):
                self._frames = self._frames or [_Frame(self._width, self._height)]
                self._frames[-1].data.append(data if kind == b"IDAT" else data[4:])  # less its serial number
        self._playing, self._played = self._play(), 0

    def pages(self, count: int) -> list[Decoder]:
        if sum(bool(frame.data) for frame in self._frames[:count]) < count:
            raise FileError("is truncated (frames of its animation are missing)")
        return [partial(self._page, number) for number in range(count)]

    def _page(self, number: int) -> Samples:
        """Pages that are read in order are each decoded once."""
        if number < self._played:
            self._playing, self._played = self._play(), 0
        colour, alpha = next(islice(self._playing, number - self._played, None)).copy()  # later frames draw on it
        self._played = number + 1
        return Samples(colour, np.iinfo(colour.dtype).max, alpha, orientation=self._orientation)

    def _play(self) -> Iterator[_Layer]:
        """The canvas, while each frame is shown."""
        canvas = None
        for frame in self._frames:
            if frame.left + frame.width > self._width or frame.top + frame.height > self._height:
                raise FileError("is corrupt (a frame of its animation lies outside the picture)")
            drawn = self._decode(frame)
            if canvas is None:
                size, dtype = (self._height, self._width), drawn.colour.dtype
                canvas = _Layer(np.zeros((*size, drawn.colour.shape[2]), dtype), np.zeros(size, dtype))
            place = np.s_[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
            rectangle = _Layer(canvas.colour[place], canvas.alpha[place])
            before = rectangle.copy() if frame.disposal == _RESTORE else None
            (rectangle.blend if frame.is_blended else rectangle.replace)(drawn)
            yield canvas
            if before:
                rectangle.replace(before)
            elif frame.disposal == _CLEAR:
                rectangle.alpha[...] = 0

    def _decode(self, frame: _Frame) -> _Layer:
        import imagecodecs

        header = chunk(b"IHDR", struct.pack(">II", frame.width, frame.height) + self._pixel_format)
        still = b"".join([SIGNATURE, header, self._palette, *(chunk(b"IDAT", data) for data in frame.data), END])
        values = imagecodecs.png_decode(still)
        opaque = np.iinfo(values.dtype).max
        samples = split_alpha(values, opaque)
        alpha = np.full(values.shape[:2], opaque, values.dtype) if samples.alpha is None else samples.alpha
        return _Layer(samples.colour, alpha)
