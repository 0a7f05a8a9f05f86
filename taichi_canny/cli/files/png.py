"""Write edge maps as PNGs that carry their record, and read that record back."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from taichi_canny.cli.files.batch import Stripes

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_KEYWORD = b"Comment\0"
_GRAY, _RGB = 0, 2
_RECORD_OFFSET = 33  # past the signature and the header chunk


def chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", isal_zlib.crc32(kind + data))


END = chunk(b"IEND")


def encode(pixels: np.ndarray, record: str) -> bytes:
    """Encode HW edges (0 or 255), or HW3 uint8 RGB.

    Pillow's encoder tries five filters on every row, and takes twice as long as decoding the photo did; edges need
    none. Fewer bits a pixel would be faster still, but Pillow reads 1 bit as booleans, and matplotlib 2 bits as 85.0.
    """
    data = _compressor(pixels.shape).compress(_scanlines(pixels), 1)
    return b"".join([_beginning(pixels.shape, record), chunk(b"IDAT", data), END])


def encode_stripes(picture: Stripes, record: str) -> Iterator[bytes]:
    """The same, piece by piece."""
    yield _beginning(picture.shape, record)
    compressor = _compressor(picture.shape).compressobj(1)
    for stripe in picture.stripes:
        yield chunk(b"IDAT", compressor.compress(_scanlines(stripe)))
    yield chunk(b"IDAT", compressor.flush()) + END


def _beginning(shape: tuple[int, ...], record: str) -> bytes:
    header = struct.pack(">IIBBBBB", shape[1], shape[0], 8, _GRAY if len(shape) == 2 else _RGB, 0, 0, 0)
    return SIGNATURE + chunk(b"IHDR", header) + chunk(b"tEXt", _KEYWORD + record.encode("ascii"))


def _compressor(shape: tuple[int, ...]) -> Any:
    """On edges ISA-L is four times as fast as zlib, and a tenth smaller. Colour can come out much larger."""
    return isal_zlib if len(shape) == 2 else zlib


def _scanlines(pixels: np.ndarray) -> memoryview:
    scanlines = np.empty((len(pixels), 1 + pixels[0].size), np.uint8)
    scanlines[:, 0] = 0  # each begins with its filter: none
    scanlines[:, 1:] = pixels.reshape(len(pixels), -1)
    return scanlines.data


def read_record(path: Path) -> str:
    """The comment where `encode` puts its record, or "" if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(_RECORD_OFFSET)
            length, kind = struct.unpack(">I4s", file.read(8))
            return file.read(length).removeprefix(_KEYWORD).decode("latin-1") if kind == b"tEXt" else ""
    except (OSError, struct.error):
        return ""


def is_whole(path: Path) -> bool:
    """False for an output that a power cut or a broken copy has cut short."""
    with path.open("rb") as file:
        file.seek(-len(END), 2)
        return file.read() == END
