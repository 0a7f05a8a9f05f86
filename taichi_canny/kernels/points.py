"""Sub-pixel edge points: a thread for each, which works out the gradients around its pixel again."""

from typing import Any

import taichi as ti

from taichi_canny.kernels.gradient import MAGNITUDE, signed_gradient
from taichi_canny.kernels.lanes import truth
from taichi_canny.kernels.magnitudes import approximately
from taichi_canny.kernels.patches import gradient_row, open_patch
from taichi_canny.kernels.raster import Index, count_edges, find_edge
from taichi_canny.kernels.words import Rows, Size, Static, Words, share
from taichi_canny.runtime.records import Record

# Which of a part's points to write, the number of its first frame in the batch, and a factor for magnitudes.
Range: Any = Record(first=ti.i32, count=ti.i32, frame=ti.i32, gain=ti.f32)
Start: Any = Record(offset=ti.i32)

REACH = 2  # magnitudes to each side: the top of a slanted edge can be nearer a neighbour than the edge pixel


@ti.func
def lengths(gradient: Static, inside, maths: Static):
    """A row's magnitudes as floats, which for L2 are still squared."""
    words = gradient[MAGNITUDE:]
    if ti.static(maths.words == 2):
        return approximately(words[0] & inside, words[1] & inside)
    else:
        return ti.cast(words[0] & inside, ti.f32)


@ti.func
def cross_section(src: Static, src_at: Static, size: Static, frame, y, x, samples: Static, maths: Static):
    """A pixel's gradient, and the magnitudes along the axis nearest it. As in suppression, they are 0 outside."""
    side = ti.static(2 * REACH + 1)
    patch, inside = open_patch(src_at, size, frame, x - REACH, side, samples, maths)
    along_x, along_y, slope = ti.Vector.zero(ti.f32, side), ti.Vector.zero(ti.f32, side), ti.Vector.zero(ti.i32, 2)
    for row in range(y - REACH - maths.aperture + 1, y + REACH + 1):
        gradient = gradient_row(patch, src, src_at, size, row, REACH, samples, maths)
        measured = lengths(gradient, inside & truth(ti.u32(row) < ti.u32(size.height)), maths)
        along_y[: side - 1], along_y[side - 1] = along_y[1:], measured[REACH]
        if row == y:
            dx, dy = signed_gradient(gradient)
            along_x, slope = measured, ti.Vector([ti.i32(dx[REACH]), ti.i32(dy[REACH])])
    upright = ti.abs(slope[1]) > ti.abs(slope[0])
    section = ti.select(upright, along_y, along_x)
    if ti.static(maths.l2):
        section = ti.sqrt(section)
    return ti.cast(slope, ti.f32), upright, section


@ti.func
def summit(section):
    """The top of a parabola through three magnitudes, from the middle of the section. It follows a higher neighbour."""
    centre, around = 0.0, section[1:4]
    if section[1] > section[2] and section[1] >= section[3]:
        centre, around = -1.0, section[:3]
    elif section[3] > section[2]:
        centre, around = 1.0, section[2:]
    tilt, bend = around[2] - around[0], (around[1] - around[0]) + (around[1] - around[2])
    return centre + 0.5 * tilt / ti.max(bend, ti.abs(tilt), 1e-10)


@ti.func
def offset_in_pixel(top, major, minor):
    """(along the axis, across it). A top beyond the pixel slides back into it along the edge."""
    along = ti.math.clamp(top, -0.5, 0.5)
    across = ti.select(minor == 0, 0.0, (top - along) * major / ti.select(minor == 0, 1.0, minor))
    return ti.Vector([along, ti.math.clamp(across, -0.5, 0.5)])


@ti.kernel
def place_points(
    src: Words,
    src_at: Rows,
    index: Words,
    index_at: Index,
    xy: Words,
    xy_at: Start,
    normal: Words,
    normal_at: Start,
    magnitude: Words,
    magnitude_at: Start,
    image_index: Words,
    image_index_at: Start,
    size: Size,
    wanted: Range,
    samples: Static,
    maths: Static,
    grid: Static,
):
    """Places after the last point get zeros."""
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        point, stop, step = share(worker, wanted.count, grid)
        while point < stop:
            position, unit, length, image = ti.Vector.zero(ti.f32, 2), ti.Vector.zero(ti.f32, 2), 0.0, 0
            if wanted.first + point < count_edges(index, index_at):
                frame, y, x = find_edge(index, index_at, size, wanted.first + point)
                slope, upright, section = cross_section(src, src_at, size, frame, y, x, samples, maths)
                offset = offset_in_pixel(summit(section), *ti.select(upright, slope.yx, slope))
                position = ti.cast(ti.Vector([x, y]), ti.f32) + ti.select(upright, offset.yx, offset)
                unit, length, image = slope / slope.norm(), section[REACH] * wanted.gain, wanted.frame + frame
            for k in ti.static(range(2)):
                xy[(xy_at.offset >> 2) + 2 * point + k] = ti.bit_cast(position[k], ti.u32)
                normal[(normal_at.offset >> 2) + 2 * point + k] = ti.bit_cast(unit[k], ti.u32)
            magnitude[(magnitude_at.offset >> 2) + point] = ti.bit_cast(length, ti.u32)
            image_index[(image_index_at.offset >> 2) + point] = ti.u32(image)
            point += step
