"""What the first markers of a JPEG 2000 codestream say about its components."""

import re
import struct
from dataclasses import dataclass

from taichi_canny.cli.errors import FileError
from taichi_canny.cli.files.truncation import CUT_SHORT

FULL = (1, 1)

_FIRST_TILE = b"\xff\x90\0\x0a"
_GDALS_COMMENT = re.compile(rb"LOSS(Y|LESS) settings used")  # it leaves none unless it is told to be reversible


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # width and height
    bits: list[int]  # of each component
    steps: list[tuple[int, int]]  # between each component's samples, across and down
    is_signed: bool
    divides_evenly: bool  # every tile's sides are multiples of those steps
    has_odd_origin: bool  # the picture starts between two samples of a component
    is_by_gdal: bool

    @property
    def is_subsampled(self) -> bool:
        return set(self.steps) != {FULL}


def read_header(contents: bytes, start: int) -> Header:
    """The codestream begins at `start`, after the boxes."""
    first_tile = contents.find(_FIRST_TILE, start)
    if first_tile < 0:
        raise FileError(CUT_SHORT)
    *grid, count = struct.unpack_from(">8IH", contents, start + 8)  # pairs of x and y
    components = [struct.unpack_from("3B", contents, start + 42 + 3 * number) for number in range(count)]
    steps = [(across, down) for _, across, down in components]
    sides, origin = [_sides_of_tiles(*grid[axis::2]) for axis in (0, 1)], grid[2:4]
    return Header(
        size=(grid[0] - origin[0], grid[1] - origin[1]),
        bits=[depth_of(sign_and_depth) for sign_and_depth, _, _ in components],
        steps=steps,
        is_signed=any(sign_and_depth & 0x80 for sign_and_depth, _, _ in components),
        divides_evenly=not any(side % step[axis] for step in steps for axis in (0, 1) for side in sides[axis]),
        has_odd_origin=any(origin[axis] % step[axis] for step in steps for axis in (0, 1)),
        is_by_gdal=bool(_GDALS_COMMENT.search(contents, start, first_tile)),
    )


def depth_of(sign_and_depth: int) -> int:
    return (sign_and_depth & 0x7F) + 1


def _sides_of_tiles(end: int, origin: int, tile_side: int, tile_origin: int) -> set[int]:
    """Along one axis. The picture's edges cut the first tile and the last."""
    first_end = tile_origin + tile_side
    if end <= first_end:
        return {end - origin}
    whole_tiles, last_side = divmod(end - first_end, tile_side)
    return {first_end - origin, tile_side if whole_tiles else 0, last_side}
