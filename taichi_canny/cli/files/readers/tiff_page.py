"""One page of a TIFF. tifffile decodes the samples, and the tags say what they mean."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from PIL.ImageFile import ImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.batch import MAX_PIXELS, LargePicture, band_indices, check_size, needs_bands, with_holes
from taichi_canny.cli.files.pictures import shown
from taichi_canny.cli.files.readers import pillow, unsupported
from taichi_canny.cli.files.readers.no_data import is_no_data, no_data_value
from taichi_canny.cli.files.readers.tiff_cells import Cells, Place
from taichi_canny.cli.files.samples import Samples, white_of
from taichi_canny.cli.files.truncation import CUT_SHORT
from taichi_canny.runtime.host import usable_cores

TiffImagePlugin.READ_LIBTIFF = True  # Pillow's own decoder misreads uncompressed YCbCr

_SPACES = {
    PHOTOMETRIC.MINISWHITE: ("negative", 1),
    PHOTOMETRIC.MINISBLACK: ("RGB", 1),
    PHOTOMETRIC.PALETTE: ("RGB", 1),
    PHOTOMETRIC.MASK: ("RGB", 1),
    PHOTOMETRIC.RGB: ("RGB", 3),
    PHOTOMETRIC.YCBCR: ("RGB", 3),  # once it is decoded
    PHOTOMETRIC.SEPARATED: ("CMYK", 4),
    PHOTOMETRIC.CIELAB: ("LAB", 3),
}
_MIXED = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)  # a sample has a part in all of R, G and B
_LIBTIFF_COMPRESSIONS = (2, 3, 4, 6, 32771, 32809)  # fax, old-style JPEG and ThunderScan
_MAY_BE_LOSSY = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.WEBP)


@dataclass(frozen=True)
class Page:
    """A page's decoder. With `bands`, those are the picture, as they are stored and whatever the tags call them."""

    directory: Callable[[int], TiffPage]
    index: int
    area: int
    bands: tuple[int, ...] | None
    open_with_pillow: Callable[[], ImageFile]
    mask: "Page | None"  # GDAL's internal mask, which is 0 where pixels are missing

    @property
    def tiff(self) -> TiffPage:
        """It reads tags from the file when they are used, so it belongs to the thread that decodes."""
        return self.directory(self.index)

    @property
    def orientation(self) -> int:
        tags = self.tiff.tags
        return tags.valueof("Orientation") or pillow.orientation({"xmp": tags.valueof("XMP")})

    @property
    def is_large(self) -> bool:
        return self.area > MAX_PIXELS

    def __call__(self) -> Samples:
        page = self.tiff
        check_size(page.imagewidth, page.imagelength)
        check_size(page.tilewidth, page.tilelength)
        no_data, mask = no_data_value(page), self.mask().colour if self.mask else None
        if self._needs_libtiff:
            samples = self._decoded_by_libtiff(no_data)
            if mask is not None:
                mask = shown(Samples(mask, 255, orientation=self.orientation), None).pixels[0]
        else:
            samples = replace(self._samples(self._stored(no_data), no_data), orientation=self.orientation)
        if mask is not None:
            outside = (mask == 0).repeat(samples.colour.shape[2], axis=2)
            samples = replace(samples, no_data=outside if samples.no_data is None else outside | samples.no_data)
        return replace(samples, is_lossy=page.compression in _MAY_BE_LOSSY)

    def in_rows(self, value_range: tuple[float, float] | None) -> LargePicture:
        page, no_data = self.tiff, no_data_value(self.tiff)
        cells, mask = self._streamable_cells(no_data), self.mask.in_rows(None) if self.mask else None
        example, white = self._samples(np.zeros((1, 1, self._band_count), page.dtype), no_data).levels(value_range)
        row = page.imagewidth, example.shape[2]

        def read_rows(rows: range) -> np.ndarray:
            pixels, missing = np.empty((len(rows), *row), example.dtype), np.zeros((len(rows), *row), bool)

            def take(place: Place, stored: np.ndarray) -> None:
                samples = self._samples(stored, no_data)
                pixels[place] = samples.levels(value_range)[0]
                if (holes := samples.missing()) is not None:
                    missing[place] = holes

            cells.visit(rows, take, usable_cores())
            if mask:
                missing |= mask.read_rows(rows) == 0
            return with_holes(pixels, missing if missing.any() else None)

        return LargePicture((page.imagelength, *row), example.dtype, white, (cells.height, *row), read_rows)

    @property
    def _band_count(self) -> int:
        return len(self.bands) if self.bands else self.tiff.samplesperpixel

    @property
    def _needs_libtiff(self) -> bool:
        """tifffile decodes only some fax, YCbCr and colour JPEG pages.

        Pillow's libtiff does all of up to 8 bits, but drops bands, and fails on the gaps in a sparse JPEG page.
        """
        page = self.tiff
        if page.dtype is not None and page.dtype.itemsize > 1:
            return False
        if page.compression == COMPRESSION.JPEG and page.photometric > PHOTOMETRIC.MINISBLACK:
            wants_extra_bands = self.bands and page.photometric == PHOTOMETRIC.RGB and page.extrasamples
            return not wants_extra_bands and all(page.databytecounts)
        return page.photometric == PHOTOMETRIC.YCBCR or page.compression in _LIBTIFF_COMPRESSIONS

    def _decoded_by_libtiff(self, no_data: Any) -> Samples:
        """Already upright."""
        samples = pillow.decode(self.open_with_pillow(), self.index, metadata={})
        colour = samples.colour
        colour = colour[..., band_indices(self.bands, colour.shape[2])] if self.bands else colour
        return replace(samples, colour=colour, no_data=None if no_data is None else is_no_data(colour, no_data))

    def _streamable_cells(self, no_data: Any) -> Cells:
        page = self.tiff
        if self._needs_libtiff and not _is_plain_jpeg(page):
            obstacle = f"{_name(page.photometric)} pixels with the compression {_name(page.compression)}"
        elif self.orientation in range(2, 9):
            obstacle = "a picture that is stored turned or mirrored"
        elif (cells := self._cells(no_data)).height * max(page.imagewidth, cells.width) > MAX_PIXELS:
            obstacle = "strips or rows of tiles that are over it too"
        else:
            return cells
        raise FileError(
            f"{page.imagewidth}x{page.imagelength} is over the limit of {MAX_PIXELS:,} pixels, and {obstacle} cannot "
            "be streamed; save it upright, in tiles with Deflate"
        )

    def _cells(self, no_data: Any) -> Cells:
        """Refuses a page that tifffile cannot decode."""
        page = self.tiff
        if feature := _unsupported_feature(page):
            raise unsupported(f"TIFF pictures with {feature}")
        # One channel beside gray is a saved selection. More are bands, of which no one is the picture.
        if not self.bands and _SPACES[PHOTOMETRIC(page.photometric)][1] == 1 and _bands_besides_alpha(page) > 2:
            raise needs_bands(page.samplesperpixel)
        ends = [offset + length for offset, length in zip(page.dataoffsets, page.databytecounts, strict=False)]
        if page.is_contiguous:  # then only the first offset counts, as some writers state wrong lengths
            ends = [page.dataoffsets[0] + page.nbytes]
        lacks_segments = not page.is_contiguous and len(ends) < math.prod(page.chunked)
        if lacks_segments or max(ends) > page.parent.filehandle.size:
            raise FileError(CUT_SHORT)
        page.nodata = no_data or 0  # fills the tiles that a sparse file leaves out
        return Cells(page, band_indices(self.bands, page.samplesperpixel) if self.bands else None)

    def _stored(self, no_data: Any) -> np.ndarray:
        """The whole page, as HWC."""
        page, cells = self.tiff, self._cells(no_data)
        # There may be hundreds of other bands, which need never be in memory.
        if self.bands or cells.corrects_tifffile:
            values = np.empty((page.imagelength, page.imagewidth, self._band_count), page.dtype)
            cells.visit(range(page.imagelength), values.__setitem__)
            return values
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # as planes, or as channels of the only plane
        return np.moveaxis(planes[..., 0], 0, 2) if len(planes) > 1 else planes[0]

    def _samples(self, values: np.ndarray, no_data: Any) -> Samples:
        values = values.view(np.uint8) if values.dtype == bool else values
        white = white_of(values.dtype, self.tiff.bitspersample)
        samples = Samples(values, white) if self.bands else _as_tagged(self.tiff, values, white)
        if no_data is None:
            return samples
        colours = len(self.bands) if self.bands else _SPACES[PHOTOMETRIC(self.tiff.photometric)][1]
        holes = is_no_data(values[..., :colours], no_data)
        if self.tiff.photometric in _MIXED and not self.bands:
            holes = holes.any(axis=2, keepdims=True).repeat(3, axis=2)
        return replace(samples, no_data=holes)


