"""How the filters share out an image: each item is a strip a word or two wide, which a thread walks down."""

from typing import Any

import taichi as ti

from taichi_canny.kernels.words import Static, divide, frame_start, locate
from taichi_canny.runtime.records import Record

# Every plane is `down` by `across` strips of `band` rows. A frame is one plane unless its channels lie apart.
Strips: Any = Record(count=ti.i32, planes=ti.i32, down=ti.i32, across=ti.i32, band=ti.i32)


@ti.func
def locate_strip(item, strips: Static, size: Static):
    """An item's plane (counted through all frames), first row, the row after its last, and place across."""
    plane, band, column = locate(item, strips.down, strips.across)
    top = band * strips.band
    return plane, top, ti.min(top + strips.band, size.height), column


@ti.func
def plane_start(at: Static, size: Static, strips: Static, plane):
    frame, channel = plane, 0
    if strips.planes > 1:
        frame, channel = divide(plane, strips.planes)
    return frame_start(at, size, frame) + channel * at.plane


@ti.func
def join_bytes(levels):
    """Four values under 256 as a word."""
    return ti.u32(levels[0] + (levels[1] << 8) + (levels[2] << 16) + (levels[3] << 24))
