"""Connected components inside an 8x4 tile, held as one word: bit 8 * row + column.

The pixels of a 2x2 block all touch, so a block belongs to at most one component and a tile has at most eight.
A tile's `names` word gives each block its component's number: 1 to 8 if that is weak, 0 if it holds a strong pixel.
A block's number has its low two bits at the block's first pixel, and its high two in the row below.
"""

from taichi_canny.kernels.common.bit_tricks import lowest_bit
from taichi_canny.kernels.common.memory import frame_start, read_words
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

BLOCKS = 0x00550055  # the first pixel of every block
SPREAD = 0x0303  # from a block's first pixel to all four


@ti.func
def read_tile(src: Static, at: Static, size: Static, frame, top, x):
    """The 32 bytes of a tile of a one-channel image, as eight words. Those outside the image are arbitrary."""
    start, words = frame_start(at, size, frame), ti.Vector.zero(ti.u32, 8)
    for k in ti.static(range(4)):
        words[2 * k : 2 * k + 2] = read_words(src, start + ti.min(top + k, size.height - 1) * at.row, size.width, x, 2)
    return words


@ti.func
def pixels_inside(size: Static, top, x):
    """Those of a tile that lie in the image, as its first pixel must."""
    columns = (ti.u32(0xFF) >> ti.u32(ti.max(x + 8 - size.width, 0))) * 0x01010101
    return columns >> ti.u32(8 * ti.max(top + 4 - size.height, 0))


@ti.func
def grow(region, inside):
    """The pixels of `inside` that are in `region` or touch it."""
    wider = region | ((region << 1) & ti.u32(0xFEFEFEFE)) | ((region >> 1) & 0x7F7F7F7F)
    return (wider | (wider << 8) | (wider >> 8)) & inside


@ti.func
def blocks_of(pixels):
    pairs = pixels | (pixels >> 1)
    return (pairs | (pairs >> 8)) & BLOCKS


@ti.func
def spell(name):
    """A component's number as it is written in the first block."""
    return (ti.u32(name) * 0x41) & SPREAD


@ti.func
def name_components(candidates, strong):
    """A tile's `names`, and how many weak components it has.

    One flat loop floods the strong pixels and then each weak component, so that a warp's threads stay together.
    """
    unnamed, region, names, name = candidates, strong, ti.u32(0), 0
    while unnamed:
        before = grow(region, unnamed)
        region = grow(before, unnamed)
        if region == before:
            names += blocks_of(region) * spell(name)
            unnamed ^= region
            region = lowest_bit(unnamed)
            name += 1
    return names, name - 1


@ti.func
def name_at(names, pixel):
    block = names >> ti.u32(pixel & 0b10110)
    return ti.i32((block & 3) | ((block >> 6) & 12))


@ti.func
def weak_area(names):
    return blocks_of(names) * SPREAD


@ti.func
def area_named(names, name):
    return ~weak_area(names ^ (spell(name) * BLOCKS))


@ti.func
def first_column(pixels):
    """Column 0 as four adjacent bits."""
    return ((pixels & 0x01010101) * 0x10204080) >> 28
