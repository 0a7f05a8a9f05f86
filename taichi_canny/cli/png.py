"""Write edge maps as PNGs that carry their record, and read that record back."""

import struct
import zlib
from pathlib import Path

import numpy as np

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_KEYWORD = b"Comment\0"
_GRAY, _RGB = 0, 2
_RECORD_OFFSET = 33  # past the signature and the header chunk


def _chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))


_END = _chunk(b"IEND")


def encode(pixels: np.ndarray, record: str) -> bytes:
    """Encode HW edges (0 or 255), or HW3 uint8 RGB.

    Pillow's encoder tries five filters on every row, and takes twice as long as decoding the photo did. Edges need
    no filter, and are stored in 2 bits a pixel: readers expand that to 0 and 255, where 1 bit would give booleans.
    """
    height, width = pixels.shape[:2]
    if pixels.ndim == 2:
        bits, colour, strategy, rows = 2, _GRAY, zlib.Z_RLE, _four_to_a_byte(pixels)
    else:
        bits, colour, strategy, rows = 8, _RGB, zlib.Z_DEFAULT_STRATEGY, pixels.reshape(height, -1)
    scanlines = np.zeros((height, 1 + rows.shape[1]), np.uint8)  # each begins with its filter: 0, none
    scanlines[:, 1:] = rows
    compressor = zlib.compressobj(1, strategy=strategy)
    return b"".join(
        [
            _SIGNATURE,
            _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)),
            _chunk(b"tEXt", _KEYWORD + record.encode("ascii")),
            _chunk(b"IDAT", compressor.compress(scanlines.data) + compressor.flush()),
            _END,
        ]
    )


def _four_to_a_byte(edges: np.ndarray) -> np.ndarray:
    if spare := -edges.shape[1] % 4:
        edges = np.pad(edges, ((0, 0), (0, spare)))
    # The product gathers the low two bits of each byte in the top byte, with the first pixel highest.
    words = np.ascontiguousarray(edges).view("<u4") & np.uint32(0x03030303)
    words *= np.uint32(0x40100401)
    words >>= 24
    return words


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
        file.seek(-len(_END), 2)
        return file.read() == _END
