"""NVIDIA's NPP 13 through ctypes, on torch's memory, with aligned rows and with outputs and scratch made in advance."""

import ctypes
from ctypes import c_int, c_short, c_size_t, c_uint, c_void_p
from typing import Any

import numpy as np

from taichi_canny.bench.cases import Call, Case
from taichi_canny.bench.contenders.base import Contender, Runner, frame_by_frame, is_resident_on_cuda
from taichi_canny.bench.contenders.nvidia import load_library
from taichi_canny.bench.contenders.tensors import device_for, from_tensor, tensor_wait, to_tensor
from taichi_canny.bench.workload import Workload
from taichi_canny.runtime.cuda.driver import Gpu

# From nppdefs.h.
_SOBEL, _REPLICATE, _NORM_L1, _NORM_L2 = 0, 2, 1, 2
_MASK_SIZES = {3: 200, 5: 201, 7: 400, 9: 500, 11: 600, 13: 700, 15: 800}
_INTERPOLATIONS = {"nearest": 1, "linear": 2, "area": 8, "lanczos": 16}
_ROW_ALIGNMENT = 128


class _Pair(ctypes.Structure):
    """NppiSize and NppiPoint."""

    _fields_ = (("x", c_int), ("y", c_int))


class _Rect(ctypes.Structure):
    _fields_ = (("x", c_int), ("y", c_int), ("width", c_int), ("height", c_int))


class _StreamContext(ctypes.Structure):
    _fields_ = (
        ("stream", c_void_p),
        ("device", c_int),
        ("multiprocessors", c_int),
        ("threads_per_multiprocessor", c_int),
        ("threads_per_block", c_int),
        ("shared_memory_per_block", c_size_t),
        ("capability_major", c_int),
        ("capability_minor", c_int),
        ("stream_flags", c_uint),
        ("workspace", c_uint),
    )


# The CUdevice_attribute (cuda.h) behind each field.
_DEVICE_ATTRIBUTES = {
    "multiprocessors": 16,
    "threads_per_multiprocessor": 39,
    "threads_per_block": 1,
    "shared_memory_per_block": 8,
    "capability_major": 75,
    "capability_minor": 76,
}


def _default_stream() -> _StreamContext:
    return _StreamContext(**{field: Gpu(0).attribute(number) for field, number in _DEVICE_ATTRIBUTES.items()})


