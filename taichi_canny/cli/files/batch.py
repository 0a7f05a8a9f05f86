"""Decoded pictures, as they go to the device, and those that are too large to go whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.cli.errors import FileError

MAX_PIXELS = 500_000_000  # its RGB samples can still be indexed with 32 bits
STRIPE_ROWS = 512  # the side of a streamed TIFF's tiles
_BATCH_BYTES, _BATCH_FRAMES = 16 << 20, 16
FindRoom = Callable[[int], memoryview | None]  # gives shared memory for that many bytes of pixels, if it has any


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise FileError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def band_indices(bands: Sequence[int], count: int) -> list[int]:
    """--bands, which counts from 1, as indices into the bands that a file has."""
    if max(bands) > count:
        raise FileError(f"has {count} {'band' if count == 1 else 'bands'}, but --bands asks for band {max(bands)}")
    return [band - 1 for band in bands]


def needs_bands(count: int) -> FileError:
    return FileError(f"has {count} bands; choose among them with --bands, such as --bands 3,2,1")


def as_unsigned(pixels: np.ndarray) -> np.ndarray:
    """int16 samples as levels from 0. Others are that already."""
    return pixels.view(np.uint16) ^ np.uint16(0x8000) if pixels.dtype == np.int16 else pixels


def as_signed(levels: np.ndarray) -> np.ndarray:
    """The reverse, for uint16."""
    return (levels ^ np.uint16(0x8000)).view(np.int16)


def with_holes(pixels: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """As the library takes missing data."""
    return pixels if missing is None else np.ma.masked_array(pixels, missing)


@dataclass(frozen=True)
class Batch:
    """Pictures of one size, upright."""

    pixels: np.ndarray  # BHWC, gray or RGB or the chosen bands; uint8, or uint16 or int16 for deep pictures
    white: int = 255  # in levels above black, which is the dtype's least value
    missing: np.ndarray | None = None  # which samples hold no data, if any do

    def eight_bit(self) -> np.ndarray:
        if self.pixels.dtype == np.uint8:
            return self.pixels
        nearest = (np.arange(self.white + 1) * 510 + self.white) // (2 * self.white)
        return nearest.astype(np.uint8).take(as_unsigned(self.pixels), mode="clip")  # Lanczos can overshoot white

    def with_bands(self, bands: Sequence[int] | None) -> "Batch":
        if not bands:
            return self
        chosen = band_indices(bands, self.pixels.shape[-1])
        missing = None if self.missing is None else self.missing.take(chosen, axis=-1)
        return Batch(self.pixels.take(chosen, axis=-1), self.white, missing)


@dataclass(frozen=True)
class LargePicture:
    """One that is decoded as its rows are asked for, in the form that the library streams."""

    shape: tuple[int, int, int]  # HWC
    dtype: np.dtype
    white: int
    chunks: tuple[int, int, int]  # the shape that is decoded at once
    read_rows: Callable[[range], np.ndarray]  # may be masked

    def __getitem__(self, index: tuple[slice, slice, slice]) -> np.ndarray:
        rows, columns, channels = index
        return self.read_rows(range(self.shape[0])[rows])[:, columns, channels]


Picture = Batch | LargePicture


class Stripes(NamedTuple):
    """A picture to write that is never whole in memory."""

    shape: tuple[int, ...]  # HW or HW3
    stripes: Iterator[np.ndarray]  # from the top down; all but the last have a multiple of `STRIPE_ROWS` rows


def in_batches(pictures: Iterable[tuple[Any, Picture]]) -> Iterator[tuple[list[Any], Picture]]:
    """Join runs of like pictures and list their labels, as small frames would each pay for a trip to the device."""
    for likeness, run in groupby(pictures, lambda item: _likeness(item[1])):
        size = min(_BATCH_FRAMES, max(1, _BATCH_BYTES // likeness[0])) if likeness else 1
        while group := list(islice(run, size)):
            labels, parts = zip(*group, strict=True)
            yield list(labels), _joined(parts) if parts[1:] else parts[0]


def _likeness(batch: Picture) -> tuple[Any, ...]:
    """First its size in bytes. Empty for a picture that is joined to none."""
    if isinstance(batch, LargePicture):
        return ()
    return batch.pixels.nbytes, batch.pixels.shape, batch.pixels.dtype, batch.white, batch.missing is None


def _joined(parts: tuple[Any, ...]) -> Batch:
    missing = None if parts[0].missing is None else np.concatenate([part.missing for part in parts])
    return Batch(np.concatenate([part.pixels for part in parts]), parts[0].white, missing)
