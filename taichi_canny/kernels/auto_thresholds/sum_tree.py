"""A frame's histogram, with the tree of sums above it, and the search for the level at a rank.

Every frame has a record: its histogram, and then planes with a word for each node of the tree. Tier 0 of the tree
is the histogram, and a node of a higher tier covers 16 nodes of the tier below. Everything counts down from the top
level, so the count of level 0 is never needed. That lets the counting passes pad their input with zeros.
"""

from typing import NamedTuple

from taichi_canny.kernels.common.big_integers import high_word
from taichi_canny.kernels.common.bit_tricks import truth
from taichi_canny.kernels.common.sharing import divide, share
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Static

FAN = 16
SUMS, SPLIT, PLANES = 0, 3, 12  # where the planes of each use start, and how many there are


class Census(NamedTuple):
    """The compile-time shape of a frame's record."""

    levels: int  # a power of two, from 64 to 65536
    leaf: int = 0  # for Otsu only: the levels that one thread scores, which with 65536 must be a whole node's
    rounds: int = 0  # for the quantile only: how often the magnitudes are counted
    turn: int = 0  # which of those rounds is meant. Each has its own histogram, over the unused planes

    @property
    def top(self) -> int:
        """The tier that has at most 16 nodes."""
        return (self.levels.bit_length() - 2) // 4

    @property
    def stores_sums(self) -> bool:
        """Otherwise only counts are needed, of one tier, and adding them up on the spot saves a task."""
        return self.leaf > 0 or self.top > 1

    @property
    def plane(self) -> int:
        return 2 * self.levels // (self.leaf or FAN)

    @property
    def words(self) -> int:
        """Whole blocks of 256, so that the compiler can reach a frame's levels at constant offsets."""
        return -(-(self.levels + PLANES * self.plane) // 256) * 256

    def nodes(self, tier: int) -> int:
        return self.levels // FAN**tier


@ti.func
def histogram_start(frame, census: Static):
    return frame * census.words + census.turn * census.levels


@ti.func
def node_word(frame, plane, nodes: Static, node, census: Static):
    """Where a node above tier 0 keeps a word. In each plane, a tier of n nodes takes words n to 2n."""
    return frame * census.words + census.levels + plane * census.plane + nodes + node


@ti.func
def add_sums(a, b):
    """Sums are vectors: a count of samples, and the low and the high word of the total of their levels."""
    total = a + b
    total[2] += truth(total[1] < a[1]) & 1
    return total


@ti.func
def sums_of_level(count, level):
    low, high = count * ti.u32(level), high_word(count, ti.u32(level))
    return ti.Vector([count, low, high])


@ti.func
def sum_children(state: Static, frame, node, tier: Static, census: Static):
    total = ti.Vector.zero(ti.u32, 3)
    if ti.static(tier == 1):
        # Adding the running count at every step adds each count as often as its distance from the first level.
        running = ti.u32(0)
        for k in ti.static(range(FAN - 1, -1, -1)):
            total = add_sums(total, ti.Vector([ti.u32(0), running, ti.u32(0)]))
            running += state[histogram_start(frame, census) + FAN * node + k]
        total = add_sums(total, sums_of_level(running, FAN * node))
    else:
        for k in ti.static(range(FAN)):
            total = add_sums(total, sums_of(state, frame, tier - 1, FAN * node + k, census))
    return total


@ti.func
def sums_of(state: Static, frame, tier: Static, node, census: Static):
    if ti.static(tier == 0):
        return sums_of_level(state[histogram_start(frame, census) + node], node)
    else:
        first = node_word(frame, SUMS, ti.static(census.nodes(tier)), node, census)
        return ti.Vector([state[first + k * census.plane] for k in ti.static(range(3))])


@ti.func
def count_of(state: Static, frame, tier: Static, node, census: Static):
    if ti.static(tier == 0 or census.stores_sums):
        return sums_of(state, frame, tier, node, census)[0]
    else:
        first = histogram_start(frame, census) + FAN * node
        return ti.Vector([state[first + k] for k in ti.static(range(FAN))]).sum()


@ti.func
def tier_pass(
    state: Static, size: Static, nodes: Static, plane: Static, rule: Static, extra: Static, census: Static, grid: Static
):
    """For each node of a tier, store the vector that `rule` makes of it, from `plane` on."""
    ti.loop_config(block_dim=grid.block)
    for worker in range(grid.workers):
        item, stop, step = share(worker, size.frames * nodes, grid)
        while item < stop:
            frame, node = divide(item, nodes)
            words = rule(state, frame, node, *extra, census)
            for k in ti.static(range(words.n)):
                state[node_word(frame, plane + k, nodes, node, census)] = words[k]
            item += step


@ti.func
def tree_pass(state: Static, size: Static, census: Static, grid: Static):
    for tier in ti.static(range(1, census.top + 1)):
        tier_pass(state, size, ti.static(census.nodes(tier)), SUMS, sum_children, [tier], census, grid)


@ti.func
def level_below(state: Static, frame, skipped, census: Static):
    """The level of the sample that follows the `skipped` highest ones, and the number of samples at higher levels.

    The search has no branches, so that all the loads of a tier are in flight together.
    """
    node, passed = 0, ti.u32(0)
    for tier in ti.static(range(census.top, -1, -1)):
        first, above = FAN * node, passed
        node = first
        for child in ti.static(range(min(FAN, census.nodes(tier)) - 1, 0, -1)):
            above += count_of(state, frame, tier, first + child, census)
            node, passed = node + ti.select(above > skipped, 1, 0), ti.select(above > skipped, passed, above)
    return node, passed
