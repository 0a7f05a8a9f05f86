"""What the boxes and the first marker of a JPEG 2000 file say about its components."""

import re
import struct
from dataclasses import dataclass

SYCC, EXTENDED_SYCC = 18, 24  # among the standard's numbered colour spaces
FULL = (1, 1)

_NUMBERED_SPACE = re.compile(rb"colr\x01..(....)", re.DOTALL)
_CHANNEL_ROLES = re.compile(rb"\0\0\0.cdef\0(.)", re.DOTALL)
_COLOUR = 0  # a role, as are the kinds of alpha


@dataclass(frozen=True)
class Header:
    bits: list[int]  # of each component
    steps: list[tuple[int, int]]  # between each component's samples, across and down
    is_signed: bool
    divides_evenly: bool  # every tile's sides are multiples of those steps
    has_odd_origin: bool  # the picture starts between two samples of a component
    space: int | None  # None in a bare codestream, or with only a profile
    is_reordered: bool  # the colours do not come first and in order

    @property
    def is_subsampled(self) -> bool:
        return set(self.steps) != {FULL}


def read_header(contents: bytes, start: int) -> Header:
    """The codestream begins at `start`, after the boxes."""
    *grid, count = struct.unpack_from(">8IH", contents, start + 8)  # pairs of x and y
    components = [struct.unpack_from("3B", contents, start + 42 + 3 * number) for number in range(count)]
    steps = [(across, down) for _, across, down in components]
    sides, origin = [_sides_of_tiles(*grid[axis::2]) for axis in (0, 1)], grid[2:4]
    space = _NUMBERED_SPACE.search(contents, 0, start)
    return Header(
        bits=[(sign_and_depth & 0x7F) + 1 for sign_and_depth, _, _ in components],
        steps=steps,
        is_signed=any(sign_and_depth & 0x80 for sign_and_depth, _, _ in components),
        divides_evenly=not any(side % step[axis] for step in steps for axis in (0, 1) for side in sides[axis]),
        has_odd_origin=any(origin[axis] % step[axis] for step in steps for axis in (0, 1)),
        space=int.from_bytes(space[1], "big") if space else None,
        is_reordered=any(role == _COLOUR and colour != place + 1 for place, role, colour in _roles(contents[:start])),
    )


def _sides_of_tiles(end: int, origin: int, tile_side: int, tile_origin: int) -> set[int]:
    """Along one axis. The picture's edges cut the first tile and the last."""
    first_end = tile_origin + tile_side
    if end <= first_end:
        return {end - origin}
    whole_tiles, last_side = divmod(end - first_end, tile_side)
    return {first_end - origin, tile_side if whole_tiles else 0, last_side}


def _roles(boxes: bytes) -> list[tuple[int, ...]]:
    """Each channel's place, its role, and the colour that it belongs to, counted from 1."""
    found = _CHANNEL_ROLES.search(boxes)
    return list(struct.iter_unpack(">3H", boxes[found.end() :][: 6 * found[1][0]])) if found else []
