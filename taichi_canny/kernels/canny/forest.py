"""Hysteresis across tiles: a lock-free union-find over the tiles' weak components.

The state is ten planes of one word per tile: its candidates, its names, and a parent for each of the eight names.
A component's key is the index of its parent word times an odd number. Linking by such scrambled keys keeps trees
shallow on long paths. Key 0 has no word, and stands for every strong pixel. The others share their top bits, which
make them normal floats.
"""

from taichi_canny.kernels.canny.holes import NONE_MISSING, reset_alarm
from taichi_canny.kernels.canny.tiles import area_named, first_column, name_at, name_components, weak_area
from taichi_canny.kernels.common.atomics import lower_to
from taichi_canny.kernels.common.bit_tricks import trailing_zeros
from taichi_canny.kernels.common.sharing import locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

PLANES = 10
INDEX_MASK, TOP_BITS = 2**29 - 1, 2**30  # no buffer has more words
SCRAMBLE = 0x13C6EF37  # 2^29 over the golden ratio
UNSCRAMBLE = pow(SCRAMBLE, -1, INDEX_MASK + 1)
SIDE = 10  # on a seam, bit 0 is the corner, bits 1 to 8 the top, and bits 10 to 13 the left side


@ti.pyfunc
def tiles_of(height, width):
    """Down and across a frame. On the host, the sides may be arrays."""
    return (height + 3) >> 2, (width + 7) >> 3


@ti.func
def count_tiles(size: Static):
    """Tiles down a frame, across it, and in the whole batch."""
    down, across = tiles_of(size.height, size.width)
    return down, across, size.frames * down * across


@ti.func
def key_at(word):
    return ((ti.u32(word) * ti.u32(SCRAMBLE)) & INDEX_MASK) | TOP_BITS


@ti.func
def key_of(tile, name, tiles):
    return ti.select(name == 0, ti.u32(0), key_at((name + 1) * tiles + tile))


@ti.func
def slot(key):
    return ti.i32((key * ti.u32(UNSCRAMBLE)) & INDEX_MASK)


@ti.func
def plant(state: Static, tile, tiles, candidates, strong):
    """Record a tile, with each component that has no strong pixel as a tree of its own."""
    names, count = name_components(candidates, strong)
    for name in range(1, count + 1):
        key = key_of(tile, name, tiles)
        state[slot(key)] = key
    state[tile], state[tiles + tile] = candidates, names


@ti.func
def unite(state: Static, first, second, grid: Static):
    """Invariant: a parent's key is below its child's. So racing threads form no cycle, and key 0 stays a root."""
    a, b = ti.max(first, second), ti.min(first, second)
    while a != b:
        parent = lower_to(state, slot(a), b, grid)
        # If `a` was no root, it keeps the smaller of its two parents, which also shortens its path. Unite them next.
        parent = ti.select(parent == a, b, parent)
        a, b = ti.max(parent, b), ti.min(parent, b)


@ti.func
def root_of(state: Static, start):
    """A key's root, once every union is done.

    At each step the key's parent becomes its grandparent. All keys do so at once, which halves every path.
    """
    key, parent = start, state[slot(start)]
    while parent != key and parent != 0:
        key, parent = parent, state[slot(parent)]
        state[slot(start)] = parent  # no atomic is needed: any ancestor is a right parent
    return parent


@ti.func
def seams(own, left, up, corner):
    """The two lines of pixels that face each other across a tile's top and left borders: (inner, outer)."""
    inner = ((left >> 7) & 1) | ((own & 0xFF) << 1) | (first_column(own) << SIDE)
    outer = (corner >> 31) | (up >> 24 << 1) | (first_column(left >> 7) << SIDE)
    return inner, outer


@ti.func
def join_tile(state: Static, tile, first_tile, down, across, tiles, grid: Static):
    """Unite the components that touch across a tile's top and left borders. Frames start at `first_tile`."""
    near = ti.max(ti.Vector([tile, tile - 1, tile - across, tile - across - 1]), 0)  # own, left, up, corner
    names = ti.Vector([state[tiles + near[k]] for k in ti.static(range(4))])
    if names[0] | names[1] | names[2] | names[3]:
        pixels = ti.Vector([state[near[k]] for k in ti.static(range(4))])
        _, row, column = locate(tile - first_tile, down, across)
        pixels *= ti.cast(ti.min(ti.Vector([1, column, row, ti.min(row, column)]), 1), ti.u32)
        inner, outer = seams(*pixels)
        weak_inner, weak_outer = seams(*(pixels & weak_area(names)))
        weak = weak_inner | weak_outer
        # A run of pixels along a line is connected already, so two runs need uniting only where they first meet.
        meetings = (inner & ~(inner << 1) & (outer | (outer << 1))) | (outer & ~(outer << 1) & (inner << 1))
        meetings &= (weak | (weak << 1)) & ~ti.u32(1)
        last = ti.Vector.zero(ti.u32, 2)
        while meetings:
            at = ti.u32(trailing_zeros(meetings))
            meetings &= meetings - 1
            i, o = ti.i32(at - 1 + ((inner >> at) & 1)), ti.i32(at - 1 + ((outer >> at) & 1))
            here = key_of(tile, name_at(names[0], ti.select(i >= SIDE, 8 * (i - SIDE), i - 1)), tiles)
            if i == 0:
                here = key_of(near[1], name_at(names[1], 7), tiles)
            there = key_of(near[2], name_at(names[2], o + 23), tiles)
            if o == 0:
                there = key_of(near[3], name_at(names[3], 31), tiles)
            if o >= SIDE:
                there = key_of(near[1], name_at(names[1], 8 * (o - SIDE) + 7), tiles)
            if here != last[0] or there != last[1]:  # dense components meet again and again
                unite(state, here, there, grid)
            last = ti.Vector([here, there])


@ti.func
def edges_of(state: Static, tile, tiles):
    """A tile's candidates, less the weak components whose root is not 0."""
    edges, names, name = state[tile], state[tiles + tile], 0
    undecided = weak_area(names)
    while undecided:
        name += 1
        area = area_named(names, name)
        undecided ^= area
        if root_of(state, key_of(tile, name, tiles)) != 0:
            edges &= ~area
    return edges


@ti.func
def union_pass(state: Static, size: Static, given: Static, holes: Static = NONE_MISSING):
    """It also resets any alarm of the `holes`, which the pass before it has read."""
    grid = ti.static(given.for_atomics)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        down, across, tiles = count_tiles(size)
        reset_alarm(holes, worker == 0 and tiles > 0)
        tile, stop, step = share(worker, tiles, grid)
        while tile < stop:
            join_tile(state, tile, 0, down, across, tiles, grid)
            tile += step


@ti.func
def flag_tiles(state: Static, size: Static, worker, grid: Static):
    """Replace the candidates of a worker's tiles with their edges."""
    tiles = count_tiles(size)[2]
    tile, stop, step = share(worker, tiles, grid)
    while tile < stop:
        state[tile] = edges_of(state, tile, tiles)
        tile += step
