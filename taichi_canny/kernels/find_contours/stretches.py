"""From anchors to contours: the stretches' cycles, each contour's parent, and the counts that place it.

An anchor's key is twice its number, plus 1 for an east crack. North and south cracks come after all of those. So a
cycle's lowest key names its start, and is odd for a hole.
"""

from typing import Any

from taichi_canny.kernels.common.bit_rows import row_word
from taichi_canny.kernels.common.bit_tricks import bits_below, leading_zeros
from taichi_canny.kernels.common.memory import Size, Words
from taichi_canny.kernels.common.pixel_index import Index, count_edges
from taichi_canny.kernels.common.sharing import share
from taichi_canny.kernels.find_contours.cracks import EAST, WEST, find_anchor, follow
from taichi_canny.kernels.find_contours.cycles import BEFORE, LOWEST, NEXT, NONE, WEIGHT, enrol, leave_out, window_word
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Passes, Record, Static

OUTLINES, HOLES = 1, 2
# `room` is for anchors. `nested` says which of those two kinds get a parent. `external` keeps only outlines without.
Search: Any = Record(room=I32, simple=I32, nested=I32, external=I32)


@ti.kernel
def link_anchors(bits: Words, index: Words, index_at: Index, stretches: Words, size: Size, search: Search, grid: Grid):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        anchor, stop, step = share(worker, search.room, grid)
        while anchor < stop:
            if anchor < count_edges(index, index_at):
                crack = ti.Vector(find_anchor(index, index_at, size, anchor))
                successor, points = follow(bits, index, index_at, size, crack, search.simple, ())
                side = ti.u32(crack[3])
                enrol(stretches, anchor, successor, (side << 31) | ti.u32(2 * anchor) | (side >> 1), points)
            else:
                leave_out(stretches, anchor)
            anchor += step


@ti.func
def last_unlike(bits: Static, size: Static, row, x, is_set):
    """The last column before `x` whose pixel is unset if `is_set`, and else set; or -1."""
    column, flip = x >> 5, ti.u32(-is_set)
    word = bits_below(row_word(bits, size, row, column) ^ flip, x & 31)
    while word == 0 and column > 0:
        column -= 1
        word = row_word(bits, size, row, column) ^ flip
    return ti.select(word == 0, -1, 32 * column + 31 - leading_zeros(word))


@ti.func
def contour_to_the_left(bits: Static, index: Static, at: Static, cycles: Static, size: Static, start, is_hole):
    """The key of the contour that has the nearest west or east crack before a start in its row, or `NONE`."""
    frame, y, x, _ = find_anchor(index, at, size, start)
    x, key = last_unlike(bits, size, frame * size.height + y, x, is_hole) + is_hole, ti.u32(NONE)
    if x >= 0:
        crack = ti.Vector([frame, y, x, ti.select(is_hole, WEST, EAST)])
        key = cycles[window_word(follow(bits, index, at, size, crack, 0, ())[0], LOWEST)]
    return key


@ti.func
def find_parent(parents: Static, start, is_hole):
    """The contour to the left is the parent if it is of the other kind, and else a sibling, whose parent it shares.

    Every step is stored, and others step through it. So all chains halve at once, and any value read is a right one.
    """
    key = parents[start]
    while key != ti.u32(NONE) and ti.i32(key & 1) == is_hole:
        key = parents[ti.i32(key >> 1)]
        parents[start] = key
    return key


@ti.kernel
def choose_contours(
    bits: Words,
    index: Words,
    index_at: Index,
    stretches: Words,
    cycles: Words,
    parents: Words,
    counts: Words,
    size: Size,
    search: Search,
    grid: Grid,
    passes: Passes("neighbours", "choose"),
):
    """For each anchor, `counts` gets 1 if a wanted contour starts there, and `room` words later its length."""
    if ti.static("neighbours" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            anchor, stop, step = share(worker, search.room, grid)
            while anchor < stop:
                key, neighbour = cycles[window_word(anchor, LOWEST)], ti.u32(NONE)
                if ti.i32(key >> 1) == anchor and search.nested & (OUTLINES << ti.i32(key & 1)):
                    neighbour = contour_to_the_left(bits, index, index_at, cycles, size, anchor, ti.i32(key & 1))
                parents[anchor] = neighbour
                anchor += step
    if ti.static("choose" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            anchor, stop, step = share(worker, search.room, grid)
            while anchor < stop:
                key, length = cycles[window_word(anchor, LOWEST)], ti.u32(0)
                if ti.i32(key >> 1) == anchor:
                    parent, is_hole = ti.u32(NONE), ti.i32(key & 1)
                    if search.nested:
                        parent = find_parent(parents, anchor, is_hole)
                    if not search.external or (parent == ti.u32(NONE) and not is_hole):
                        second = ti.i32(stretches[window_word(anchor, NEXT)])
                        length = stretches[window_word(anchor, WEIGHT)] + cycles[window_word(second, BEFORE)]
                counts[anchor], counts[search.room + anchor] = ti.min(length, 1), length
                anchor += step
