"""Edge maps as rows of bits. Column `x` is bit `x % 32` of a row's word `x // 32`, and bits past its end are 0.

The rows of all frames follow each other without gaps.
"""

from taichi_canny.kernels.common.bit_tricks import bits_below, nonzero_bytes
from taichi_canny.kernels.common.memory import Rows, Size, Start, Words, frame_start, read_words
from taichi_canny.kernels.common.sharing import locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import Static


@ti.pyfunc
def words_across(width):
    return (width + 31) >> 5


@ti.func
def clip_to_row(word, x, width):
    """Of the 32 pixels from column `x` on, those that the row has."""
    return ti.select(width - x >= 32, word, bits_below(word, ti.math.clamp(width - x, 0, 31)))


@ti.func
def row_word(bits: Static, size: Static, row, column):
    """A row's word, or 0 beyond either end. `row` counts through the whole batch."""
    word = ti.u32(0)
    if ti.u32(column) < ti.u32(words_across(size.width)):
        word = bits[row * words_across(size.width) + column]
    return word


@ti.func
def bits_of_row(src: Static, row, width, column):
    """One of the words for the row of bytes at that address."""
    return clip_to_row(nonzero_bytes(read_words(src, row, width, 32 * column, 8)), 32 * column, width)


@ti.kernel
def pack_bits(src: Words, src_at: Rows, bits: Words, bits_at: Start, size: Size, grid: Grid):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        across = words_across(size.width)
        item, stop, step = share(worker, size.frames * size.height * across, grid)
        while item < stop:
            frame, y, column = locate(item, size.height, across)
            row = frame_start(src_at, size, frame) + y * src_at.row
            bits[(bits_at.offset >> 2) + item] = bits_of_row(src, row, size.width, column)
            item += step
