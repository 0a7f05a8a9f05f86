"""Tell a truncated file by the sizes that it states. FFmpeg and Pillow may just find fewer frames, with no error."""

import os
import struct
from typing import BinaryIO

from taichi_canny.cli.errors import FileError

CUT_SHORT = "is truncated (it ends before its contents do)"

_MATROSKA_SIGNATURE = bytes.fromhex("1a45dfa3")
_JPEG_2000_SIGNATURES = (bytes.fromhex("0000000c6a502020"), bytes.fromhex("ff4fff51"))
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


def refuse_if_cut_short(file: BinaryIO) -> None:
    if is_cut_short(file):
        raise FileError(CUT_SHORT)


def is_cut_short(file: BinaryIO) -> bool:
    """False too if the file states no size, as live recordings and transport streams do not. Rewinds the file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(256)
    stated = 0
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        stated = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(_MATROSKA_SIGNATURE):
        stated = _end_of_matroska(head)
    elif head[4:8] == b"ftyp":
        stated = _end_of_mp4_media(file, size)
    elif head.startswith(b"GIF8"):
        stated = _end_of_gif(file, head)
    elif head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        stated = _end_of_tiff_directories(file, head, size)
    elif head.startswith(_JPEG_2000_SIGNATURES):
        # OpenJPEG notices every cut but one: just after the marker that starts a tile.
        file.seek(-2, os.SEEK_END)
        stated = size + (file.read() == b"\xff\x90")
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


def _end_of_mp4_media(file: BinaryIO, file_size: int) -> int:
    """Only media boxes count, since phones append data of their own that is not in boxes."""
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


def _end_of_gif(file: BinaryIO, head: bytes) -> int:
    """Just past the trailer, or past the end of a file that has none."""
    file.seek(13 + _palette_bytes(head[10:11]))
    while (introducer := file.read(1)) != b";":
        if not introducer:
            return file.tell() + 1
        if introducer == b"!":  # an extension: its label
            file.read(1)
        elif introducer == b",":  # a frame: its place and flags, its palette and its code size
            file.read(_palette_bytes(file.read(9)[8:]) + 1)
        else:  # a stray byte, which viewers step over
            continue
        while length := int.from_bytes(file.read(1), "big"):
            file.read(length)
    return file.tell()


def _palette_bytes(flags: bytes) -> int:
    return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0


def _end_of_tiff_directories(file: BinaryIO, head: bytes, file_size: int) -> int:
    """Each page's directory is a count, that many entries, and the position of the next."""
    order, is_big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count, link = (struct.Struct(order + code) for code in ("QQ" if is_big else "HI"))
    entry_bytes = 20 if is_big else 12
    position = link.size  # of the header's link
    seen = set()
    while position + link.size <= file_size:
        file.seek(position)
        (directory,) = link.unpack(file.read(link.size))
        if directory == 0 or directory in seen:
            break
        if directory + count.size > file_size:
            return directory + count.size
        seen.add(directory)
        file.seek(directory)
        position = directory + count.size + entry_bytes * count.unpack(file.read(count.size))[0]
    return position + link.size
