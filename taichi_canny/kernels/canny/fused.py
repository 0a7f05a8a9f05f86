"""The fused schedule: from pixels to bit tiles in one pass, then union and output."""

from typing import Any, NamedTuple

from taichi_canny.kernels.canny.floats import Floats
from taichi_canny.kernels.canny.forest import count_tiles, plant, union_pass
from taichi_canny.kernels.canny.holes import NONE_MISSING, Holes, Marks, Strided, may_have_holes, near_holes
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.canny.output import output_pass
from taichi_canny.kernels.canny.sliding import gradient_of, open_strip, take_row
from taichi_canny.kernels.canny.suppression import Thresholds, empty_window, frame_thresholds, suppress_row
from taichi_canny.kernels.canny.tiles import read_tile
from taichi_canny.kernels.common.bit_tricks import nonzero_bytes, truth
from taichi_canny.kernels.common.memory import BandedSize, Pairs, Rows, Samples, Words
from taichi_canny.kernels.common.samples import Range, is_nan
from taichi_canny.kernels.common.sharing import ceil_divide, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import WARP, Grid
from taichi_canny.runtime.kernel import I32, Passes, Static


class Reading(NamedTuple):
    """Where the classify pass finds its pixels, their holes, and its mask if it is `masked`."""

    src: Any
    src_at: Any
    samples: Samples
    holes: Holes
    mask: Any = None
    mask_at: Any = None
    masked: bool = False
    floats: Floats | None = None
    limits: Any = None

    @property
    def quantises(self) -> bool:
        """Then it sees any NaN itself, and there is no alarm."""
        return self.floats is not None


@ti.func
def apply_mask(candidates: Static, reading: Static, size: Static, frame, y, x):
    """Drop those candidates of the tile at (y, x) that the mask hides."""
    if ti.static(reading.masked):
        if candidates:
            candidates &= nonzero_bytes(read_tile(reading.mask, reading.mask_at, size, frame, y, x))


@ti.func
def sweep(
    reading: Static, size: Static, place: Static, offset: Static, thresholds: Static, forest: Static, maths: Static
):
    """Slide down a strip with its rows in registers, and plant its tiles every four rows. Returns how often it did.

    Tiles that are not planted have their candidates and their strong pixels in their first two words. Those are the
    tiles that a hole may be near, and all of a strip that is narrower than a tile and starts `offset` columns into it.
    """
    src, src_at, samples, holes = ti.static(reading[:4])
    witness, planted, is_doubtful = ti.f32(0.0), 0, False
    quantising = ti.static((reading.floats, reading.limits, witness))
    if ti.static(holes.are_possible and not reading.quantises):
        is_doubtful = may_have_holes(holes)
    frame, band, column = ti.static(place)
    state, first_tile, tiles = ti.static(forest)
    margin, abreast = ti.static(maths.margin, maths.abreast)
    down, across, _ = count_tiles(size)
    top, x = band * size.band, 8 * abreast * column
    if ti.static(maths.strip < 8):
        x += offset
    strip, inside = open_strip(src, src_at, size, frame, top, x, margin, samples, maths, quantising)
    window = empty_window(maths)
    candidates, strong = [[ti.u32(0) for _ in ti.static(range(abreast))] for _ in ti.static(range(2))]
    # Row y + margin gives the gradient of row y + 1, which decides row y.
    for y in range(top - 2 * margin, ti.min(top + size.band, 4 * down)):
        taken = take_row(strip, src, src_at, size, y, margin, samples, maths, quantising)
        if y >= top - 2:
            gradient = gradient_of(taken, maths)
            counted = inside & truth(ti.u32(y + 1) < ti.u32(size.height))
            peaks, above_high = suppress_row(window, gradient, counted, y >= top, *thresholds, maths, False)
            for k in ti.static(range(abreast)):
                candidates[k] = (candidates[k] >> 8) | (peaks >> 8 * k << 24)
                strong[k] = (strong[k] >> 8) | (above_high >> 8 * k << 24)
            if y >= top and y & 3 == 3:
                if ti.static(maths.strip < 8):
                    tile, earlier = first_tile + (y >> 2) * across + column, truth(offset > 0)
                    state[tile] = (state[tile] & earlier) | (candidates[0] << offset)
                    state[tiles + tile] = (state[tiles + tile] & earlier) | (strong[0] << offset)
                else:
                    if ti.static(reading.quantises):  # it has read every sample that these tiles depend on
                        is_doubtful = is_nan(ti.bit_cast(witness, ti.u32))
                    planted += ti.select(is_doubtful, 0, 1)
                    for k in ti.static(range(abreast)):
                        apply_mask(candidates[k], reading, size, frame, y - 3, x + 8 * k)
                        if ti.static(k == 0) or abreast * column + k < across:
                            tile = first_tile + (y >> 2) * across + (abreast * column + k)
                            if ti.static(holes.are_possible) and is_doubtful:
                                state[tile], state[tiles + tile] = candidates[k], strong[k]
                            else:
                                plant(state, tile, tiles, candidates[k], strong[k] & candidates[k])
    return planted


