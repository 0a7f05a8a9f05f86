"""How kernels share out their items, and find where each one lies."""

from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static


@ti.func
def share(worker, count, grid: Static):
    """The (first, stop, step) of the items that fall to a worker.

    Passes loop over a constant number of workers, since a run-time bound costs Taichi an extra task.
    """
    if ti.static(grid.contiguous):
        each = ceil_divide(count, grid.workers)
        return worker * each, ti.min(count, (worker + 1) * each), 1
    else:
        return worker, count, grid.workers


@ti.func
def divide(value, divisor):
    """Quotient and remainder of values that are not negative. Unsigned division spares Taichi's sign fix."""
    quotient = ti.i32(ti.u32(value) // ti.u32(divisor))
    return quotient, value - quotient * divisor


@ti.func
def ceil_divide(value, divisor):
    """Safe for 0 / 0: `profile()` loads a kernel by launching it with every number 0, which must do nothing."""
    at_least_one = ti.max(divisor, 1)
    return ti.i32(ti.u32(value + at_least_one - 1) // ti.u32(at_least_one))


@ti.func
def locate(item, down, across):
    """The (frame, row, column) of an item, where every frame has `down` rows of `across` items."""
    row, column = divide(item, across)
    frame = 0
    if row >= down:
        frame, row = divide(row, down)
    return frame, row, column


@ti.func
def clear(words: Static, first, count, worker, grid: Static):
    """Make a worker's share of `count` words 0."""
    index, stop, step = share(worker, count, grid)
    while index < stop:
        words[first + index] = ti.u32(0)
        index += step
