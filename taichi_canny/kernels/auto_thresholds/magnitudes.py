"""Every pixel's gradient magnitude, each frame's largest, and the 64 bins between 0 and that.

`stored` holds a plane for each word of a magnitude, and then the same for the peak that each item saw.
A histogram has no use for the order of pixels, so they lie as neighbouring threads write them fastest.
The frame's own peak follows the histogram in its record, which needs no tree.
"""

from taichi_canny.kernels.auto_thresholds.sum_tree import wide_product
from taichi_canny.kernels.canny.gradient import MAGNITUDE, strongest
from taichi_canny.kernels.canny.lanes import blend, greater, truth
from taichi_canny.kernels.canny.sliding import next_slopes, open_strip
from taichi_canny.kernels.common.memory import ceil_divide, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

BINS = 64
SPARE_WORDS = 8  # after each frame's magnitudes. The first is 0, and stands in for those beyond the last row
PEAKS_PER_ITEM = 32
PEAK_COPIES = 8  # since atomics queue at one address


@ti.func
def frame_words(size: Static, maths: Static):
    return size.height * maths.span * ceil_divide(size.width, maths.strip) + SPARE_WORDS


@ti.func
def peak_word(frame, word, copy, census: Static):
    return frame * census.words + BINS + word * PEAK_COPIES + copy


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
    radius = ti.static(maths.aperture // 2)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        height, width, words = size.height, size.width, frame_words(size, maths)
        bands, strips = ceil_divide(height, size.band), ceil_divide(width, maths.strip)
        plane, items = size.frames * words, size.frames * bands * strips
        item, stop, step = share(worker, items, grid)
        while item < stop:
            frame, band_index, place = locate(item, bands, strips)
            top = band_index * size.band
            strip, inside = open_strip(src, src_at, size, frame, top, place * maths.strip, radius, samples, maths)
            peak = [ti.u32(0) for _ in ti.static(range(maths.words))]
            for y in range(top - 2 * radius, ti.min(top + size.band, height)):
                gradient = strongest(next_slopes(strip, src, src_at, size, y, radius, samples, maths), maths)
                if y >= top:
                    first = frame * words + y * maths.span * strips + place
                    for column in ti.static(range(maths.span)):
                        length = [word[column] & inside[column] for word in ti.static(gradient[MAGNITUDE:])]
                        for k in ti.static(range(maths.words)):
                            stored[k * plane + first + column * strips] = length[k]
                        raise_peak(peak, length, maths)
            for k in ti.static(range(maths.words)):
                stored[maths.words * plane + k * items + item] = peak[k] >> (16 * maths.lanes - 16)
                if band_index + place == 0:
                    stored[k * plane + (frame + 1) * words - SPARE_WORDS] = ti.u32(0)
                    for copy in range(PEAK_COPIES):
                        state[peak_word(frame, k, copy, census)] = ti.u32(0)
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
                largest, high = ti.u32(0), peak_of(state, frame, maths, census)[1]
                for turn in ti.static(range(PEAKS_PER_ITEM)):  # so that the loads overlap
                    at = first + ti.min(index + turn * slices, peaks - 1)
                    word = stored[at]
                    if ti.static(k + 1 < maths.words):
                        word &= truth(stored[at + size.frames * peaks] == high)
                    largest = ti.max(largest, word)
                ti.atomic_max(state[peak_word(frame, k, divide(index, PEAK_COPIES)[1], census)], largest)
                item += step


@ti.func
def peak_of(state: Static, frame, maths: Static, census: Static):
    """A frame's largest magnitude, as (low word, high word)."""
    words = ti.Vector.zero(ti.u32, 2)
    for k, copy in ti.static(ti.ndrange(maths.words, PEAK_COPIES)):
        words[k] = ti.max(words[k], state[peak_word(frame, k, copy, census)])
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
        ratio = ti.u32((BINS - 1) << 24) // ti.max(peak[0], ti.u32(1))
        if ti.static(maths.aperture == 3 and not maths.wide):
            # No test: the error is at most peak / 2^24, which up to 2896 is less than any gap to the next bin.
            return (low * (ratio + 1) + 2**23) >> 24
        else:
            guess = (low * ratio) >> 24
            return guess + 1 + truth((2 * guess + 1) * peak[0] > 2 * (BINS - 1) * low)


@ti.func
def read_magnitudes(stored: Static, size: Static, start, unit, maths: Static):
    """The low words of 32 magnitudes from a few rows of a strip, and then any high words."""
    length, strips, loads = frame_words(size, maths), ceil_divide(size.width, maths.strip), ti.static(32 // maths.lanes)
    band, strip = divide(unit, strips)
    at = start + strip + (loads * band + ti.Vector(ti.static(list(range(32 // maths.lanes))))) * strips
    at = ti.min(at, start + length - SPARE_WORDS)
    return ti.Vector(
        [
            stored[k * size.frames * length + at[j]]
            for k in ti.static(range(maths.words))
            for j in ti.static(range(at.n))
        ]
    )


@ti.func
def pack_bins(words, peak, maths: Static):
    """The bins of 32 magnitudes, as the bytes of eight words."""
    bins = ti.Vector.zero(ti.u32, 8)
    for first in ti.static(range(0, 32 // maths.lanes, 8)):
        low, high = words[first : first + 8], ti.Vector.zero(ti.u32, 8)
        if ti.static(maths.words == 2):
            high = words[32 + first : 40 + first]
        if ti.static(maths.lanes == 2):
            bins = (bins << 8) | bins_of(low >> 16, high, peak, maths)
            low &= 0xFFFF
        bins = (bins << 8) | bins_of(low, high, peak, maths)
    return bins
