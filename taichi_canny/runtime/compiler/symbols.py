"""Names inside Taichi's native library. On x86-64 Linux it exports few, but its file keeps the whole symbol table.

Builds without that table, and other systems, have no such names. Callers then use Taichi's slower Python interface.
"""

import ctypes
import functools
import mmap
import platform
import struct
import sys

import numpy as np

VERSION = "b4b956fd"  # the commit of the pinned release, whose internals the callers know
_SYMBOL_TABLE = 2
_SECTION = np.dtype({"names": ["type", "offset", "size", "link"], "formats": ["u4", "u8", "u8", "u4"],
                     "offsets": [4, 24, 32, 40], "itemsize": 64})  # fmt: skip
_SYMBOL = np.dtype({"names": ["name", "value"], "formats": ["u4", "u8"], "offsets": [0, 8], "itemsize": 24})
_ANCHOR = "PyInit_taichi_python"  # exported, so it shows where the library was loaded


def values_in(path: str, names: tuple[str, ...]) -> list[int]:
    """The values of symbols in a 64-bit ELF file, or nothing if any is missing."""
    with open(path, "rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    first_section, count = struct.unpack_from("40xQ12xH", image)
    sections = np.frombuffer(image, _SECTION, count, first_section).tolist()
    for kind, offset, size, link in sections:
        if kind == _SYMBOL_TABLE:
            symbols, (_, start, length, _) = np.frombuffer(image, _SYMBOL, size // 24, offset), sections[link]
            places = [image.find(b"\0%b\0" % name.encode(), start, start + length) + 1 - start for name in names]
            matches = [symbols["value"][symbols["name"] == place] for place in places]
            return [int(match[0]) for match in matches] if all(map(len, matches)) else []
    return []


@functools.cache
def addresses(*names: str) -> list[int]:
    """Where functions or variables of Taichi's library are in this process, or nothing if any cannot be found."""
    from taichi._lib import core

    known = (sys.platform, platform.machine()) == ("linux", "x86_64") and core.get_commit_hash().startswith(VERSION)
    values = values_in(core.__file__, (_ANCHOR, *names)) if known else []
    if not values:
        return []
    base = pointer_to(ctypes.CDLL(core.__file__)[_ANCHOR]) - values[0]
    return [base + value for value in values[1:]]


def pointer_to(function: object) -> int:
    """The address of a ctypes function."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]
