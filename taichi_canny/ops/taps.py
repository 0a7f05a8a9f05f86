"""The taps of the blur and of morphology along one axis, each as {offset: weight}."""

import itertools
import math

Taps = dict[int, int]

MAX_WINDOW = 4095
MAX_SIGMA = 511  # for Canny's own smoothing, whose window is then about that
_TAPS_A_SIDE = 8  # the most in one round of maxima
# What OpenCV uses for small sizes when no sigma is given, from the centre outwards.
_FIXED = {1: (256,), 3: (128, 64), 5: (96, 64, 16), 7: (72, 56, 28, 8), 9: (60, 51, 30, 13, 4)}


def in_a_row(taps: Taps, spare: int = 0) -> list[int]:
    """Every weight from one end of a symmetric window to the other, and `spare` zeros."""
    reach = max(taps)
    return [taps.get(offset, 0) for offset in range(-reach, reach + 1 + spare)]


def gaussian_side(side: int, sigma: float, depth: int = 1) -> int:
    """A blur's side, checked. For 0, it is the one that OpenCV derives for samples of `depth` bytes."""
    if side == 0:
        if sigma == 0:
            raise ValueError("size and sigma are both 0, but one is needed to derive the other.")
        side = round((6 if depth == 1 else 8) * sigma + 1) | 1
        if side > MAX_WINDOW:
            raise ValueError(f"sigma is {sigma:g}, which needs a window over the limit of {MAX_WINDOW:,}.")
    if side % 2 == 0:
        raise ValueError(f"size has a side of {side}, but a blur's must be odd, such as {side - 1} or {side + 1}.")
    return side


def gaussian(size: int, sigma: float, depth: int = 1) -> Taps:
    """OpenCV's weights for samples of `depth` bytes, without the zeros.

    They are whole and sum to 256 to that power, so for 8-bit samples at most 256 remain at any size.
    """
    radius, total = size // 2, 256**depth
    if sigma == 0 and size in _FIXED:
        return {offset: _FIXED[size][abs(offset)] * total // 256 for offset in range(-radius, radius + 1)}
    sigma = max(sigma or 0.15 * size + 0.35, 0.01)  # by then all the weight is in the centre
    bell = {distance: math.exp(distance**2 * (-0.5 / (sigma * sigma))) for distance in range(radius, 0, -1)}
    share = 1 / (2 * sum(bell.values()) + 1)
    taps, error = {}, 0.0
    for distance, height in bell.items():  # each rounding error is carried inwards
        wanted = height * share * total + error
        taps[-distance] = taps[distance] = round(wanted)
        error = wanted - taps[distance]
    taps[0] = total - sum(taps.values())
    return {offset: weight for offset, weight in sorted(taps.items()) if weight}


def box_rounds(size: int, length: int, iterations: int = 1) -> list[Taps]:
    """Taps whose maxima, taken one round after another, are those of a repeated window on an axis of that length.

    Each round lays copies of the last one's window side by side, so the cost grows as the logarithm of the size.
    The rounds are as few as can be, and of like widths, which takes the fewest taps.
    """
    before, after = (min(side // 2 * iterations, length - 1) for side in (size, size - 1))
    count = next(count for count in itertools.count(1) if (2 * _TAPS_A_SIDE + 1) ** count > 2 * before)
    a_side = next(taps for taps in itertools.count(1) if (2 * taps + 1) ** count > 2 * before)
    rounds, covered = [], 1
    while before or after:
        back, forth = min(before, a_side * covered), min(after, a_side * covered)
        rounds.append(dict.fromkeys([*range(-back, 0, covered), 0, *range(forth, 0, -covered)], 1))
        before, after, covered = before - back, after - forth, covered + back + forth
    return rounds or [{0: 1}]


def centre_and_pairs(taps: Taps) -> list[tuple[int, int]]:
    """(offset, weight) of the centre, and then of opposite taps in turn. One of a maximum may be its own opposite."""
    others = [tap for tap in taps.items() if tap[0]]
    pairs = list(zip(others, reversed(others), strict=True))[: (len(others) + 1) // 2]
    return [(0, taps.get(0, 0)), *(tap for pair in pairs for tap in pair)]
