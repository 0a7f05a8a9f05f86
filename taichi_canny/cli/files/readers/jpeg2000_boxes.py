"""What the boxes around a JPEG 2000 codestream say that its channels mean."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.readers.jpeg2000_header import depth_of
from taichi_canny.cli.files.truncation import CUT_SHORT

CMYK, SRGB, GRAY, SYCC = 12, 16, 17, 18  # among the standard's numbered colour spaces
COLOUR, ALPHA, PREMULTIPLIED_ALPHA = 0, 1, 2  # a channel's roles

_CODESTREAM_START, _CODESTREAM_END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_NUMBERED = b"\x01"  # how a `colr` box starts, unless it holds a profile
_PROFILE_SPACES = {b"GRAY": GRAY, b"CMYK": CMYK}
_XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")


class Role(NamedTuple):
    channel: int
    kind: int
    colour: int  # the one that it is or belongs to, counted from 1


@dataclass(frozen=True)
class Boxes:
    """The defaults are those of a bare codestream."""

    plain_file: bytes  # the whole file, less the boxes by which a decoder would apply a profile or move channels
    codestream_start: int = 0
    space: int | None = None
    palette_bits: list[int] = field(default_factory=list)  # of each channel that the palette gives
    roles: list[Role] = field(default_factory=list)
    is_georeferenced: bool = False
    xmp: bytes | None = None


class _Box(NamedTuple):
    name: bytes
    start: int
    body: slice  # as stated, so it may end after the file does


def read_boxes(contents: bytes) -> Boxes:
    if contents.startswith(_CODESTREAM_START):
        return Boxes(contents)
    outer = list(_boxes_in(contents, slice(0, len(contents))))
    codestream = next((box.body for box in outer if box.name == b"jp2c"), None)
    if codestream is None:
        raise FileError(CUT_SHORT)
    inner = [box for header in outer if header.name == b"jp2h" for box in _boxes_in(contents, header.body)]

    def bodies(name: bytes) -> list[bytes]:
        return [contents[box.body] for box in outer + inner if box.name == name]

    plain_file = bytearray(contents)
    for box in inner:
        if box.name == b"cdef" or (box.name == b"colr" and not contents[box.body].startswith(_NUMBERED)):
            plain_file[box.start + 4 : box.start + 8] = b"free"
    if (missing := codestream.stop - len(contents)) in (1, 2):
        plain_file += _CODESTREAM_END[-missing:]

    by_uuid = {body[:16]: body[16:] for body in bodies(b"uuid")}
    return Boxes(
        bytes(plain_file),
        codestream.start,
        space=_space(bodies(b"colr")),
        palette_bits=[depth_of(column) for palette in bodies(b"pclr") for column in palette[3 : 3 + palette[2]]],
        roles=[Role(*role) for body in bodies(b"cdef") for role in struct.iter_unpack(">3H", body[2:])],
        is_georeferenced=_GEOTIFF in by_uuid or any(b"gml.data" in body for body in bodies(b"asoc")),
        xmp=by_uuid.get(_XMP),
    )


def _boxes_in(contents: bytes, span: slice) -> Iterator[_Box]:
    start, end = span.start, min(span.stop, len(contents))
    while start + 8 <= end:
        length, name = struct.unpack_from(">I4s", contents, start)
        body = start + 8
        if length == 1:  # the real length follows, in 64 bits
            length, body = int.from_bytes(contents[body : body + 8], "big"), body + 8
        stop = start + length if length else end
        if stop < body:
            return
        yield _Box(name, start, slice(body, stop))
        start = stop


def _space(descriptions: list[bytes]) -> int | None:
    """A number goes before a profile, which cannot say that the samples are YCC."""
    numbered = [int.from_bytes(body[3:7], "big") for body in descriptions if body.startswith(_NUMBERED)]
    of_profiles = [_PROFILE_SPACES.get(body[19:23]) for body in descriptions]
    return next(iter(numbered + of_profiles), None)
