"""taichi_canny itself, called as a user calls it: no `out`, so that every call makes its result."""

from collections.abc import Callable
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any

import numpy as np

import taichi_canny as tc
from taichi_canny.bench.cases import BLUR_SIGMA, PACK_MEAN, PACK_SCALE, PACK_STD, Case
from taichi_canny.bench.contenders.base import Contender, Runner, read_each
from taichi_canny.bench.contenders.tensors import from_tensor, to_tensor
from taichi_canny.bench.report import OUR_NAME
from taichi_canny.bench.workload import Workload

_VIEW_MARGIN = 3  # odd, so that a region starts in the middle of a word


def _canny(case: Case) -> Callable[..., Any]:
    low, high = case.own_thresholds
    if case.stage == "masked":
        return lambda image, mask: tc.canny(image, low, high, mask=mask)
    if case.stage == "hints":
        return lambda frames: tc.canny(frames, low, high, layout="BCHW", value_range=(0, 1), channels=3)
    aperture, l2 = case.aperture, case.l2
    layout = _layout(case)
    value_range = (0, 1) if case.dtype.startswith("float") else None
    return lambda image: tc.canny(image, low, high, aperture=aperture, l2=l2, layout=layout, value_range=value_range)


def _layout(case: Case) -> str | None:
    if not case.batch:
        return None
    return "BHW" if case.channels == 1 else "BHWC"


def _operation(case: Case) -> Callable[..., Any]:
    if case.stage in ("canny", "masked", "hints"):
        return _canny(case)
    low, high = case.thresholds
    norm: dict[str, Any] = {"aperture": case.aperture, "l2": case.l2}
    output_size = case.output_size

    def chain(frame: np.ndarray) -> Any:
        smooth = tc.gaussian_blur(tc.to_gray(tc.upload(frame), "rgb"), case.window, BLUR_SIGMA)
        return tc.pack_chw(tc.canny(smooth, low, high), scale=PACK_SCALE)

    operations: dict[str, Callable[..., Any]] = {
        "gradients": lambda image: tc.gradients(image, **norm),
        "suppress": lambda dx, dy: tc.suppress(dx, dy, low, high, **norm),
        "hysteresis": lambda labels: tc.hysteresis(labels),
        "canny_stages": lambda image: tc.canny_stages(image, low, high, **norm).edges,
        "to_gray": lambda image: tc.to_gray(image, "rgb"),
        "gaussian_blur": lambda image: tc.gaussian_blur(image, case.window, BLUR_SIGMA),
        "dilate": lambda image: tc.dilate(image, case.window),
        "erode": lambda image: tc.erode(image, case.window),
        "resize": lambda image: tc.resize(image, output_size, case.method),
        "pack_chw": lambda image: tc.pack_chw(image, scale=PACK_SCALE, mean=PACK_MEAN, std=PACK_STD),
        "auto_thresholds": lambda image: tc.auto_thresholds(image, case.method),
        "edge_points": lambda image: tc.edge_points(image, low, high).xy,
        "chain": chain,
        "camera": lambda frame: chain(frame).numpy(),
    }
    return operations[case.stage]


def _place(array: np.ndarray, case: Case, backend: str) -> Any:
    if case.view:
        array = np.pad(array, [(_VIEW_MARGIN, _VIEW_MARGIN)] * 2 + [(0, 0)] * (array.ndim - 2))
    placed: Any
    if case.interface == "image":
        placed = tc.upload(array, layout=_layout(case))
    else:
        placed = to_tensor(array, backend) if case.interface == "torch" else array.copy()
    return placed[_VIEW_MARGIN:-_VIEW_MARGIN, _VIEW_MARGIN:-_VIEW_MARGIN] if case.view else placed


def _download(result: Any) -> np.ndarray:
    if isinstance(result, tc.Image):
        return result.numpy()
    return from_tensor(result) if hasattr(result, "cpu") else np.asarray(result)


def _enters(case: Case, backend: str) -> bool:
    return case.interface != "torch" or find_spec("torch") is not None


def _prepare(workload: Workload, backend: str) -> Runner:
    case = workload.case
    inputs = workload.placed(lambda *operands: tuple(_place(operand, case, backend) for operand in operands))
    return Runner(inputs, _operation(case), tc.synchronize, read_each(_download))


def _version() -> str:
    return next((found.version for found in distributions(name="taichi-canny")), "from source")


OURS = Contender(OUR_NAME, _enters, _version, _prepare)
