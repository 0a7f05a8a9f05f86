"""A decoded picture, and the one set of rules that turns it into what a viewer shows, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.batch import as_signed, as_unsigned


@dataclass(frozen=True)
class Samples:
    """One page, as it is stored."""

    colour: np.ndarray  # HWC, in the channels of `space`
    white: int | None  # the largest level, unless the file does not say
    alpha: np.ndarray | None = None  # HW, from 0 to `white`, or to 1 in floats
    # "RGB", which is also gray or any bands; Pillow's "CMYK" or "LAB"; or "negative", which is gray with 0 for white
    space: str = "RGB"
    matte: str | None = None  # "black" or "white", if the colour has already been laid over it
    orientation: int = 1  # as in EXIF
    is_lossy: bool = False
    no_data: np.ndarray | None = None  # HWC: the samples that the file marks as missing
    stored: np.ndarray | None = None  # what a value range refers to, if `colour` has been shifted from that

    def cover(self, opaque: int = 255) -> np.ndarray | None:
        """The alpha from 0 to 255 or 65535, or None if every pixel is opaque."""
        if self.alpha is None:
            return None
        alpha, full = self.alpha, self.white
        if full is None:
            alpha, full = _windowed(alpha.astype(float), 0, 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max)
        cover = eight_bit(alpha, full) if opaque == 255 else _sixteen_bit(alpha, full)
        return cover if cover.min() < opaque else None

    def missing(self) -> np.ndarray | None:
        """HWC, or None if no sample is."""
        missing = self.no_data
        if self.colour.dtype.kind == "f":
            missing = np.isnan(self.colour) if missing is None else missing | np.isnan(self.colour)
        return missing if missing is not None and missing.any() else None

    def levels(self, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
        """HWC pixels over white, and the level of white, as in a `Batch`."""
        pixels, white = self._colour_levels(value_range)
        if self.space == "negative":
            pixels = white - pixels
        if self.matte != "white" and (cover := self.cover(np.iinfo(pixels.dtype).max)) is not None:
            planes, cover = np.moveaxis(pixels, 2, 0), np.ascontiguousarray(cover)  # NumPy is slow along short axes
            pixels = np.dstack([_over_white(plane, white, cover, self.matte == "black") for plane in planes])
        return as_signed(pixels) if self.colour.dtype == np.int16 and not value_range else pixels, white

    def _colour_levels(self, value_range: tuple[float, float] | None) -> tuple[np.ndarray, int]:
        """Unsigned, from 0."""
        is_deep = self.white is None or self.white > 255
        needs_conversion = self.space in ("CMYK", "LAB")
        if value_range not in (None, (0, 65535)) and is_deep and needs_conversion:
            raise FileError("--value-range cannot apply to this kind of 16-bit colour; save it as an RGB PNG")
        if value_range and is_deep and not needs_conversion:
            return _windowed(self.colour if self.stored is None else self.stored, *value_range)
        if self.colour.dtype == np.int16:
            return as_unsigned(self.colour), 65535
        if self.white is None:
            raise FileError(f"holds {self.colour.dtype.name} samples; say what is black and white with --value-range")
        if is_deep and self.space == "LAB":
            return _lab_as_rgb(self.colour, self.white), 65535
        if is_deep:
            colour = self.colour.astype(np.uint16, copy=False)
            return _inks_as_rgb(colour, self.white) if self.space == "CMYK" else colour, self.white
        pixels = eight_bit(self.colour, self.white)
        if needs_conversion:
            bands = [Image.fromarray(band) for band in np.moveaxis(pixels, 2, 0)]
            pixels = np.asarray(Image.merge(self.space, bands).convert("RGB"))
        return pixels, 255


Decoder = Callable[[], Samples]


def split_alpha(values: np.ndarray, white: int, orientation: int = 1) -> Samples:
    """From HW or HWC gray or RGB, in which a second or fourth channel is alpha."""
    values = np.atleast_3d(values)
    if values.shape[2] in (2, 4):
        return Samples(values[..., :-1], white, values[..., -1], orientation=orientation)
    return Samples(values, white, orientation=orientation)


def white_of(dtype: np.dtype, bits: int) -> int | None:
    return 2**bits - 1 if dtype.kind in "bu" and bits <= 16 else None


def eight_bit(values: np.ndarray, white: int) -> np.ndarray:
    """Deep samples keep their top 8 bits. Shallow ones are stretched."""
    if white == 255:
        return values.astype(np.uint8, copy=False)
    if white == 65535:
        return (values >> 8).astype(np.uint8)
    stored = np.arange(white + 1)
    table = stored * 256 // (white + 1) if white > 255 else np.rint(stored / white * 255)
    return table.astype(np.uint8)[values]


def _sixteen_bit(values: np.ndarray, white: int) -> np.ndarray:
    stretched = values if white == 65535 else (values.astype(np.uint32) * 65535 + white // 2) // white
    return stretched.astype(np.uint16, copy=False)


def _inks_as_rgb(cmyk: np.ndarray, white: int) -> np.ndarray:
    """As Pillow converts 8 bits."""
    light = (white - cmyk).astype(np.uint32)
    return ((light[..., :3] * light[..., 3:] + white // 2) // white).astype(np.uint16)


def _lab_as_rgb(lab: np.ndarray, white: int) -> np.ndarray:
    """By Little CMS, as Pillow converts 8 bits. Both a and b are 0 in the middle of their range."""
    import imagecodecs

    values = lab.astype(np.float32, order="C")
    values *= np.array([100 / white, 256 / (white + 1), 256 / (white + 1)], np.float32)
    values[..., 1:] -= 128
    profiles = imagecodecs.cms_profile("lab4"), imagecodecs.cms_profile("srgb")
    return imagecodecs.cms_transform(values, *profiles, colorspace="lab", outcolorspace="rgb", outdtype=np.uint16)


def _windowed(values: np.ndarray, black: float, white: float) -> tuple[np.ndarray, int]:
    span = white - black
    levels = values.astype(np.float64)
    np.fmax(levels, black, out=levels)  # which also makes NaN black
    np.minimum(levels, white, out=levels)
    levels -= black
    if values.dtype.kind != "f" and black % 1 == white % 1 == 0 and span <= 65535:
        return levels.astype(np.uint16), int(span)
    levels *= 65535 / span
    return np.rint(levels, out=levels).astype(np.uint16), 65535


def _over_white(pixels: np.ndarray, white: int, cover: np.ndarray, is_premultiplied: bool) -> np.ndarray:
    """`cover` has the pixels' dtype."""
    opaque, wide = np.iinfo(cover.dtype).max, np.dtype(f"u{cover.itemsize * (4 if is_premultiplied else 2)}")
    blend: np.ndarray = pixels.astype(wide)
    blend *= opaque if is_premultiplied else cover
    blend += (opaque - cover).astype(wide) * white + opaque // 2
    blend //= opaque
    return np.minimum(blend, white, out=blend).astype(pixels.dtype)
