"""A PIL image as the pixels that a viewer would show."""

import re

import numpy as np
from PIL import Image

_GRAY_MODES = ("1", "L", "LA", "La")


def has_fixed_range(picture: Image.Image) -> bool:
    """Whether the picture itself says which values are black and white."""
    # Pillow opens a 16-bit PGM as 32-bit integers, but has scaled them to 0-65535.
    return picture.mode not in ("I", "F") or (picture.mode == "I" and picture.format == "PPM")


def _stored_bits(picture: Image.Image) -> int:
    """Bits per sample in the file, where the mode hides them: 2, 4, 12 or 16, else 8. Ask before it is decoded."""
    for *_, arguments in getattr(picture, "tile", None) or ():
        raw_mode = arguments[0] if isinstance(arguments, tuple) and arguments else arguments
        if found := re.match(r"(?:L|I|LA|R|RGB[AaX]?|CMYK);(2|4|12|16)", str(raw_mode)):
            return int(found[1])
    return 8


def as_shown(picture: Image.Image) -> np.ndarray:
    """Return HW uint8 gray, HW uint16 gray or HW3 uint8 RGB, with any transparency laid over white.

    EXIF rotation is not applied. The result may be read-only.
    """
    return shown_with_alpha(picture)[0]


def shown_with_alpha(picture: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """What `as_shown` returns, and the HW alpha of the same dtype if the picture has any."""
    if not has_fixed_range(picture):
        kind = "floats" if picture.mode == "F" else "32-bit integers"
        raise ValueError(
            f"A PIL image of mode {picture.mode!r} holds {kind} and does not say which value is white. "
            "Pass np.asarray(image, np.float32) with value_range=(black, white) instead."
        )
    if picture.mode.startswith("I"):
        return _sixteen_bit_gray(picture)

    mode = "L" if picture.mode in _GRAY_MODES else "RGB"
    if not picture.has_transparency_data:
        return np.asarray(picture if picture.mode == mode else picture.convert(mode)), None
    with_alpha = _with_eight_bit_key(picture).convert(mode + "A")
    page, alpha = Image.new(mode, picture.size, "white"), with_alpha.getchannel("A")
    page.paste(with_alpha.convert(mode), mask=alpha)
    return np.asarray(page), np.asarray(alpha)


def _sixteen_bit_gray(picture: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    # Pillow's own conversions would clip these values at 255.
    levels = np.asarray(picture).astype(np.uint16)
    if "transparency" not in picture.info:
        return levels, None
    alpha = (levels != picture.info["transparency"]) * np.uint16(65535)
    return levels | ~alpha, alpha


def _with_eight_bit_key(picture: Image.Image) -> Image.Image:
    if picture.format == "PNG" and picture.mode in ("L", "RGB") and (bits := _stored_bits(picture)) != 8:
        # Pillow brings the samples to 8 bits, but leaves the transparent colour as it is stored. Recent versions
        # stretch a gray of 2 or 4 bits, which is then 0 or too large to be a stored one.
        key = picture.info["transparency"]
        picture = picture.copy()
        if bits == 16:
            picture.info["transparency"] = tuple(part >> 8 for part in key)
        elif key < 2**bits:
            picture.info["transparency"] = key * 255 // (2**bits - 1)
    return picture
