"""Decode part of a TIFF page: some of its rows, and some of its bands."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Lock

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffPage

from taichi_canny.cli import interrupts

_RAW_CELL_PIXELS = 2**20

Place = tuple[slice, slice]


class Cells:
    """A page as a grid. A cell is a tile or a strip, with those of the other planes that lie over it.

    Uncompressed rows can be read from anywhere, so a page that is one huge strip of them has small cells too.
    """

    def __init__(self, page: TiffPage, bands: list[int] | None) -> None:
        self._page, self._lock = page, Lock()
        self._planes, _, self._page_height, self._page_width, self._interleaved = page.shaped
        self._bands = bands or list(range(page.samplesperpixel))
        self._takes_all = bands is None
        self._decode = page.decode
        is_lerc = page.compression == COMPRESSION.LERC
        ends_in_alpha = page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,)
        self._has_lerc_holes = is_lerc and page.sampleformat == SAMPLEFORMAT.IEEEFP
        self._has_lerc_alpha = is_lerc and ends_in_alpha and page.dtype == np.uint8 and self._planes == 1
        self._jpeg_space = _stored_jpeg_space(page)
        # tifffile applies none of LERC's masks, and guesses some JPEG's colours wrongly.
        self.corrects_tifffile = self._has_lerc_holes or self._has_lerc_alpha or self._jpeg_space is not None
        if page.is_final:
            self.height, self.width = max(_RAW_CELL_PIXELS // page.imagewidth, 1), page.imagewidth
        elif page.is_tiled:
            self.height, self.width = page.tilelength, page.tilewidth
        else:
            self.height, self.width = page.rowsperstrip, page.imagewidth

    def visit(self, rows: range, take: Callable[[Place, np.ndarray], None], threads: int = 1) -> None:
        """Give `take` each cell's HWC samples within `rows`, and their place, counted from the first of those rows."""

        def visit_cell(corner: tuple[int, int]) -> None:
            interrupts.raise_if_interrupted()
            top, left = corner
            first, last = max(top, rows.start), min(top + self.height, rows.stop)
            right = min(left + self.width, self._page_width)
            samples = self._cell(top, left)[first - top : last - top, : right - left]
            take(np.s_[first - rows.start : last - rows.start, left:right], samples)

        tops = range(rows.start - rows.start % self.height, rows.stop, self.height)
        with ThreadPoolExecutor(threads) as decoders:
            list(decoders.map(visit_cell, product(tops, range(0, self._page_width, self.width))))

    def _cell(self, top: int, left: int) -> np.ndarray:
        read = self._raw_rows if self._page.is_final else self._segment
        if self._planes > 1:
            return np.concatenate([read(band, top, left) for band in self._bands], axis=2)
        samples = read(0, top, left)
        return samples if self._takes_all else samples[..., self._bands]

    def _raw_rows(self, plane: int, top: int, left: int) -> np.ndarray:
        page = self._page
        assert page.dtype is not None
        row_bytes = self.width * self._interleaved * page.dtype.itemsize
        start = page.dataoffsets[0] + (plane * self._page_height + top) * row_bytes
        rows = min(self.height, self._page_height - top)
        samples = np.frombuffer(self._read(start, rows * row_bytes), page.dtype.newbyteorder(page.parent.byteorder))
        return samples.astype(page.dtype, copy=False).reshape(rows, self.width, self._interleaved)

    def _segment(self, plane: int, top: int, left: int) -> np.ndarray:
        page = self._page
        down, across = -(-self._page_height // self.height), -(-self._page_width // self.width)
        index = (plane * down + top // self.height) * across + left // self.width
        start, length = page.dataoffsets[index], page.databytecounts[index]
        data = self._read(start, length) if start and length else None  # a sparse file leaves out empty ones
        samples: np.ndarray | None
        if data and self._has_lerc_alpha:
            samples = _with_lerc_alpha(data, self._interleaved)
        elif data and (space := self._jpeg_space):
            stored = imagecodecs.jpeg8_decode(data, tables=page.jpegtables, colorspace=space, outcolorspace=space)
            samples = np.atleast_3d(stored)[None]
        else:
            samples, _, shape = self._decode(data, index, jpegtables=page.jpegtables)
        if samples is None:
            samples = np.full(shape, page.nodata, page.dtype)
        elif data and self._has_lerc_holes:
            samples = _with_lerc_holes(samples, data)
        return samples[0, : self._page_height - top, : self._page_width - left]

    def _read(self, start: int, length: int) -> bytes:
        file = self._page.parent.filehandle
        with self._lock:
            file.seek(start)
            return file.read(length)


def _stored_jpeg_space(page: TiffPage) -> str | None:
    """The colour space that leaves libtiff's JPEG samples as they are, where tifffile would name a wrong one.

    tifffile lets libjpeg take any three gray bands for YCbCr, and tells it that each plane of planar RGB is RGB.
    """
    if page.compression != COMPRESSION.JPEG or page.is_jfif:  # JFIF's own marker says what the samples are
        return None
    planes, *_, interleaved = page.shaped
    if planes > 1:
        return "GRAYSCALE"
    return "RGB" if interleaved == 3 and page.photometric <= PHOTOMETRIC.MINISBLACK else None


def _with_lerc_holes(samples: np.ndarray, data: bytes) -> np.ndarray:
    """LERC stores a mask in place of NaNs, and tifffile drops it. `samples` are the 1HWC that it gives for `data`."""
    _, is_valid = imagecodecs.lerc_decode(data, masks=True)
    if is_valid is None:
        return samples
    if is_valid.ndim == 2:
        return np.where(is_valid[..., None], samples, np.nan)
    # Bands whose holes differ are stored one after another, whatever the tags say.
    return np.moveaxis(np.where(is_valid, samples.reshape(is_valid.shape), np.nan), 0, 2)[None]


def _with_lerc_alpha(data: bytes, channels: int) -> np.ndarray:
    """As 1HWC. Where a cell's alpha is only 0 or 255, libtiff stores a mask in its place."""
    samples, is_valid = imagecodecs.lerc_decode(data, masks=True)
    samples = np.atleast_3d(samples)
    if samples.shape[2] == channels - 1:
        is_opaque = np.ones(samples.shape[:2], bool) if is_valid is None else is_valid
        samples = np.dstack([samples, is_opaque * np.uint8(255)])
    return samples[None]
