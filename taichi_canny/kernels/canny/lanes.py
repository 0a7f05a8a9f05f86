"""Exact arithmetic on vectors of words, at the width that a gradient needs.

Where gradients stay under 2^14, a word holds two pixels in 16-bit lanes, which halves the work. Otherwise it holds
one. A magnitude that can pass a lane's top bit takes two words. So it is a list of vectors, low word first.
A truth value lives in the top bit of its lane; with two lanes the other bits are arbitrary.
"""

from typing import NamedTuple

from taichi_canny.kernels.common.big_integers import high_word
from taichi_canny.kernels.common.bit_tricks import truth
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

TOP_BITS = 0x80008000


class Arithmetic(NamedTuple):
    """The compile-time choices that shape Canny's maths."""

    aperture: int
    l2: bool
    wide: bool = False  # gradients are int32, not int16
    lanes: int = 1
    span: int = 8  # columns that a thread decides in each lane
    padded: int = 0  # the length of every vector, or 0. As SIMD, only powers of two stay in registers
    frugal: bool = False  # take in each row in the order that needs the fewest registers

    @property
    def words(self) -> int:
        """Words in a magnitude."""
        return 2 if self.l2 and (self.wide or self.lanes == 2) else 1

    @property
    def margin(self) -> int:
        """How far away a sample can be that decides whether a pixel is a candidate."""
        return self.aperture // 2 + 1

    @property
    def strip(self) -> int:
        """Columns that a thread decides."""
        return self.lanes * self.span

    @property
    def abreast(self) -> int:
        """Tiles that a strip covers, in whole or in part."""
        return -(-self.strip // 8)

    def held(self, columns: int) -> int:
        """The length of a vector with so many columns. Any words after them are arbitrary."""
        return self.padded or columns


@ti.func
def part(row: Static, first: Static, count: Static, maths: Static):
    """A vector's `count` columns from `first` on."""
    if ti.static(maths.padded):
        return ti.Vector([row[(first + k) % row.n] for k in ti.static(range(row.n))])
    else:
        return row[first : first + count]


@ti.func
def blend(mask, chosen, other):
    return (chosen & mask) | (other & ~mask)


@ti.func
def fill_lanes(truths, maths: Static):
    """Truth values as lanes of all ones or all zeros."""
    if ti.static(maths.lanes == 2):
        return ((truths >> 15) & 0x00010001) * 0xFFFF
    else:
        return truths


@ti.func
def greater(a: Static, b: Static, maths: Static):
    """a > b, for lists of words, low word first."""
    if ti.static(maths.lanes == 2):
        above = a[0] + 0x7FFF7FFF - b[0]
        if ti.static(len(a) == 2):
            above = a[1] + 0x7FFF7FFF - b[1] + ((above & ti.u32(TOP_BITS)) >> 15)
        return above
    elif ti.static(len(a) == 2):
        return truth(ti.select(a[1] == b[1], a[0] > b[0], a[1] > b[1]))
    elif ti.static(maths.wide):
        return truth(a[0] > b[0])
    else:  # signed, because OpenCV lets the L2 magnitude of (-32768, -32768) wrap
        return truth(ti.cast(a[0], ti.i32) > ti.cast(b[0], ti.i32))


@ti.func
def split_sign(value, maths: Static):
    """(absolute value, whether negative). With two lanes, a negative low lane has borrowed from the high one."""
    if ti.static(maths.lanes == 2):
        biased = value + ti.u32(TOP_BITS)
        negative = ~biased & ti.u32(TOP_BITS)
        one = negative >> 15
        return ((biased ^ (negative - one)) & 0x7FFF7FFF) + one, negative
    else:
        signed = ti.cast(value, ti.i32)
        if ti.static(maths.wide):
            signed = ti.max(signed, -0x7FFFFFFF)
        return ti.cast(ti.abs(signed), ti.u32), truth(signed < 0)


@ti.func
def in_two_words(low_lane, high_lane):
    """Two values under 2^30, with 15 bits of each in either word."""
    return [blend(0xFFFF, low_lane, high_lane << 16) & 0x7FFF7FFF, (low_lane >> 15) | (high_lane >> 15 << 16)]


@ti.func
def magnitude(run, rise, maths: Static):
    """The L1 length, or the squared L2 length, of a gradient with these absolute components."""
    if ti.static(not maths.l2):
        return [run + rise]
    elif ti.static(maths.lanes == 2):
        parts = [[run & 0xFFFF, rise & 0xFFFF], [run >> 16, rise >> 16]]
        return in_two_words(*[x * x + y * y for x, y in ti.static(parts)])
    elif ti.static(maths.words == 1):
        return [run * run + rise * rise]
    else:
        low = run * run + rise * rise
        return [low, high_word(run, run) + high_word(rise, rise) + (truth(low < run * run) & 1)]


@ti.func
def columns_inside(x, width, count: Static, maths: Static):
    """Lane masks for the `count` columns from `x` on: all ones where the column is in the image."""
    columns = ti.cast(x + ti.Vector(ti.static(list(range(count)))), ti.u32)
    inside = truth(columns < ti.u32(width))
    if ti.static(maths.lanes == 2):
        inside = blend(ti.u32(0xFFFF), inside, truth(columns + maths.span < ti.u32(width)))
    return inside


@ti.func
def merged(words):
    """The bits that are set in any word."""
    either = ti.u32(0)
    for k in ti.static(range(words.n)):
        either |= words[k]
    return either


@ti.func
def top_bits(truths, maths: Static):
    """A strip's truth values, without the arbitrary bits and words."""
    return truths & ti.Vector([ti.u32(TOP_BITS * (k < maths.span)) for k in ti.static(range(truths.n))])


@ti.func
def any_true(truths, maths: Static):
    return merged(top_bits(truths, maths)) != 0


@ti.func
def gather_bits(truths, maths: Static):
    """A strip's truth values as one bit per column."""
    bits = ti.u32(0)
    if ti.static(maths.padded):  # all words at once
        shifts = ti.Vector([ti.u32((maths.span - 1 - k) % 16) for k in ti.static(range(truths.n))])
        bits = merged(top_bits(truths, maths) >> shifts)
    else:
        for k in ti.static(range(maths.span)):
            bits = (bits >> 1) | (truths[k] & ti.u32(TOP_BITS if ti.static(maths.lanes == 2) else 0x80000000))
    if ti.static(maths.lanes == 2):
        return ((bits & 0xFFFF) >> (16 - maths.span)) | (bits >> (32 - maths.span) << maths.span)
    else:
        return bits >> (32 - maths.span)
