"""Missing samples: finding the pixels that they affect, at almost no cost to an image that has none.

Canny's arithmetic takes a missing sample as any other. Afterwards, the results that depended on one are dropped.
Finding those means reading the image again, so for floats it happens only once a NaN has been seen.
"""

from typing import Any, NamedTuple

from taichi_canny.kernels.common.memory import frame_start
from taichi_canny.kernels.common.samples import ALARM, is_nan, read_sample, widened
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import I32, Record, Static

# Byte strides of an image whose rows need not be packed.
Strided: Any = Record(offset=I32, outer=I32, inner=I32, row=I32, plane=I32, column=I32)
EACH_ROW = 0x01010101  # the first column of a tile


class Marks(NamedTuple):
    """What tells which samples are missing: floats that are NaN, or bytes that are not 0."""

    dtype: str
    depth: int
    channels: int


class Holes(NamedTuple):
    """A kernel's arguments that describe the missing samples. Without `marks`, none can be missing."""

    words: Any = None
    at: Any = None
    marks: Marks | None = None
    alarm: Any = None  # for floats: two words, of which the conversion pass sets the first if it meets a NaN
    alarm_word: int = 0

    @property
    def are_possible(self) -> bool:
        return self.marks is not None

    @property
    def are_nans(self) -> bool:
        return self.marks is not None and "float" in self.marks.dtype


NONE_MISSING = Holes()


@ti.func
def may_have_holes(holes: Static):
    """The alarm starts as arbitrary memory, so it can be false. That costs time, and changes no result."""
    if ti.static(holes.are_nans):
        return holes.alarm[holes.alarm_word] == ALARM
    else:
        return holes.are_possible


@ti.func
def reset_alarm(holes: Static, is_chosen):
    """One chosen thread spares the buffer's next user a false alarm. Later passes find this one in the second word."""
    if ti.static(holes.are_nans):
        if is_chosen:
            holes.alarm[1] = holes.alarm[0]
            holes.alarm[0] = ti.u32(0)


@ti.func
def is_missing(holes: Static, address):
    bits = read_sample(holes.words, address, holes.marks.depth)
    if ti.static(holes.are_nans):
        return is_nan(widened(bits, holes.marks.dtype, False))
    else:
        return bits != 0


@ti.func
def near_holes_in(holes: Static, size: Static, frame, channel, top, x, reach: Static):
    """Those of the 8x4 pixels from (top, x) on, as a tile, that are within `reach` of a channel's missing sample."""
    start, near = frame_start(holes.at, size, frame) + channel * holes.at.plane, ti.u32(0)
    for y in range(ti.max(top - reach, 0), ti.min(top + 4 + reach, size.height)):
        missing = ti.u32(0)  # a bit for each column from x - reach on
        for column in range(ti.max(x - reach, 0), ti.min(x + 8 + reach, size.width)):
            found = is_missing(holes, start + y * holes.at.row + column * holes.at.column)
            missing |= ti.select(found, ti.u32(1), ti.u32(0)) << ti.u32(column - x + reach)
        for _ in ti.static(range(2 * reach)):
            missing |= missing >> 1
        above, below = ti.max(y - reach - top, 0), ti.max(top + 3 - y - reach, 0)  # the tile's rows that are too far
        near |= (missing & 0xFF) * ((ti.u32(EACH_ROW) << ti.u32(8 * above)) & (ti.u32(EACH_ROW) >> ti.u32(8 * below)))
    return near


@ti.func
def near_holes(holes: Static, size: Static, frame, top, x, reach: Static):
    """`near_holes_in` any channel."""
    near = ti.u32(0)
    if ti.static(holes.marks):
        for channel in range(holes.marks.channels):
            near |= near_holes_in(holes, size, frame, channel, top, x, reach)
    return near
