"""Each pixel's *gap*: its distance to the nearest set pixel of its own row."""

from taichi_canny.kernels.common.bit_rows import words_across
from taichi_canny.kernels.common.bit_tricks import leading_zeros, trailing_zeros
from taichi_canny.kernels.common.memory import Size, Words, run_from
from taichi_canny.kernels.common.sharing import divide, share
from taichi_canny.kernels.distance_transform.cells import Form, count_cells, first_gap
from taichi_canny.kernels.distance_transform.squares import MAX_SIDE, beyond_reach
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import Passes, Static

# The *context* of a word of bits is all that its 32 gaps depend on: the word, and the column of the nearest set pixel
# in the words on each side. A band's rows are adjacent in each of the three.
CONTEXT_WORDS = 3
CONTEXT = OWN, LEFT, RIGHT = range(CONTEXT_WORDS)
NO_COLUMN = 4 * MAX_SIDE  # this and its negative are beyond the reach of every pixel


@ti.func
def sweep_row(bits: Static, contexts: Static, size: Static, form: Static, band, row, side):
    """Go along a row of a band from its LEFT or RIGHT, and tell each word the last set pixel that was passed."""
    bands, across = count_cells(size.height, size.width, form)[0], words_across(size.width)
    frame, band_in_frame = divide(band, bands)
    y = band_in_frame * form.rows + row
    source = (frame * size.height + ti.min(y, size.height - 1)) * across
    column, done = ti.select(side == LEFT, -NO_COLUMN, NO_COLUMN), 0
    while done < across:
        steps = ti.min(done + ti.Vector(ti.static(list(range(form.ahead)))), across - 1)
        places = ti.select(side == LEFT, steps, across - 1 - steps)
        words = ti.Vector([bits[source + places[k]] for k in ti.static(range(form.ahead))])
        for k in ti.static(range(form.ahead)):
            if done + k < across:
                word = ti.select(y < size.height, words[k], ti.u32(0))
                context = (band * across + places[k]) * CONTEXT_WORDS * form.rows + row
                contexts[context + side * form.rows] = ti.u32(column)
                if side == LEFT:
                    contexts[context + OWN * form.rows] = word
                bit = ti.select(side == LEFT, 31 - leading_zeros(word), trailing_zeros(word))
                column = ti.select(word != 0, 32 * places[k] + bit, column)
        done += form.ahead


@ti.func
def gap_at(x, word, left, right):
    before, after = word << ti.u32(31 - (x & 31)), word >> ti.u32(x & 31)
    return ti.min(
        ti.select(before != 0, leading_zeros(before), x - left), ti.select(after != 0, trailing_zeros(after), right - x)
    )


@ti.kernel
def measure_gaps(
    bits: Words,
    contexts: Words,
    gaps: Words,
    least_gaps: Words,
    size: Size,
    form: Form,
    grid: Grid,
    passes: Passes("sweep", "gaps"),
):
    """Fill `gaps`, and `least_gaps` with each cell's least. The rows that complete the last band count as empty."""
    if ti.static("sweep" in passes):
        few = ti.static(grid.heavy.spread)  # two threads a row
        ti.loop_config(block_dim=few.block)
        for worker in range(few.workers):
            bands = size.frames * count_cells(size.height, size.width, form)[0]
            item, stop, step = share(worker, bands * 2 * form.rows, few)
            while item < stop:
                band, place = divide(item, 2 * form.rows)
                side, row = divide(place, form.rows)
                sweep_row(bits, contexts, size, form, band, row, LEFT + side)
                item += step
    if ti.static("gaps" in passes):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            bands, across = count_cells(size.height, size.width, form)
            cell, stop, step = share(worker, size.frames * bands * across, grid)
            while cell < stop:
                x = divide(cell, across)[1]
                context, target = run_from((cell >> 5) * CONTEXT_WORDS * form.rows), run_from(first_gap(cell, form))
                found = ti.Vector.zero(ti.i32, form.rows)
                for row in ti.static(range(form.rows)):
                    word, left, right = [contexts[context + (at * form.rows + row)] for at in ti.static(CONTEXT)]
                    found[row] = ti.min(gap_at(x, word, ti.i32(left), ti.i32(right)), beyond_reach(form.wide))
                for row in ti.static(range(form.rows)):
                    gaps[target + row * form.lanes] = ti.u32(found[row])
                least_gaps[cell] = ti.u32(found.min())
                cell += step
