"""Every pixel's gradient magnitude, each frame's largest, and the 64 bins between 0 and that.

`stored` holds a plane for each word of a magnitude, and then the same for the peak that each item saw.
A histogram has no use for the order of pixels, so they lie as neighbouring threads write them fastest.
"""

import taichi as ti

from taichi_canny.kernels.census import PEAK, node_word, wide_product
from taichi_canny.kernels.gradient import MAGNITUDE
from taichi_canny.kernels.lanes import blend, greater, truth
from taichi_canny.kernels.patches import gradient_row, open_patch
from taichi_canny.kernels.words import Static, ceil_divide, divide, locate, share

BINS = 64
PEAKS_PER_ITEM = 64


@ti.func
def frame_words(size: Static, maths: Static):
    return size.height * maths.span * ceil_divide(size.width, maths.strip)


@ti.func
def magnitude_pass(
    src: Static,
    src_at: Static,
    stored: Static,
    state: Static,
    size: Static,
    samples: Static,
    maths: Static,
    census: Static,
    grid: Static,
):
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        bands, strips = ceil_divide(size.height, size.band), ceil_divide(size.width, maths.strip)
        plane, items = size.frames * frame_words(size, maths), size.frames * bands * strips
        item, stop, step = share(worker, items, grid)
        while item < stop:
            frame, band_index, strip = locate(item, bands, strips)
            top, peak = band_index * size.band, [ti.u32(0) for _ in ti.static(range(maths.words))]
            patch, inside = open_patch(src_at, size, frame, strip * maths.strip, maths.span, samples, maths)
            for y in range(top - maths.aperture + 1, ti.min(top + size.band, size.height)):
                gradient = gradient_row(patch, src, src_at, size, y, 0, samples, maths)
                if y >= top:
                    first = (frame * size.height + y) * maths.span * strips + strip
                    for column in ti.static(range(maths.span)):
                        length = [word[column] & inside[column] for word in ti.static(gradient[MAGNITUDE:])]
                        for k in ti.static(range(maths.words)):
                            stored[k * plane + first + column * strips] = length[k]
                        raise_peak(peak, length, maths)
            for k in ti.static(range(maths.words)):
                stored[maths.words * plane + k * items + item] = peak[k] >> (16 * maths.lanes - 16)
                if band_index + strip == 0:
                    state[node_word(frame, PEAK, 1, k, census)] = ti.u32(0)
            item += step


@ti.func
def raise_peak(peak: Static, length: Static, maths: Static):
    """With two lanes, only the peak's high lane counts."""
    if ti.static(maths.words == 2):
        wins = greater(length, peak, maths)
        peak[0], peak[1] = blend(wins, length[0], peak[0]), blend(wins, length[1], peak[1])
    else:
        peak[0] = ti.max(peak[0], length[0], length[0] << (16 * maths.lanes - 16))


@ti.func
def peak_pass(stored: Static, state: Static, size: Static, maths: Static, census: Static, grid: Static):
    """An atomic takes one word, so a two-word peak takes a task for each: the high word first."""
    for k in ti.static(range(maths.words - 1, -1, -1)):
        ti.loop_config(block_dim=grid.block)
        for worker in range(grid.workers):
            peaks = ceil_divide(size.height, size.band) * ceil_divide(size.width, maths.strip)
            slices = ceil_divide(peaks, PEAKS_PER_ITEM)
            item, stop, step = share(worker, size.frames * slices, grid)
            while item < stop:
                frame, index = divide(item, slices)
                first = size.frames * (maths.words * frame_words(size, maths) + k * peaks) + frame * peaks
                largest = ti.u32(0)
                while index < peaks:
                    for _ in ti.static(range(16)):  # so that the loads overlap
                        at = first + ti.min(index, peaks - 1)
                        word = stored[at]
                        if ti.static(k + 1 < maths.words):
                            word &= truth(stored[at + size.frames * peaks] == peak_of(state, frame, maths, census)[1])
                        largest, index = ti.max(largest, word), index + slices
                ti.atomic_max(state[node_word(frame, PEAK, 1, k, census)], largest)
                item += step


@ti.func
def peak_of(state: Static, frame, maths: Static, census: Static):
    """A frame's largest magnitude, as (low word, high word)."""
    words = ti.Vector.zero(ti.u32, 2)
    for k in ti.static(range(maths.words)):
        words[k] = state[node_word(frame, PEAK, 1, k, census)]
    return words


@ti.func
def approximately(low, high):
    return ti.cast(low, ti.f32) + ti.cast(high, ti.f32) * 2.0**32


@ti.func
def bins_of(low, high, peak, maths: Static):
    """floor(63 * length / largest + 1/2) for a vector of magnitudes: a guess, and an exact test of the next bin."""
    if ti.static(maths.l2):
        ratio = approximately(low, high) * ((BINS - 1) ** 2 / ti.max(approximately(peak[0], peak[1]), 1.0))
        guess = ti.cast(ti.sqrt(ratio), ti.u32)
        # Squared, the test is 126^2 * magnitude >= (2 * guess + 1)^2 * peak.
        ours, theirs = ti.u32(4 * (BINS - 1) ** 2), (2 * guess + 1) * (2 * guess + 1)
        own, own_carry = wide_product(low, ours)
        edge, edge_carry = wide_product(peak[0], theirs)
        short = greater([edge, edge_carry + peak[1] * theirs], [own, own_carry + high * ours], maths)
        return guess + 1 + short
    else:
        guess = (low * (ti.u32((BINS - 1) << 24) // ti.max(peak[0], ti.u32(1)))) >> 24
        return guess + 1 + truth((2 * guess + 1) * peak[0] > 2 * (BINS - 1) * low)


@ti.func
def read_bins(stored: Static, size: Static, frame, unit, units, peak, maths: Static):
    """The bins of 32 magnitudes, as the bytes of eight words."""
    length, bins = frame_words(size, maths), ti.Vector.zero(ti.u32, 8)
    for load in ti.static(range(4 // maths.lanes)):
        index = unit + (8 * load + ti.Vector(ti.static(list(range(8))))) * units
        at, words = frame * length + ti.min(index, length - 1), [ti.Vector.zero(ti.u32, 8)] * 2
        for k in ti.static(range(maths.words)):
            words[k] = ti.Vector([stored[k * size.frames * length + at[j]] for j in ti.static(range(8))])
            words[k] &= truth(index < length)
        if ti.static(maths.lanes == 2):
            bins = (bins << 8) + bins_of(words[0] >> 16, words[1], peak, maths)
            words[0] &= 0xFFFF
        bins = (bins << 8) + bins_of(words[0], words[1], peak, maths)
    return bins
