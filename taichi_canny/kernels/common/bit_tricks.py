"""Finding, gathering and spreading the bits of a word."""

from taichi_canny.runtime.compiler.language import ti


@ti.func
def truth(condition):
    return ti.select(condition, ti.u32(0xFFFFFFFF), ti.u32(0))


@ti.func
def trailing_zeros(word):
    """The place of the lowest set bit, or 32."""
    return ti.i32(ti.math.popcnt(~word & (word - 1)))


@ti.func
def leading_zeros(word):
    """For a word that is not 0. On Vulkan and Metal, `clz` takes only an int32 that is not negative."""
    return ti.math.clz(ti.i32(word >> 1)) - 1


@ti.func
def lowest_bit(bits):
    return bits & (~bits + 1)


@ti.func
def bits_below(word, place):
    """For a place from 0 to 31."""
    return word & ((ti.u32(1) << ti.u32(place)) - 1)


@ti.func
def take_bit(word):
    """The place of a word's lowest set bit, and the rest of the word."""
    return trailing_zeros(word), word & (word - 1)


@ti.func
def nonzero_bytes(words):
    """A bit for each byte of a vector of words that is not 0."""
    nibbles = (((((words & 0x7F7F7F7F) + 0x7F7F7F7F) | words) & ti.u32(0x80808080)) * 0x00204081) >> 28
    bits = ti.u32(0)
    for k in ti.static(range(words.n)):
        bits |= nibbles[k] << (4 * k)
    return bits


@ti.func
def bits_to_bytes(bits):
    """The low four bits as four bytes of 0 or 1."""
    return ((bits & 15) * 0x00204081) & 0x01010101
