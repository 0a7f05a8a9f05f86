"""Tell a truncated video by the size that its header states. FFmpeg often just ends such a file, with no error."""

import os
from typing import BinaryIO

_MATROSKA_SIGNATURE = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


def is_cut_short(file: BinaryIO) -> bool:
    """False too if the file states no size, as live recordings and transport streams do not. Rewinds the file."""
    head = file.read(256)
    stated = 0
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        stated = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(_MATROSKA_SIGNATURE):
        stated = _end_of_matroska(head)
    elif head[4:8] == b"ftyp":
        stated = _end_of_mp4_media(file)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return stated > size


def _end_of_matroska(head: bytes) -> int:
    before, segment, after = head.partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # a number's first set bit gives its width in bytes
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(after[:width], "big") & unknown
    return 0 if length == unknown else len(before + segment) + width + length


def _end_of_mp4_media(file: BinaryIO) -> int:
    """Only media boxes count, since phones append data of their own that is not in boxes."""
    file_size = file.seek(0, os.SEEK_END)
    position = end = 0
    while position < file_size:
        file.seek(position)
        header = file.read(16)
        length = int.from_bytes(header[:4], "big")
        if length == 1:  # the real length follows, in 64 bits
            length = int.from_bytes(header[8:], "big")
        if length < 8:
            break
        position += length
        if header[4:8] == b"mdat":
            end = position
    return end