def _as_tagged(page: TiffPage, values: np.ndarray, white: int | None) -> Samples:
    space, colours = _SPACES[PHOTOMETRIC(page.photometric)]
    colour, alpha, matte = values[..., :colours], None, None
    # Some writers, OpenCV among them, do not declare the alpha of RGBA.
    undeclared = (EXTRASAMPLE.UNASSALPHA,) if (colours, values.shape[2]) == (3, 4) else ()
    for channel, kind in zip(range(colours, values.shape[2]), page.extrasamples or undeclared, strict=False):
        if kind != EXTRASAMPLE.UNSPECIFIED and alpha is None:
            alpha, matte = values[..., channel], "black" if kind == EXTRASAMPLE.ASSOCALPHA else None
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.asarray(page.colormap).T
        # Some writers store 8-bit colours, which libtiff tells apart in the same way.
        colour = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[colour[..., 0]]
        alpha, white = Samples(colour, white, alpha).cover(), 255
    elif space == "LAB":  # a and b are signed
        colour = colour ^ np.array([0, 1, 1], colour.dtype) << page.bitspersample - 1
    return Samples(colour, white, alpha, space, matte)


def _unsupported_feature(page: TiffPage) -> str | None:
    if page.photometric not in _SPACES:
        return f"the colour space {_name(page.photometric)}"
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        return f"the compression {_name(page.compression)}"
    if page.photometric == PHOTOMETRIC.YCBCR and not _is_plain_jpeg(page):
        return f"YCbCr samples of {page.bitspersample} bits"
    is_gray_or_rgb = page.photometric <= PHOTOMETRIC.RGB
    readable_kinds = "buif" if is_gray_or_rgb else "bu"
    if page.dtype is None or page.dtype.kind not in readable_kinds or isinstance(page.bitspersample, tuple):
        return f"{_name(tifffile.SAMPLEFORMAT(page.sampleformat))} samples of {page.bitspersample} bits"
    if page.imagedepth > 1:
        return "a volume in one page"
    bands = _bands_besides_alpha(page)
    return f"{bands} bands" if bands < _SPACES[PHOTOMETRIC(page.photometric)][1] else None


def _is_plain_jpeg(page: TiffPage) -> bool:
    """Only then does tifffile turn YCbCr into RGB."""
    return page.compression == COMPRESSION.JPEG and page.shaped[-1] == page.samplesperpixel == 3


def _bands_besides_alpha(page: TiffPage) -> int:
    return page.samplesperpixel - int(np.count_nonzero(page.extrasamples))


def _name(code: Any) -> str:
    return getattr(code, "name", str(code))
