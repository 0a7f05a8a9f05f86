"""Every pixel's gradient magnitude, stored as a 12-bit key that sorts as the magnitudes do.

A key is a small float, made of the magnitude's leading bits and the number of bits that were dropped after them. So it
stands for a range of magnitudes under 1% wide, whatever else is in the image. A word holds two keys. A histogram has
no use for the order of pixels, so they lie as neighbouring threads write them fastest.
"""

from taichi_canny.kernels.auto_thresholds.left_out import may_leave_out, without_gradient
from taichi_canny.kernels.canny.floats import INTEGERS
from taichi_canny.kernels.canny.gradient import MAGNITUDE, strongest
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.canny.sliding import next_slopes, open_strip
from taichi_canny.kernels.common.sharing import ceil_divide, divide, locate, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

KEYS = 2**12
EXACT_BITS = 11  # hold any L1 magnitude of 8-bit pixels at aperture 3
POINT = 8  # bits after the point, in a magnitude that is read back from its key
SPARE_WORDS = 8  # after each frame's keys. The first is 0, and stands in for those beyond the last row
UNIT_WORDS = 16


def kept_bits(maths: Arithmetic) -> int:
    """A magnitude's leading bits in its key. An L2 magnitude is a square, whose root halves the error."""
    return 7 if maths.l2 else 8 if maths.wide or maths.aperture > 3 else EXACT_BITS


def key_bits(maths: Arithmetic) -> int:
    """Enough for the largest key."""
    return 12 if maths.wide and maths.aperture > 3 else 11


@ti.func
def key_of(low, high, maths: Static):
    """The key of a magnitude with these two words."""
    kept, dropped = ti.static(kept_bits(maths)), ti.u32(0)
    if ti.static(maths.words == 2):  # the magnitude is under 2^44, so what is left of it fits 28 bits
        dropped = ti.select((high | (low >> 28)) != 0, ti.u32(16), dropped)
        low = (high << 16) | (low >> dropped)
    # A float's exponent gives the length of an integer. This one is under 2^24, so no device rounds it.
    excess = ti.max(ti.bit_cast(ti.f32(ti.i32(low >> kept)), ti.u32) >> 23, ti.u32(126)) - 126
    return ((dropped + excess) << (kept - 1)) + (low >> excess)


@ti.func
def pair_of_keys(lengths: Static, k: Static, maths: Static):
    """The keys of two of a strip's columns, as its word `k`."""
    if ti.static(kept_bits(maths) == EXACT_BITS):  # these magnitudes are their own keys, and already two to a word
        return lengths[0][k]
    elif ti.static(maths.lanes == 2):
        return key_of(lengths[0][k] & 0xFFFF, 0, maths) | (key_of(lengths[0][k] >> 16, 0, maths) << 16)
    else:
        low, high = lengths[0], lengths[-1]
        return key_of(low[2 * k], high[2 * k], maths) | (key_of(low[2 * k + 1], high[2 * k + 1], maths) << 16)


@ti.func
def root_rounded_up(value, exponent):
    """The root of value * 2^exponent, for a value up to 128. It goes bit by bit, as devices' own roots differ."""
    root, rest, unread = ti.u32(0), ti.u32(0), value << (22 + (exponent & 1))
    for _ in range(5 + ti.i32(exponent >> 1)):
        root, rest, unread = 2 * root, (rest << 2) | (unread >> 30), unread << 2
        if rest > 2 * root:
            root, rest = root + 1, rest - 2 * root - 1
    return root + ti.min(rest, ti.u32(1))


@ti.func
def magnitude_of(key, maths: Static):
    """The upper end of a key's range, as a length in fixed point. A key that dropped no bits is exact."""
    kept = ti.static(kept_bits(maths))
    dropped = ti.max(key >> (kept - 1), ti.u32(1)) - 1
    leading = key - (dropped << (kept - 1)) + ti.min(dropped, ti.u32(1))
    if ti.static(maths.l2):
        return root_rounded_up(leading, dropped + 2 * POINT)
    else:
        return leading << (dropped + POINT)


@ti.pyfunc
def key_words(height, strips, strip):
    """For a frame with so many strips of that width."""
    return height * (strip // 2) * strips + SPARE_WORDS


@ti.func
def frame_words(size: Static, maths: Static):
    return key_words(size.height, ceil_divide(size.width, maths.strip), maths.strip)


@ti.func
def clear_keys(stored: Static, first, strips, pixels, start: Static, maths: Static):
    """Make 0 the keys of some `pixels` of a row's 8 columns from `start` on. `first` is the row's first word."""
    for k in ti.static(range(maths.strip // 2)):
        columns = ti.static((k, k + maths.span) if maths.lanes == 2 else (2 * k, 2 * k + 1))
        unwanted = ti.u32(0)
        for half, column in ti.static(enumerate(columns)):
            if ti.static(start <= column < start + 8):
                unwanted |= ((pixels >> (column - start)) & 1) * 0xFFFF << (16 * half)
        if unwanted:
            stored[first + k * strips] = stored[first + k * strips] & ~unwanted  # `&=` would be an atomic


@ti.func
def magnitude_pass(
    src: Static,
    src_at: Static,
    left_out: Static,
    stored: Static,
    size: Static,
    samples: Static,
    maths: Static,
    grid: Static,
):
    radius, pairs = ti.static(maths.aperture // 2, maths.strip // 2)
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        height, words = size.height, frame_words(size, maths)
        bands, strips = ceil_divide(height, size.band), ceil_divide(size.width, maths.strip)
        item, stop, step = share(worker, size.frames * bands * strips, grid)
        while item < stop:
            frame, band_index, place = locate(item, bands, strips)
            top = band_index * size.band
            strip, inside = open_strip(
                src, src_at, size, frame, top, place * maths.strip, radius, samples, maths, INTEGERS
            )
            for y in range(top - 2 * radius, ti.min(top + size.band, height)):
                slopes = next_slopes(strip, src, src_at, size, y, radius, samples, maths, INTEGERS)
                gradient = strongest(slopes, maths)
                if y >= top:
                    lengths = [word & inside for word in ti.static(gradient[MAGNITUDE:])]
                    first = frame * words + y * pairs * strips + place
                    for k in ti.static(range(pairs)):
                        stored[first + k * strips] = pair_of_keys(lengths, k, maths)
            if ti.static(left_out.is_possible) and may_leave_out(left_out):
                for tile_row in range(top >> 2, ceil_divide(ti.min(top + size.band, height), 4)):
                    for start in ti.static(range(0, maths.strip, 8)):
                        y, x = 4 * tile_row, place * maths.strip + start
                        if x < size.width:
                            pixels = without_gradient(left_out, size, frame, y, x, maths)
                            while pixels:
                                clear_keys(
                                    stored, frame * words + y * pairs * strips + place, strips, pixels, start, maths
                                )
                                y, pixels = y + 1, pixels >> 8
            if band_index + place == 0:
                stored[(frame + 1) * words - SPARE_WORDS] = ti.u32(0)
            item += step


@ti.func
def read_keys(stored: Static, size: Static, start, unit, maths: Static):
    """The words of 32 keys, from a few rows of a strip."""
    strips = ceil_divide(size.width, maths.strip)
    band, strip = divide(unit, strips)
    at = start + strip + (UNIT_WORDS * band + ti.Vector(ti.static(list(range(UNIT_WORDS))))) * strips
    at = ti.min(at, start + frame_words(size, maths) - SPARE_WORDS)
    return ti.Vector([stored[at[k]] for k in ti.static(range(UNIT_WORDS))])
