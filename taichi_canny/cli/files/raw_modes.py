"""Change how Pillow unpacks a file's bytes, which it calls the raw mode, before the picture is decoded."""

import re
import sys
from collections.abc import Callable

from PIL.ImageFile import ImageFile

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def replace_raw_modes(image: ImageFile, pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> None:
    for index, tile in enumerate(image.tile):
        if isinstance(tile.args, str):
            image.tile[index] = tile._replace(args=re.sub(pattern, replacement, tile.args))
        elif tile.args:
            image.tile[index] = tile._replace(args=(re.sub(pattern, replacement, str(tile.args[0])), *tile.args[1:]))


def select_low_bytes(image: ImageFile) -> None:
    """Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""
    replace_raw_modes(image, "(?<=;16)[BLN]$", lambda order: _OTHER_ORDER[order[0]])
