"""Drawn inputs: a step, and label images that are hard for a union-find (0 none, 1 weak, 2 strong)."""

import numpy as np


def step(left, right, dtype=np.uint8):
    """A 16 x 16 image of two flat halves."""
    return np.tile(np.repeat(np.array([left, right], dtype), 8), (16, 1))


COLUMN_7 = np.tile((np.arange(16) == 7) * np.uint8(255), (16, 1))  # the edge of a step
NOTHING = np.zeros((16, 16), np.uint8)


def snake(side, cut=False):
    """One weak path over every other row, with a strong pixel at its end. A cut in the middle row breaks it."""
    labels = np.zeros((side, side), np.uint8)
    labels[::2] = 1
    labels[1::4, -1] = labels[3::4, 0] = 1
    labels[-1, -1 if side % 4 == 1 else 0] = 2
    if cut:
        labels[side // 4 * 2, side // 2] = 0
    return labels


def spiral(side):
    labels = np.zeros((side, side), np.uint8)
    for ring in range(0, side // 2, 2):
        last = side - 1 - ring
        labels[ring, max(ring - 2, 0) : last + 1] = labels[ring : last + 1, last] = 1
        labels[last, ring : last + 1] = labels[ring + 2 : last + 1, ring] = 1
    return labels


def _with_strong(weak, *places):
    labels = weak.astype(np.uint8)
    for place in places:
        assert labels[place] == 1
        labels[place] = 2
    return labels


def _graphs():
    y, x = np.indices((45, 67))
    comb = (x % 2 == 0) | (y == 44)
    rings = np.maximum(abs(y - 22), abs(x - 33)) % 2 == 0
    return {
        "spiral": _with_strong(spiral(41), (0, 0)),
        "spiral, all weak": spiral(41),
        "snake": snake(37),
        "broken snake": snake(37, cut=True),
        "upright snake": snake(37).T.copy(),
        "comb": _with_strong(comb, (0, 66)),
        "comb on its side": _with_strong(comb, (0, 0)).T.copy(),
        "loose teeth": _with_strong(x % 2 == 0, (44, 8), (0, 30)),
        "falling diagonals": _with_strong((x - y) % 3 == 0, (0, 0), (44, 62)),
        "rising diagonals": _with_strong((x + y) % 3 == 0, (0, 33), (44, 1)),
        "diagonal through tile corners": _with_strong(x - y == 4, (44, 48)),
        "antidiagonal through tile corners": _with_strong(x + y == 47, (0, 47)),
        "checkerboard": _with_strong((x + y) % 2 == 0, (44, 66)),
        "checkerboard, all weak": ((x + y) % 2 == 0).astype(np.uint8),
        "eight specks a tile": _with_strong((x % 2 == 0) & (y % 2 == 0), (2, 6)),
        "rings": _with_strong(rings, (22, 37), (2, 33)),
        "ends of rows": _with_strong((x[:, :64] == 0) | (x[:, :64] == 63), (9, 63)),
        "all weak": np.ones((45, 67), np.uint8),
        "all weak but one": _with_strong(np.ones((45, 67)), (44, 0)),
        "all strong": np.full((45, 67), 2, np.uint8),
        "empty": np.zeros((45, 67), np.uint8),
        "one row": _with_strong(x[:1] != 40, (0, 66)),
        "one column": _with_strong(y[:, :1] != 20, (0, 0)),
    }


GRAPHS = _graphs()
