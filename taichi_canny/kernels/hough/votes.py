"""The accumulator, in which each set pixel votes at every angle for the distance of the line through it.

It is laid out as OpenCV's: a row of distances for each angle, inside a border of one cell. With a coarse step, a vote
can land in the border.
"""

from typing import Any

from taichi_canny.kernels.common.atomics import add_count
from taichi_canny.kernels.common.bit_rows import words_across
from taichi_canny.kernels.common.bit_tricks import take_bit, trailing_zeros
from taichi_canny.kernels.common.memory import Size, Words
from taichi_canny.kernels.common.rounding import add_product, as_bits, as_floats, settled
from taichi_canny.kernels.common.sharing import ceil_divide, clear, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, U32, Passes, Record, Static

# A frame's accumulator has `cells` words, and the distance 0 is at `origin` in each row. `zero` is for `settled`.
Space: Any = Record(angles=I32, distances=I32, origin=I32, cells=I32, zero=U32)
# Each of a GPU's tiles has 32 columns and that many `rows`. A launch takes `count` of them, from the `first`.
Tiles: Any = Record(rows=I32, first=I32, count=I32)

ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # adding it rounds a float under 2**22 to an integer, ties to even
OWN_ANGLES = 8  # that a CPU worker takes through the pixels together, as one vector


@ti.func
def row_origin(space: Static, frame, angle):
    """The cell of the line through the pixel (0, 0)."""
    return frame * space.cells + (angle + 1) * (space.distances + 2) + space.origin


@ti.func
def read_normals(normals: Static, space: Static, angle, count: Static):
    """Vectors of the cosines and of the sines of `count` angles, divided by the step of distance."""
    places = [2 * ti.min(angle + k, space.angles - 1) for k in ti.static(range(count))]
    return [as_floats(ti.Vector([normals[at + part] for at in ti.static(places)])) for part in ti.static(range(2))]


@ti.func
def distances_of(x, y, cosines, sines, space: Static):
    """In steps. Both products and their sum are rounded to float32, as in OpenCV."""
    exact = add_product(settled(sines * ti.f32(y), space.zero), cosines, ti.f32(x), space.zero)
    return ti.cast(as_bits(exact + ROUNDER), ti.i32) - ROUNDER_BITS


@ti.pyfunc
def threads_of_tile(angles):
    """Whole warps."""
    return (angles + 31) & -32


@ti.func
def vote_by_tile(
    bits: Static,
    first,
    normals: Static,
    votes: Static,
    space: Static,
    size: Static,
    tiles: Static,
    item,
    words: Static,
    grid: Static,
):
    """One angle for a tile of 32 columns. Its votes are counted in bytes of registers, and then added together.

    Neighbouring threads have the same tile, so they take the same branches and their atomics do not collide.
    """
    across = words_across(size.width)
    tile, angle = divide(item, threads_of_tile(space.angles))
    frame, tile_row, column = locate(tiles.first + tile, ceil_divide(size.height, tiles.rows), across)
    if angle < space.angles:
        cosine, sine = read_normals(normals, space, angle, 1)
        left, top = 32 * column, tile_row * tiles.rows
        nearest = distances_of(ti.select(cosine[0] < 0, left + 31, left), top, cosine, sine, space)[0]
        cell, counts = row_origin(space, frame, angle) + nearest, ti.Vector.zero(ti.u32, words)
        for y in range(top, ti.min(top + tiles.rows, size.height)):
            word = bits[first + (frame * size.height + y) * across + column]
            while word:
                bit, word = take_bit(word)
                byte = distances_of(left + bit, y, cosine, sine, space)[0] - nearest
                one = ti.u32(1) << ti.u32(8 * (byte & 3))
                for k in ti.static(range(words)):
                    counts[k] += ti.select(byte >> 2 == k, one, ti.u32(0))
                if ti.u32(byte) >= 4 * words:  # with steps of less than a pixel
                    add_count(votes, cell + byte, ti.u32(1), grid)
        for k in ti.static(range(words)):
            while counts[k]:
                shift = ti.u32(trailing_zeros(counts[k]) & 24)
                add_count(votes, cell + 4 * k + ti.i32(shift >> 3), (counts[k] >> shift) & 255, grid)
                counts[k] &= ~(ti.u32(255) << shift)


@ti.func
def vote_by_angles(bits: Static, first, normals: Static, votes: Static, space: Static, size: Static, item):
    """A few angles for a whole frame. Their rows have no other writer, and fit the CPU's nearest caches."""
    across = words_across(size.width)
    frame, group = divide(item, ceil_divide(space.angles, OWN_ANGLES))
    angle = group * OWN_ANGLES
    cosines, sines = read_normals(normals, space, angle, OWN_ANGLES)
    origins = ti.Vector([row_origin(space, frame, angle + k) for k in ti.static(range(OWN_ANGLES))])
    remaining = space.angles - angle
    for y in range(size.height):
        row = first + (frame * size.height + y) * across
        for column in range(across):
            word = bits[row + column]
            while word:
                bit, word = take_bit(word)
                cells = origins + distances_of(32 * column + bit, y, cosines, sines, space)
                for k in ti.static(range(OWN_ANGLES)):
                    if k < remaining:
                        votes[cells[k]] = votes[cells[k]] + 1


@ti.kernel
def cast_votes(
    bits: Words,
    first_frame: I32,
    normals: Words,
    votes: Words,
    space: Space,
    size: Size,
    tiles: Tiles,
    tile_words: int,
    grid: Grid,
    passes: Passes("clear", "vote"),
):
    """Read the cells with `count_in`. No cell may get more than 255 votes from a tile."""
    if ti.static("clear" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            clear(votes, 0, size.frames * space.cells, worker, grid)
    if ti.static("vote" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            items = size.frames * ceil_divide(space.angles, OWN_ANGLES)
            if ti.static(not grid.contiguous):
                items = tiles.count * threads_of_tile(space.angles)
            item, stop, step = share(worker, items, grid)
            first = first_frame * size.height * words_across(size.width)
            while item < stop:
                if ti.static(grid.contiguous):
                    vote_by_angles(bits, first, normals, votes, space, size, item)
                else:
                    vote_by_tile(bits, first, normals, votes, space, size, tiles, item, tile_words, grid)
                item += step
