"""What the boxes around a JPEG 2000 codestream say that its channels mean."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.readers import unsupported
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


class Palette(NamedTuple):
    """The first component is an index into it."""

    colours: np.ndarray  # a row for each index
    bits: int


@dataclass(frozen=True)
class Boxes:
    """The defaults are those of a bare codestream."""

    plain_file: bytes  # the whole file, less the boxes by which a decoder would change or move the channels
    codestream_start: int = 0
    space: int | None = None
    palette: Palette | None = None
    roles: list[Role] = field(default_factory=list)
    is_georeferenced: bool = False
    xmp: bytes | None = None

    @property
    def is_bare(self) -> bool:
        return self.codestream_start == 0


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
        is_profile = box.name == b"colr" and not contents[box.body].startswith(_NUMBERED)
        if is_profile or box.name in (b"cdef", b"pclr", b"cmap"):
            plain_file[box.start + 4 : box.start + 8] = b"free"
    if (missing := codestream.stop - len(contents)) in (1, 2):
        plain_file += _CODESTREAM_END[-missing:]

    by_uuid = {body[:16]: body[16:] for body in bodies(b"uuid")}
    return Boxes(
        bytes(plain_file),
        codestream.start,
        space=_space(bodies(b"colr")),
        palette=next(map(_palette, bodies(b"pclr")), None),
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


def _palette(body: bytes) -> Palette:
    rows, columns = struct.unpack_from(">HB", body)
    bits, *other_depths = {depth_of(column) for column in body[3 : 3 + columns]}
    if other_depths or bits > 16:
        raise unsupported("JPEG 2000 pictures with this palette")
    dtype = np.dtype(np.uint8 if bits <= 8 else np.uint16)
    colours = np.frombuffer(body, dtype.newbyteorder(">"), rows * columns, 3 + columns)
    return Palette(colours.astype(dtype).reshape(rows, columns), bits)
