"""The gradients of a small patch of an image, a row at a time, for passes that do not suppress."""

import taichi as ti

from taichi_canny.kernels.gradient import (
    blur_across,
    descend,
    empty_gradient,
    empty_history,
    keep_strongest,
)
from taichi_canny.kernels.lanes import columns_inside
from taichi_canny.kernels.words import Static, frame_start, read_samples


@ti.func
def open_patch(src_at: Static, size: Static, frame, x, columns: Static, samples: Static, maths: Static):
    """A patch of `columns` columns from `x` on. Returns it, and the lane masks of those that are in the image."""
    radius = ti.static(maths.aperture // 2)
    inside = columns_inside(x - radius, size.width, columns + 2 * radius, maths)
    histories = [empty_history(columns + 1, maths) for _ in ti.static(range(samples.channels))]
    return [frame_start(src_at, size, frame), x - radius, inside, histories], inside[radius : radius + columns]


@ti.func
def gradient_row(
    patch: Static, src: Static, src_at: Static, size: Static, y, anchor: Static, samples: Static, maths: Static
):
    """Row `y`'s measured gradient, once the `aperture - 1` rows above it have been asked for.

    Column `anchor` of the patch must be in the image.
    """
    radius = ti.static(maths.aperture // 2)
    start, left, inside, histories = ti.static(patch)
    row = start + ti.max(ti.min(y + radius, size.height - 1), 0) * src_at.row
    pixels = read_samples(src, row, src_at.plane, size.width, left, inside.n, samples, maths.strip - maths.span)
    at_border = left < 0 or left + inside.n + maths.strip - maths.span > size.width
    gradient = empty_gradient(inside.n - 2 * radius, maths)
    for channel in ti.static(range(samples.channels)):
        blurred = blur_across(pixels[channel], inside, radius + anchor, at_border, maths)
        keep_strongest(gradient, *descend(histories[channel], blurred, maths), channel, maths)
    return gradient
