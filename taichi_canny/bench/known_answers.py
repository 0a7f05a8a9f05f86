"""Exactness checks that need no OpenCV: digests of its answers, on a picture made from integers alone."""

import hashlib
from dataclasses import replace

import numpy as np

import taichi_canny as tc
from taichi_canny.bench import scenes
from taichi_canny.bench.cases import Case
from taichi_canny.bench.checking import comparable, count_differing
from taichi_canny.bench.contenders import OURS
from taichi_canny.bench.racing import QUICK, Racer
from taichi_canny.bench.workload import Workload


def _trial_picture(height: int, width: int, variant: int) -> np.ndarray:
    """Smoothed noise above a weak snake, whose path crosses hundreds of tiles."""
    # From a hash, because NumPy does not promise to keep its random streams.
    stream = hashlib.shake_128(bytes([variant])).digest((height // 2 + 4) * (width + 4))
    noise = np.frombuffer(stream, np.uint8).reshape(-1, width + 4)
    smooth = np.lib.stride_tricks.sliding_window_view(noise, (5, 5)).sum(axis=(2, 3)) // 25
    return np.vstack([smooth.astype(np.uint8), scenes.SNAKE.gray(height - height // 2, width, variant)])


# Neither side is a whole number of tiles or words.
_GRAY = Case(size=(203, 157), scene=scenes.Scene("trial", _trial_picture))
_RGB = replace(_GRAY, channels=3)

# tests/test_bench_known_answers.py derives each digest again from OpenCV.
DIGESTS = {
    "canny": (_GRAY, "9539e7258d398432"),
    "canny, NumPy batch": (replace(_GRAY, interface="numpy", batch=3), "f63005f0a1970c60"),
    "canny, RGB, aperture 5, L2": (replace(_RGB, aperture=5, l2=True), "6ea333c2ae1a1032"),
    "canny, aperture 7, a region": (replace(_GRAY, aperture=7, view=True), "ebc9834d4fd05712"),
    "canny, float32": (replace(_GRAY, interface="numpy", dtype="float32"), "9539e7258d398432"),
    "canny, uint16": (replace(_GRAY, dtype="uint16"), "9539e7258d398432"),
    "canny, mask": (replace(_GRAY, stage="masked"), "c14374c711b22510"),
    "gradients": (replace(_GRAY, stage="gradients"), "bdfdaeaeeeb8e9d9"),
    "suppress": (replace(_GRAY, stage="suppress"), "d2384c1418047d9e"),
    "hysteresis": (replace(_GRAY, stage="hysteresis"), "9539e7258d398432"),
    "canny_stages": (replace(_GRAY, stage="canny_stages"), "9539e7258d398432"),
    "to_gray": (replace(_RGB, stage="to_gray"), "04fb6a51ab23284f"),
    "gaussian_blur": (replace(_RGB, stage="gaussian_blur"), "ca7938396af2e800"),
    "dilate": (replace(_RGB, stage="dilate"), "a079688ffa70731c"),
    "erode": (replace(_RGB, stage="erode"), "bb78818501d9f624"),
    "resize, nearest": (replace(_RGB, stage="resize", method="nearest", zoom=0.7), "29cb6d530a32172e"),
    "resize, linear": (replace(_RGB, stage="resize", method="linear", zoom=1.3), "aa0e537047873e41"),
    "resize, area": (replace(_RGB, stage="resize", method="area", zoom=0.7), "6e0198a9ee76bcc8"),
    "resize, lanczos": (replace(_RGB, stage="resize", method="lanczos", zoom=1.3), "7ad45b793d95336e"),
    "pack_chw": (replace(_RGB, stage="pack_chw"), "62dc4a6c82d0af7a"),
    "auto_thresholds, median": (replace(_GRAY, stage="auto_thresholds", method="median"), "3288910c588cd446"),
    "auto_thresholds, otsu": (replace(_GRAY, stage="auto_thresholds", method="otsu"), "7abd6a25639b28ef"),
    "auto_thresholds, quantile": (replace(_GRAY, stage="auto_thresholds", method="quantile"), "84222c883411bf2d"),
}
CHECKS = (*DIGESTS, "edge_points")


def is_exact(check: str) -> bool:
    """Run one of `CHECKS` on this process's backend."""
    if check == "edge_points":
        return _points_are_right()
    case, expected = DIGESTS[check]
    return digest(case, _our_outputs(case)) == expected


def digest(case: Case, outputs: list[np.ndarray]) -> str:
    values = np.concatenate([comparable(case.stage, output) for output in outputs])
    return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()[:16]


def _our_outputs(case: Case) -> list[np.ndarray]:
    runner = OURS.prepare(Workload(case, most_inputs=2), tc.device().backend)
    assert runner.read
    return runner.read(Racer(runner, QUICK).warm_up())


def _points_are_right() -> bool:
    """OpenCV has no points. Each must lie in its pixel of `canny`, and one whose place is known must be there."""
    (edges,) = _our_outputs(_GRAY)
    points = _our_outputs(replace(_GRAY, stage="edge_points"))
    # Magnitudes of 200, 800 and 600 around column 8 put the parabola's top a quarter of a pixel to its right.
    ramp = np.tile(np.repeat(np.array([0, 50, 200], np.uint8), (8, 1, 7)), (16, 1))
    columns = tc.edge_points(ramp, 100, 200).xy[:, 0]
    on_the_ramp = len(columns) == 16 and np.allclose(columns, 8.25, rtol=0, atol=1e-4)
    return on_the_ramp and count_differing("edge_points", points, [np.argwhere(edges)[:, ::-1]]) == 0