def _row_step(row_bytes: int) -> int:
    return -(-row_bytes // _ROW_ALIGNMENT) * _ROW_ALIGNMENT


class _DeviceRows:
    """An image on the device, with each row aligned as NPP prefers. ctypes passes it as its address."""

    def __init__(self, pixels: np.ndarray) -> None:
        rows = pixels.reshape(len(pixels), -1).view(np.uint8)
        self._dtype, self._row_bytes = pixels.dtype, rows.shape[1]
        self.step = _row_step(self._row_bytes)
        padding = self.step - self._row_bytes
        self._memory = to_tensor(np.pad(rows, ((0, 0), (0, padding))) if padding else rows, "cuda")
        self._as_parameter_ = c_void_p(self._memory.data_ptr())

    def download(self) -> np.ndarray:
        return np.ascontiguousarray(from_tensor(self._memory)[:, : self._row_bytes]).view(self._dtype)


class _Calls:
    """Makes a case's NPP call, with every argument but the source pointer built beforehand."""

    def __init__(self, case: Case) -> None:
        self._case, self._size = case, _Pair(*case.size)
        self._source_step = _row_step(case.size[0] * case.channels)
        self._whole_source = (self._size, _Pair(0, 0))
        self._norm = _NORM_L2 if case.l2 else _NORM_L1
        self._scratch: _DeviceRows | None = None  # one buffer serves a whole batch, and stays in cache

    def canny(self) -> Call:
        case, edges = self._case, self._output()
        if self._scratch is None:
            scratch_bytes = c_int()
            _check(load_library("nppif").nppiFilterCannyBorderGetBufferSize(self._size, ctypes.byref(scratch_bytes)))
            self._scratch = _DeviceRows(np.zeros((1, scratch_bytes.value), np.uint8))
        name = "nppiFilterCannyBorder_8u_" + ("C1R" if case.channels == 1 else "C3C1R")
        method = (_SOBEL, _MASK_SIZES[case.aperture], *map(c_short, case.thresholds), self._norm, _REPLICATE)
        return self._bind("nppif", name, edges, *self._filtering(edges), *method, self._scratch)

    canny_stages = canny

    def gradients(self) -> Call:
        dx, dy = self._output(dtype=np.int16), self._output(dtype=np.int16)
        no_magnitude_or_angle = (None, 0, None, 0)
        outputs = (dx, dx.step, dy, dy.step, *no_magnitude_or_angle)
        method = (_MASK_SIZES[self._case.aperture], self._norm, _REPLICATE)
        name = "nppiGradientVectorSobelBorder_8u16s_C1R"
        return self._bind("nppif", name, (dx, dy), *self._whole_source, *outputs, self._size, *method)

    def to_gray(self) -> Call:
        gray = self._output()
        return self._bind("nppicc", "nppiRGBToGray_8u_C3C1R", gray, gray, gray.step, self._size)

    def gaussian_blur(self) -> Call:
        case, smooth = self._case, self._output(self._case.channels)
        name = f"nppiFilterGaussBorder_8u_C{case.channels}R"
        return self._bind("nppif", name, smooth, *self._filtering(smooth), _MASK_SIZES[case.window], _REPLICATE)

    def dilate(self) -> Call:
        case, result = self._case, self._output(self._case.channels)
        name, kind = f"nppi{case.stage.title()}", f"Border_8u_C{case.channels}R"
        if case.window == 3:
            return self._bind("nppim", f"{name}3x3{kind}", result, *self._filtering(result), _REPLICATE)
        side, centre = case.window, case.window // 2
        window = (_DeviceRows(np.ones((1, side * side), np.uint8)), _Pair(side, side), _Pair(centre, centre))
        return self._bind("nppim", name + kind, result, *self._filtering(result), *window, _REPLICATE)

    erode = dilate

    def resize(self) -> Call:
        case, result = self._case, self._output(self._case.channels)
        source = (self._size, _Rect(0, 0, *case.size))
        target = (result, result.step, _Pair(*case.output_size), _Rect(0, 0, *case.output_size))
        name = f"nppiResize_8u_C{case.channels}R"
        return self._bind("nppig", name, result, *source, *target, _INTERPOLATIONS[case.method])

    def _output(self, channels: int = 1, dtype: type = np.uint8) -> _DeviceRows:
        return _DeviceRows(np.zeros((*self._case.output_size[::-1], channels), dtype))

    def _filtering(self, output: _DeviceRows) -> tuple[Any, ...]:
        """The arguments that follow the source's step in each `...Border` filter."""
        return (*self._whole_source, output, output.step, self._size)

    def _bind(self, library: str, name: str, result: Any, *arguments: Any) -> Call:
        function = getattr(load_library(library), f"{name}_Ctx")
        arguments = (self._source_step, *arguments, _default_stream())

        def call(source: _DeviceRows) -> Any:
            _check(function(source, *arguments))
            return result

        return call


def _check(status: int) -> None:
    if status < 0:  # a positive status is a warning
        raise RuntimeError(f"NPP returned status {status}")


def _enters(case: Case, backend: str) -> bool:
    supported = case.dtype == "uint8" and case.channels in (1, 3) and case.aperture != 7
    return supported and hasattr(_Calls, case.stage) and is_resident_on_cuda(case, backend)


def _load() -> str:
    device_for("cuda")
    version = load_library("nppc").nppGetLibVersion
    version.restype = ctypes.POINTER(c_int * 3)
    return ".".join(map(str, version().contents))


def _prepare(workload: Workload, backend: str) -> Runner:
    new_call = getattr(_Calls(workload.case), workload.case.stage)
    return frame_by_frame(workload, _DeviceRows, new_call, tensor_wait(backend), _DeviceRows.download)


NPP = Contender("NPP", _enters, _load, _prepare)