@ti.func
def classify_strip(
    reading: Static,
    size: Static,
    frame,
    band,
    column,
    low: Static,
    high: Static,
    state: Static,
    first_tile,
    tiles,
    maths: Static,
):
    """Classify and plant a band's tiles in one column of strips, or of tiles if those are wider.

    `first_tile` is the frame's first among the state's `tiles`.
    """
    place, thresholds, forest = ti.static((frame, band, column), (low, high), (state, first_tile, tiles))
    planted = 0
    if ti.static(maths.strip >= 8):
        planted = sweep(reading, size, place, 0, thresholds, forest, maths)
    else:
        offset = 0
        while offset < ti.min(8, size.width - 8 * column):
            sweep(reading, size, place, offset, thresholds, forest, maths)
            offset += maths.strip
    if ti.static(maths.strip < 8 or reading.holes.are_possible):
        down, across, _ = count_tiles(size)
        for row in range((band * size.band >> 2) + planted, ti.min((band + 1) * size.band >> 2, down)):
            for x in range(maths.abreast * column, ti.min(maths.abreast * (column + 1), across)):
                tile = first_tile + row * across + x
                candidates, strong = state[tile], state[tiles + tile]
                if ti.static(maths.strip < 8):
                    apply_mask(candidates, reading, size, frame, 4 * row, 8 * x)
                if candidates and (ti.static(maths.strip >= 8) or may_have_holes(reading.holes)):
                    candidates &= ~near_holes(reading.holes, size, frame, 4 * row, 8 * x, maths.margin)
                plant(state, tile, tiles, candidates, strong & candidates)


@ti.func
def spread(worker, count, grid: Static):
    """A worker's rank. On CUDA, few items go to the first warps of many blocks, and so to many multiprocessors."""
    rank = worker
    if ti.static(grid.lean_block and grid.workers % grid.block == grid.block % WARP == 0):
        if count <= grid.workers // 4:
            block, warp = divide(worker // WARP, grid.block // WARP)
            rank = (warp * (grid.workers // grid.block) + block) * WARP + worker % WARP
    return rank


@ti.kernel
def canny(
    src: Words,
    src_at: Rows,
    dst: Words,
    dst_words: Words,
    dst_pairs: Pairs,
    dst_at: Rows,
    stores: I32,
    state: Words,
    size: BandedSize,  # its band is a multiple of 4
    thresholds: Thresholds,
    table: Words,
    mask: Words,
    mask_at: Rows,
    holes: Words,
    holes_at: Strided,
    alarm: Words,
    limits: Range,
    samples: Samples,
    floats: Floats,
    marks: Marks,
    maths: Arithmetic,
    per_frame: bool,
    masked: bool,
    grid: Grid,
    passes: Passes("classify", "union", "output"),
):
    missing = ti.static(Holes(holes, holes_at, marks, alarm))
    reading = ti.static(Reading(src, src_at, samples, missing, mask, mask_at, masked, floats, limits))
    if ti.static("classify" in passes):
        ti.loop_config(block_dim=grid.heavy.block)
        for worker in range(grid.heavy.workers):
            down, across, tiles = count_tiles(size)
            bands = ceil_divide(size.height, size.band)
            strips = ceil_divide(size.width, maths.strip) if ti.static(maths.strip > 8) else across
            count = size.frames * bands * strips
            item, stop, step = share(spread(worker, count, grid.heavy), count, grid.heavy)
            while item < stop:
                frame, band, column = locate(item, bands, strips)
                low, high = frame_thresholds(thresholds, table, frame, per_frame, maths)
                classify_strip(
                    reading, size, frame, band, column, low, high, state, frame * down * across, tiles, maths
                )
                item += step
    if ti.static("union" in passes):
        union_pass(state, size, grid, NONE_MISSING if ti.static(reading.quantises) else missing)
    if ti.static("output" in passes):
        output_pass(state, (dst, dst_words, dst_pairs), dst_at, stores, size, False, grid)
