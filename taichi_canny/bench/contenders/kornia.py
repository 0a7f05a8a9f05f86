"""kornia's Canny, with its blur off, without autograd, and given the float `BCHW` tensors that it wants."""

from typing import Any

import numpy as np

from taichi_canny.bench.cases import Case
from taichi_canny.bench.contenders.base import Contender, Runner, read_each
from taichi_canny.bench.contenders.tensors import from_tensor, takes_tensors, tensor_wait, to_tensor
from taichi_canny.bench.workload import Workload


def _enters(case: Case, backend: str) -> bool:
    supported = case.aperture == 3 and case.channels in (1, 3) and case.dtype != "uint16"
    return case.stage in ("canny", "hints") and supported and takes_tensors(case, backend)


def _load() -> str:
    import kornia

    return str(kornia.__version__)


def _prepare(workload: Workload, backend: str) -> Runner:
    import torch
    from kornia.filters import canny

    case = workload.case
    width, height = case.size
    # Its thresholds are in the input's own units, and the low one must be positive.
    low, high = (max(threshold, 0.5) / (1 if case.dtype == "uint8" else 255) for threshold in case.thresholds)

    def place(frames: np.ndarray) -> tuple[Any]:
        tensor = to_tensor(frames, backend)
        if case.stage == "canny":
            tensor = tensor.reshape(-1, height, width, case.channels).permute(0, 3, 1, 2).float().contiguous()
        return (tensor,)

    def call(frames: Any) -> Any:
        with torch.inference_mode():
            edges = canny(frames, low, high, kernel_size=1)[1]
        return edges.expand_as(frames) if case.stage == "hints" else edges

    return Runner(workload.placed(place), call, tensor_wait(backend), read_each(from_tensor))


KORNIA = Contender("kornia", _enters, _load, _prepare)
