"""Keeping the pieces of a CPU kernel close together in memory, as Windows needs.

Taichi's LLVM allocates a kernel's code and its unwind tables separately, and fails if they are over 4 GiB apart. That
happens in a large process, when the tables fit an old gap in the address space and the code does not.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

GRANULE = 2**16  # Windows hands out addresses in these steps
ROOM = 2**26  # a gap of this size holds any kernel
NEAR = 2**30
MOST_PLUGS = 2**15  # since another thread may take the room meanwhile
_RESERVE, _RELEASE, _NO_ACCESS = 0x2000, 0x8000, 1


@contextlib.contextmanager
def far_gaps_closed() -> Iterator[None]:
    """Reserve the small gaps that Windows would fill before the first large one, unless they are near it."""
    plugs: list[int] = []
    try:
        if sys.platform == "win32" and (room := reserve(ROOM)):
            release(room)
            while len(plugs) < MOST_PLUGS and (plug := reserve(GRANULE)):
                plugs.append(plug)
                if abs(plug - room) < NEAR:
                    break
        yield
    finally:
        for plug in plugs:
            release(plug)


def reserve(nbytes: int) -> int | None:
    """Addresses only, with no memory behind them."""
    return _kernel32().VirtualAlloc(None, nbytes, _RESERVE, _NO_ACCESS)


def release(address: int) -> None:
    _kernel32().VirtualFree(address, 0, _RELEASE)


@functools.cache
def _kernel32() -> Any:
    library = ctypes.CDLL("kernel32")  # our own instance, since we set its functions' types
    library.VirtualAlloc.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_ulong, ctypes.c_ulong
    library.VirtualAlloc.restype = ctypes.c_void_p
    library.VirtualFree.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_ulong
    return library
