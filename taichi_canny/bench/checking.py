"""OpenCV's answer to a case, and how far a contender's result is from it."""

from dataclasses import replace

import numpy as np

from taichi_canny.bench.contenders.base import read_each
from taichi_canny.bench.workload import CHECKED_INPUT, Workload

_EDGE_STAGES = ("canny", "canny_stages", "masked", "hints", "hysteresis")


def expected_outputs(workload: Workload) -> list[np.ndarray]:
    """For the checked input, from its uint8 frames. Raises ImportError without OpenCV."""
    import cv2

    # The reference is OpenCV's own arithmetic, from which Intel's IPP departs in a few corners.
    used_ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        answers = [read_each(np.asarray)(_answer(workload, frame)) for frame in workload.frames(CHECKED_INPUT)]
    finally:
        cv2.ipp.setUseIPP(used_ipp)
    outputs = [np.stack(frames) for frames in zip(*answers, strict=True)]
    return [outputs[0][:, None].repeat(3, axis=1)] if workload.case.stage == "hints" else outputs


def _answer(workload: Workload, frame: np.ndarray) -> object:
    from taichi_canny.bench.contenders.opencv_stages import operation

    case = replace(workload.case, dtype="uint8")
    if case.stage == "suppress":
        return operation(case)(*operation(replace(case, stage="gradients"))(frame))
    if case.stage == "masked":
        return operation(case)(frame, workload.mask)
    return operation(replace(case, stage="canny") if case.stage in _EDGE_STAGES else case)(frame)


def count_differing(stage: str, outputs: list[np.ndarray], expected: list[np.ndarray]) -> int:
    """How many values are not OpenCV's. An output of the wrong size differs everywhere."""
    pairs = zip(outputs, expected, strict=True)
    return sum(_differing(stage, comparable(stage, got), comparable(stage, want)) for got, want in pairs)


def comparable(stage: str, output: np.ndarray) -> np.ndarray:
    """The flat values of an output, in the form in which two right answers are equal."""
    if stage == "auto_thresholds":  # Canny floors its thresholds
        output = np.floor(output)
    elif stage in _EDGE_STAGES and output.dtype.kind in "bf":  # an edge is True or 1.0
        output = output * np.uint8(255)
    return output.ravel()


def _differing(stage: str, got: np.ndarray, want: np.ndarray) -> int:
    if got.size != want.size:
        return max(got.size, want.size)
    # A sub-pixel point must lie in its own pixel.
    equal = np.abs(got - want) <= 0.5 if stage == "edge_points" else got == want
    return got.size - int(np.count_nonzero(equal))
