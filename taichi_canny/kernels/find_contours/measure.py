"""Each contour's area and box, from a tree of summaries over all the points, so that no thread reads a long contour.

A summary has the shoelace sum of its points, each with the next, and their least x, y, -x and -y. Level 0 is the points
themselves, and a node of each further level summarises `FAN` of the level below. Sums wrap, but a contour's own fits.
"""

from typing import Any

from taichi_canny.kernels.common.count_tree import FAN, FAN_SHIFT
from taichi_canny.kernels.common.memory import Start, Words, run_from
from taichi_canny.kernels.common.sharing import clear, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32, Record, Static

SUMMARY_WORDS = 5
MAX_PIXELS = 2**30  # in a frame, so that twice a contour's area fits an int32
# The room for points and for contours; a level of the tree; and where the sums hold the number of contours.
Tree: Any = Record(points=I32, contours=I32, level=I32, count_at=I32)


@ti.func
def point_at(xy: Static, xy_at: Static, point):
    word = run_from((xy_at.offset >> 2) + 2 * point)
    return ti.cast(ti.Vector([xy[word], xy[word + 1]]), ti.i32)


@ti.func
def summary_of_side(start, end):
    return ti.Vector([start.x * end.y - start.y * end.x, start.x, start.y, -start.x, -start.y])


@ti.func
def joined(first, second):
    summary = ti.min(first, second)
    summary[0] = first[0] + second[0]
    return summary


@ti.func
def level_start(tree: Static, level):
    """The nodes of the levels between this one and the points."""
    start = 0
    for below in range(1, level):
        start += tree.points >> (FAN_SHIFT * below)
    return start


@ti.func
def read_node(xy: Static, xy_at: Static, summaries: Static, tree: Static, level, start, node):
    summary = ti.Vector.zero(ti.i32, SUMMARY_WORDS)
    if level == 0:
        summary = summary_of_side(point_at(xy, xy_at, node), point_at(xy, xy_at, ti.min(node + 1, tree.points - 1)))
    else:
        word = run_from(SUMMARY_WORDS * (start + node))
        summary = ti.Vector([ti.i32(summaries[word + k]) for k in ti.static(range(SUMMARY_WORDS))])
    return summary


@ti.kernel
def summarise(xy: Words, xy_at: Start, summaries: Words, tree: Tree, grid: Grid):
    """One level's nodes. Those that reach past the last point are arbitrary, and no contour reads them."""
    ti.loop_config(block_dim=grid.heavy.block)
    for worker in range(grid.heavy.workers):
        below, start = level_start(tree, tree.level - 1), level_start(tree, tree.level)
        node, stop, step = share(worker, tree.points >> (FAN_SHIFT * tree.level), grid.heavy)
        while node < stop:
            summary = read_node(xy, xy_at, summaries, tree, tree.level - 1, below, FAN * node)
            for k in range(1, FAN):
                summary = joined(summary, read_node(xy, xy_at, summaries, tree, tree.level - 1, below, FAN * node + k))
            for k in ti.static(range(SUMMARY_WORDS)):
                summaries[SUMMARY_WORDS * (start + node) + k] = ti.u32(summary[k])
            node += step


@ti.func
def summary_of_contour(xy: Static, xy_at: Static, summaries: Static, tree: Static, first, last):
    """Each level gives the nodes at both ends that no parent covers. `tree.level` is the top, and gives the rest."""
    summary = summary_of_side(point_at(xy, xy_at, last), point_at(xy, xy_at, first))
    low, high, level, start = first, last, 0, 0
    while low < high:
        if level < tree.level and (low | high) & (FAN - 1) == 0:
            low, high, level = low >> FAN_SHIFT, high >> FAN_SHIFT, level + 1
            start = level_start(tree, level)
        else:
            node = low
            if low & (FAN - 1) or level == tree.level:
                low += 1
            else:
                high -= 1
                node = high
            summary = joined(summary, read_node(xy, xy_at, summaries, tree, level, start, node))
    return summary


@ti.kernel
def measure_contours(
    xy: Words,
    xy_at: Start,
    offsets: Words,
    offsets_at: Start,
    parent: Words,
    parent_at: Start,
    area: Words,
    area_at: Start,
    box: Words,
    box_at: Start,
    image_index: Words,
    image_index_at: Start,
    summaries: Words,
    sums: Words,
    tree: Tree,
    grid: Grid,
):
    """Room after the last contour and the last point gets zeros, since a saved tensor would hold it."""
    ti.loop_config(block_dim=grid.heavy.block)
    for worker in range(grid.heavy.workers):
        contour, stop, step = share(worker, tree.contours, grid.heavy)
        while contour < stop:
            twice_area, corners = 0, ti.Vector.zero(ti.i32, 4)
            if contour < ti.i32(sums[tree.count_at]):
                word = (offsets_at.offset >> 2) + contour
                summary = summary_of_contour(
                    xy, xy_at, summaries, tree, ti.i32(offsets[word]), ti.i32(offsets[word + 1]) - 1
                )
                twice_area, left, top, minus_right, minus_bottom = summary
                corners = ti.Vector([left, top, 1 - minus_right - left, 1 - minus_bottom - top])
            else:
                offsets[(offsets_at.offset >> 2) + contour + 1] = ti.u32(0)
                parent[(parent_at.offset >> 2) + contour] = ti.u32(0)
                image_index[(image_index_at.offset >> 2) + contour] = ti.u32(0)
            area[(area_at.offset >> 2) + contour] = ti.bit_cast(ti.f32(ti.abs(twice_area)) * 0.5, ti.u32)
            for k in ti.static(range(4)):
                box[(box_at.offset >> 2) + 4 * contour + k] = ti.u32(corners[k])
            contour += step
        if tree.points:
            used = 2 * ti.i32(sums[2 * tree.count_at] - sums[tree.count_at])
            clear(xy, (xy_at.offset >> 2) + used, 2 * tree.points - used, worker, grid.heavy)
