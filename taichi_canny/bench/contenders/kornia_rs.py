"""kornia-rs: its CUDA kernels for resident cases, and its CPU code for cases on the host."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from taichi_canny.bench.cases import BLUR_SIGMA, Call, Case
from taichi_canny.bench.contenders.base import Contender, Runner, frame_by_frame, is_resident_on_cuda, no_wait
from taichi_canny.bench.contenders.nvidia import pip_libraries
from taichi_canny.bench.workload import Workload

_INTERPOLATIONS = {"nearest": "nearest", "linear": "bilinear", "lanczos": "lanczos"}


def _operation(case: Case) -> Call:
    from kornia_rs import imgproc

    low, high = case.thresholds
    window, output_shape = (case.window, case.window), case.output_size[::-1]
    operations: dict[str, Call] = {
        "canny": lambda image: imgproc.canny(image, low, high, case.l2),
        "to_gray": imgproc.gray_from_rgb,
        "gaussian_blur": lambda image: imgproc.gaussian_blur(image, window, (BLUR_SIGMA, BLUR_SIGMA)),
        "dilate": lambda image: imgproc.dilate(image, "box", window),
        "erode": lambda image: imgproc.erode(image, "box", window),
        # Without antialiasing, like OpenCV.
        "resize": lambda image, out=None: imgproc.resize(image, output_shape, _INTERPOLATIONS[case.method], False, out),
    }
    return operations[case.stage]


def _enters(case: Case, backend: str) -> bool:
    offered = {
        "canny": case.channels == 1 and case.aperture == 3,
        "resize": case.method in _INTERPOLATIONS and case.channels == 3,
        **dict.fromkeys(("to_gray", "gaussian_blur", "dilate", "erode"), True),
    }
    on_host = backend == "cpu" or case.interface == "numpy"
    return offered.get(case.stage, False) and case.dtype == "uint8" and (on_host or backend == "cuda")


def _load() -> str:
    import kornia_rs

    if not hasattr(getattr(kornia_rs, "imgproc", None), "canny"):
        raise ImportError(f"kornia-rs {kornia_rs.__version__} has no Canny")
    return str(kornia_rs.__version__)


def _with_channel_axis(frame: np.ndarray) -> np.ndarray:
    return frame.reshape(*frame.shape[:2], -1).copy()


def _prepare(workload: Workload, backend: str) -> Runner:
    import kornia_rs

    operation = _operation(workload.case)
    if not is_resident_on_cuda(workload.case, backend):
        return frame_by_frame(workload, _with_channel_axis, lambda: operation, no_wait, np.asarray)
    # It compiles its kernels at run time, and finds pip's NVRTC by itself only for CUDA 12.
    for library in pip_libraries("libnvrtc*.so.13*"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    stream = kornia_rs.cuda.Stream.default()

    def upload(frame: np.ndarray) -> Any:
        host = kornia_rs.image.Image.from_numpy(_with_channel_axis(frame))
        resident = host.to_cuda(stream)
        stream.synchronize()  # the host copy is about to be freed
        return resident

    if workload.case.stage == "resize":  # the only one of these stages that takes an output
        operation = partial(operation, out=operation(upload(workload.frames(0)[0])))
    return frame_by_frame(workload, upload, lambda: operation, stream.synchronize, lambda image: image.cpu().numpy())


KORNIA_RS = Contender("kornia-rs", _enters, _load, _prepare)
