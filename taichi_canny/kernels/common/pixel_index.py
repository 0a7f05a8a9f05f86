"""An index of the set pixels in a batch, in which a thread can find the nth in raster order, or a pixel's number.

Rows are cut into segments of 128 pixels. The index holds, in this order:

- the number of set pixels;
- planes that describe each segment;
- a tree of counts, whose leaves are the segments' own;
- landmarks: the segment in which every 32nd set pixel lies, and then the last segment.

A kernel builds one in three steps, each in tasks of its own: `clear_tree`, `record_segment` and `finish_index`.
"""

from typing import Any

from taichi_canny.kernels.common.bit_tricks import bits_below
from taichi_canny.kernels.common.count_tree import LEVELS, add_to_tree, sum_before, sum_two_levels, tree_words
from taichi_canny.kernels.common.memory import run_from
from taichi_canny.kernels.common.sharing import ceil_divide, clear, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import I32, Record, Static

# Where an index starts, in bytes, and where its tree and its landmarks start inside it, in words.
Index: Any = Record(offset=I32, segments=I32, tree=I32, landmarks=I32)

SEGMENT_WORDS = 4
SEGMENT = 32 * SEGMENT_WORDS
# The planes of one word for each segment: the set pixels before it, its row in the batch, a byte for those before each
# of its words, and those words.
BEFORE, ROW, STEPS, BITS = range(4)
PLANES = BITS + SEGMENT_WORDS
LANDMARK_SHIFT = 5


def index_shape(frames, height, width):
    """The `Index` for a batch, and its length in words."""
    segments = frames * height * -(-width // SEGMENT)
    tree = 1 + PLANES * segments
    landmarks = tree + tree_words(segments)
    words = landmarks + (frames * height * width >> LANDMARK_SHIFT) + 2
    return {"segments": segments, "tree": tree, "landmarks": landmarks}, words


def index_passes(at):
    """The bytes that `record_segment` and `finish_index` write."""
    return {"rows": 4 * (at["landmarks"] - at["segments"]), "count": 4 * at["segments"]}


@ti.func
def word_at(at: Static, word):
    return (at.offset >> 2) + word


@ti.func
def plane_word(at: Static, plane, segment):
    return word_at(at, 1 + plane * at.segments + segment)


@ti.func
def clear_tree(index: Static, at: Static, worker, grid: Static):
    sums = at.tree + at.segments
    clear(index, word_at(at, sums), at.landmarks - sums, worker, grid)


@ti.func
def record_segment(index: Static, at: Static, segment, row, words, grid: Static):
    pixels, steps = ti.u32(0), ti.u32(0)
    for k in ti.static(range(SEGMENT_WORDS)):
        index[plane_word(at, BITS + k, segment)] = words[k]
        pixels, steps = pixels + ti.math.popcnt(words[k]), steps | (pixels << (8 * k))
    index[plane_word(at, ROW, segment)] = ti.u32(row)
    index[plane_word(at, STEPS, segment)] = steps
    index[word_at(at, at.tree + segment)] = pixels
    if ti.static(grid.integer_atomics):
        add_to_tree(index, word_at(at, at.tree), at.segments, segment, pixels)


@ti.func
def finish_index(index: Static, at: Static, count: Static, grid: Static):
    """The tasks that follow `record_segment`. They also put the number of set pixels in `count`."""
    for base in ti.static(() if grid.integer_atomics else range(0, LEVELS - 1, 2)):
        sum_two_levels(index, (at.offset >> 2) + at.tree, at.segments, base, grid.heavy.heavy)
    ti.loop_config(block_dim=grid.heavy.block)
    for worker in range(grid.heavy.workers):
        segment, stop, step = share(worker, at.segments, grid.heavy)
        through = -1  # the set pixels up to the end of the worker's last segment
        while segment < stop:
            before = through
            if ti.static(not grid.contiguous) or through < 0:
                before = ti.i32(sum_before(index, word_at(at, at.tree), at.segments, segment))
            through = before + ti.i32(index[word_at(at, at.tree + segment)])
            index[plane_word(at, BEFORE, segment)] = ti.u32(before)
            first, end = ceil_divide(before, 2**LANDMARK_SHIFT), ceil_divide(through, 2**LANDMARK_SHIFT)
            if segment == at.segments - 1:
                count[0] = ti.u32(through)
                index[word_at(at, 0)] = ti.u32(through)
                end += 1
            for landmark in range(first, end):
                index[word_at(at, at.landmarks + landmark)] = ti.u32(segment)
            segment += step


@ti.func
def count_edges(index: Static, at: Static):
    return ti.i32(index[word_at(at, 0)])


@ti.func
def find_segment(index: Static, at: Static, number):
    """A binary search between two landmarks, which are seldom more than a few segments apart."""
    landmark = run_from(word_at(at, at.landmarks + (number >> LANDMARK_SHIFT)))
    low, high = ti.i32(index[landmark]), ti.i32(index[landmark + 1])
    while low < high:
        middle = (low + high + 1) >> 1
        if ti.i32(index[plane_word(at, BEFORE, middle)]) > number:
            high = middle - 1
        else:
            low = middle
    return low


@ti.func
def find_edge(index: Static, at: Static, width, number):
    """A set pixel's row, counted through the whole batch, and its column."""
    segment = find_segment(index, at, number)
    rank, steps = ti.u32(number) - index[plane_word(at, BEFORE, segment)], index[plane_word(at, STEPS, segment)]
    # Ranks and steps are under 128, so a byte's top bit survives where the rank has reached that step.
    k = ti.math.popcnt((rank * 0x01010101 + ti.u32(0x80808080) - steps) & ti.u32(0x80808000))
    word, rank = index[plane_word(at, BITS + ti.i32(k), segment)], rank - ((steps >> (8 * k)) & 0xFF)
    bit, remaining = ti.u32(0), ti.math.popcnt(word) - rank
    for half in ti.static((16, 8, 4, 2, 1)):
        if ti.math.popcnt(word >> (bit + half)) >= remaining:
            bit += half
    row = ti.i32(index[plane_word(at, ROW, segment)])
    return row, (segment - row * ceil_divide(width, SEGMENT)) * SEGMENT + ti.i32(32 * k + bit)


@ti.func
def look_up(index: Static, at: Static, width, row, x):
    """Whether a pixel is set, as 0 or 1, and how many set pixels come before it."""
    segment, k = row * ceil_divide(width, SEGMENT) + (x >> 7), (x >> 5) & (SEGMENT_WORDS - 1)
    word, bit = index[plane_word(at, BITS + k, segment)], ti.u32(x & 31)
    steps = index[plane_word(at, STEPS, segment)] >> ti.u32(8 * k)
    before = index[plane_word(at, BEFORE, segment)] + (steps & 0xFF) + ti.math.popcnt(bits_below(word, bit))
    return ti.i32((word >> bit) & 1), ti.i32(before)
