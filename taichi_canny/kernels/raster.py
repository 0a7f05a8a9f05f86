"""An index of edge pixels, in which a thread can find the nth in raster order.

Rows are cut into segments of 128 pixels, and segments form groups. The index holds every segment's bits, its count,
and the running count inside its group; and then each group's count, and the running count over the groups. With about
as many groups as a group has segments, two short tasks do all the summing.
"""

from typing import Any

import taichi as ti

from taichi_canny.kernels.forest import count_tiles
from taichi_canny.kernels.lanes import truth
from taichi_canny.kernels.words import Size, Static, Words, ceil_divide, divide, locate, share
from taichi_canny.runtime.records import Record

# Where an index starts, in bytes. It has `groups` groups of 2^`shift` segments, and the last may have spare ones.
Index: Any = Record(offset=ti.i32, groups=ti.i32, shift=ti.i32)

SEGMENT_WORDS = 4
SEGMENT = 32 * SEGMENT_WORDS
CHUNK = 32  # loads in flight while a thread sums
HELPERS = 16  # threads that share a run of counts


def index_shape(frames, height, width):
    """The `Index` for a part, and its length in words."""
    segments = frames * height * -(-width // SEGMENT)
    shift = max(segments.bit_length() // 2, CHUNK.bit_length() - 1)
    groups = -(-segments >> shift)
    return {"groups": groups, "shift": shift}, (SEGMENT_WORDS + 2) * (groups << shift) + 2 * (groups + CHUNK)


@ti.func
def bits_word(at: Static, segment, k):
    return (at.offset >> 2) + k * (at.groups << at.shift) + segment


@ti.func
def count_word(at: Static, group, member, running: Static):
    """Groups lie side by side, so that neighbouring threads sum from neighbouring words."""
    return bits_word(at, member * at.groups + group, SEGMENT_WORDS + running)


@ti.func
def total_word(at: Static, group, running: Static):
    return bits_word(at, group + running * (at.groups + CHUNK), SEGMENT_WORDS + 2)


@ti.func
def accumulate(index: Static, counts, running, apart, given, length, helper):
    """Fill one helper's share of the `length` running counts, in whole chunks. Only `given` counts hold anything.

    Each helper sums all that comes before its share, because loads overlap and stores do not.
    Returns the running count where its share ends.
    """
    each = ceil_divide(length, HELPERS * CHUNK) * CHUNK
    total, done = ti.u32(0), 0
    while done < ti.min((helper + 1) * each, length):
        sums = ti.Vector([index[counts + (done + k) * apart] for k in ti.static(range(CHUNK))])
        for k in ti.static(range(CHUNK)):
            total += sums[k] & truth(k < given - done)
            sums[k] = total
        if done >= helper * each:
            for k in ti.static(range(CHUNK)):
                index[running + (done + k) * apart] = sums[k]
        done += CHUNK
    return total


@ti.kernel
def build_index(state: Words, index: Words, index_at: Index, count: Words, size: Size, grid: Static, passes: Static):
    """Index the edges in the first plane of a forest's `state`, and put their number in `count`."""
    if ti.static("rows" in passes):
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            down, across, _ = count_tiles(size)
            segments = ceil_divide(size.width, SEGMENT)
            item, stop, step = share(worker, size.frames * down * segments, grid.heavy)
            while item < stop:
                frame, tile_row, column = locate(item, down, segments)
                first, columns = (frame * down + tile_row) * across, ti.Vector(ti.static(list(range(SEGMENT // 8))))
                columns += column * columns.n
                tiles = ti.Vector([state[first + ti.min(columns[k], across - 1)] for k in ti.static(range(columns.n))])
                tiles &= truth(columns < across)
                for y in range(4 * tile_row, ti.min(4 * tile_row + 4, size.height)):
                    segment, edges = (frame * size.height + y) * segments + column, ti.u32(0)
                    for k in ti.static(range(SEGMENT_WORDS)):
                        word = ti.u32(0)
                        for tile in ti.static(range(4)):
                            word |= (tiles[4 * k + tile] & 0xFF) << (8 * tile)
                        index[bits_word(index_at, segment, k)] = word
                        edges += ti.math.popcnt(word)
                    group = segment >> index_at.shift
                    index[count_word(index_at, group, segment - (group << index_at.shift), False)] = edges
                    tiles >>= 8
                item += step
    if ti.static("groups" in passes):
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            members, groups = 1 << index_at.shift, index_at.groups
            helpers = ti.min(members // CHUNK, HELPERS)
            item, stop, step = share(worker, helpers * groups, grid.heavy)
            while item < stop:
                helper, group = divide(item, groups)
                given = size.frames * size.height * ceil_divide(size.width, SEGMENT) - group * members
                counts, running = count_word(index_at, group, 0, False), count_word(index_at, group, 0, True)
                total = accumulate(index, counts, running, groups, given, members, helper)
                if helper == helpers - 1:
                    index[total_word(index_at, group, False)] = total
                item += step
    if ti.static("count" in passes):
        ti.loop_config(block_dim=ti.static(min(grid.block, HELPERS)))
        for helper in range(HELPERS):
            totals, running = total_word(index_at, 0, False), total_word(index_at, 0, True)
            total = accumulate(index, totals, running, 1, index_at.groups, index_at.groups, helper)
            if helper == HELPERS - 1 and index_at.groups > 0:
                count[0] = total


@ti.func
def search(index: Static, first, apart, length, rank):
    """The first of `length` running counts that exceeds `rank`, and the rank among what it adds."""
    low, high, before = 0, length - 1, 0
    while low < high:
        middle = (low + high) >> 1
        running = ti.i32(index[first + middle * apart])
        if running > rank:
            high = middle
        else:
            low, before = middle + 1, running
    return low, rank - before


@ti.func
def count_edges(index: Static, at: Static):
    return ti.i32(index[total_word(at, at.groups - 1, True)])


@ti.func
def find_edge(index: Static, at: Static, size: Static, number):
    """The (frame, row, column) of an edge pixel."""
    group, in_group = search(index, total_word(at, 0, True), 1, at.groups, number)
    member, rank = search(index, count_word(at, group, 0, True), at.groups, 1 << at.shift, in_group)
    segment = (group << at.shift) + member
    frame, y, column = locate(segment, size.height, ceil_divide(size.width, SEGMENT))
    words = ti.Vector([index[bits_word(at, segment, k)] for k in ti.static(range(SEGMENT_WORDS))])
    x, word = column * SEGMENT, words[0]
    for k in ti.static(range(1, SEGMENT_WORDS)):
        passed = ti.i32(ti.math.popcnt(word))
        if rank >= passed:
            x, rank, word = x + 32, rank - passed, words[k]
    for half in ti.static((16, 8, 4, 2, 1)):
        passed = ti.i32(ti.math.popcnt(word & (2**half - 1)))
        if rank >= passed:
            x, rank, word = x + half, rank - passed, word >> half
    return frame, y, x
