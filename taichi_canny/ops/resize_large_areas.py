"""Planning for area averages that put so many pixels into one that no thread should take a whole area."""

import math
from typing import Any

from taichi_canny.kernels.resize.averaging import BLOCKS
from taichi_canny.kernels.resize.large_areas import Summing, average_down, sum_across, sum_tiles
from taichi_canny.ops import resize_tables as tables
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.conversion import convert
from taichi_canny.planning.frames import Frames, is_interleaved
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.strip_grid import pixel_step, strips_of
from taichi_canny.planning.view import packed_strides
from taichi_canny.runtime.device import Grid

MAX_ONE_PASS_STEPS = 256  # loads that wait for each other, in a thread that sums a whole area
ROW_STEPS = 3  # what it costs such a thread to start a row, which is not yet in the cache
WIDE = 24  # pixels in an area's row, from which neighbouring threads of one pass share no cache lines
LONG = 64  # and from which a GPU has too few rows' sums to hide one thread's loads behind the others'
LONG_RUNS, SHORT_RUNS, SHORT_ROWS = (64, 8), (4,), 4
MAX_EXACT_DEEP_BLOCK = 256  # pixels whose float32 sum is sure to equal the integer sum of one pass
MAX_BLOCK_SIDE, TILE_PIXELS = 2**14, 2**12


def are_large(grid: Grid, before: tuple[Any, Any], after: tuple[int, int], depth: int) -> Any:
    """For a change from one (width, height) to another. Those before may be arrays."""
    across, down = -(-before[0] // after[0]), -(-before[1] // after[1])
    slow = (across + ROW_STEPS) * down > MAX_ONE_PASS_STEPS
    if grid.contiguous and depth == 2:
        return across * down > MAX_EXACT_DEEP_BLOCK
    if grid.contiguous:  # the CPU has few threads to keep busy, and one pass is less work for narrow areas
        return (slow & (across >= WIDE)) | (down > MAX_BLOCK_SIDE)
    return slow | (across >= WIDE)


def plan(builder: Builder, images: Frames, results: Frames, averaging: dict[str, Any]) -> None:
    grid, whole = builder.device.grid, averaging["rule"] == BLOCKS
    is_one_chain = whole and images.depth == 2
    spread, tiles = grid.spread, _tiles(images, results) if whole and not is_one_chain else None
    summed_rows = results.height * tiles["down"] * tiles["across"] if tiles else images.height
    before, after = (images.width, summed_rows), (results.width, results.height)
    table = tables.plan(builder, tables.mode_of("area", images.channels), averaging["rule"], before, after)
    # Narrower areas would need scratch of over twice the frame's size, and their rows are quickly summed on the way.
    sum_bytes = 4 * summed_rows * results.width * images.channels
    fits = images.width >= 2 * results.width and sum_bytes <= builder.device.max_buffer
    stored = bool(tiles) or (fits and not is_one_chain)
    for source, target in builder.parts(images, results, scratch_per_frame=sum_bytes if stored else 0):
        src = builder.read(source)
        summing = Summing(whole, pixel_step(src), images.depth, LONG_RUNS)
        terms: dict[str, Any] = {"src": src, **unused("sums", "rows")}
        if stored:
            sums = builder.scratch((math.prod(source.batch) * sum_bytes,))
            kernel, name = (sum_tiles, "tiles") if tiles else (sum_across, "rows")
            work: dict[str, Any] = {"summing": summing, "grid": spread}
            if not tiles and (grid.contiguous or images.width < LONG * results.width):
                work = {"summing": summing._replace(runs=SHORT_RUNS, rows=SHORT_ROWS), "grid": grid}
            work |= {"tiles": tiles} if tiles else {"averaging": averaging}
            work["strips"] = strips_of(src, 1, work["summing"].rows, (summed_rows, results.width))
            builder.launch(kernel, {name: sums.nbytes}, src=src, sums=sums, size=src, table=table, **work)
            terms = {"sums": sums, "rows": summed_rows, **unused("src")}
        with builder.write(target, images.channels, interleaved=is_interleaved(src), tidy=False) as dst:
            work = {"strips": strips_of(dst, 1, 1), "summing": summing, "grid": spread}
            work |= {"table": table, "averaging": averaging, "stored": stored}
            levels = dst
            if not grid.integer_atomics:
                levels = builder.scratch(dst.shape, dst.dtype, packed_strides(dst.shape, dst.memory_order, 4))
            builder.launch(average_down, {"area": dst.nbytes}, dst=levels, size=dst, **terms, **work)
            if levels is not dst:
                convert(builder, levels, dst)


def _tiles(images: Frames, results: Frames) -> dict[str, int] | None:
    """For whole ratios, the kernel's `Tiles` if a block's row or column is too long for one thread."""
    block_width, block_height = images.width // results.width, images.height // results.height
    if max(block_width, block_height) <= MAX_BLOCK_SIDE:
        return None
    width = min(block_width, TILE_PIXELS)
    height = TILE_PIXELS // width
    down, across = -(-block_height // height), -(-block_width // width)
    return {"height": height, "width": width, "down": down, "across": across, "block_height": block_height}
