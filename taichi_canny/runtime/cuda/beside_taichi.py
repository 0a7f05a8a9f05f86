"""Taichi's own runtime on CUDA in this process: for the program's Taichi arrays, and as the general way to launch."""

import atexit
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from ctypes import byref, c_uint64, c_void_p
from typing import Any

from taichi_canny.runtime.compiler import startup, taichi_runtime
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.cuda.driver import HAS_MEMORY_POOLS, Gpu, driver
from taichi_canny.runtime.device import DEFAULT_STREAM, Device, Launcher, Stream

RELEASE_THRESHOLD = 4  # a memory pool attribute


def taichi_on_cuda(gpu: Gpu) -> TaichiRuntime:
    if gpu.ordinal:
        raise RuntimeError(
            f"Taichi itself runs only on CUDA device 0, not on {gpu.ordinal}. To use it there, set "
            f"CUDA_VISIBLE_DEVICES={gpu.ordinal} before anything uses CUDA."
        )
    if not (runtime := taichi_runtime.running()):
        with _undisturbed_by_init(gpu):
            runtime = startup.running_or_started("cuda")
    _give_teardown_a_context(runtime)
    return runtime


def on_default_stream(device: Device, launch: Callable[[], None], stream: Stream) -> None:
    """Taichi launches nowhere else, so another stream's work is ordered before and after."""
    if stream.is_capturing:
        raise RuntimeError("A CUDA graph cannot hold Taichi's own launches. Make this call outside the capture.")
    if stream is device.default_stream:
        return launch()
    device.order(stream.handle, DEFAULT_STREAM)
    try:
        launch()
    finally:
        device.order(DEFAULT_STREAM, stream.handle)


class OnDefaultStream:
    def __init__(self, device: Device, launcher: Launcher) -> None:
        self._device, self._launcher = device, launcher

    def load(self) -> None:
        self._launcher.load()

    def run(self, slots: list[Any], numbers: int, stream: Stream) -> None:
        on_default_stream(self._device, functools.partial(self._launcher.run, slots, numbers, stream), stream)


@contextlib.contextmanager
def _undisturbed_by_init(gpu: Gpu) -> Iterator[None]:
    """Put back what `ti.init` changes: the thread's context, and a higher release threshold of the memory pool."""
    cuda = driver()
    context, threshold, pool = cuda.get(c_void_p, cuda.cuCtxGetCurrent), c_uint64(), None
    if gpu.attribute(HAS_MEMORY_POOLS):
        pool = cuda.get(c_void_p, cuda.cuDeviceGetDefaultMemPool, gpu.handle)
        cuda.cuMemPoolGetAttribute(pool, RELEASE_THRESHOLD, byref(threshold))
    try:
        yield
    finally:
        if threshold.value > 2**27:
            cuda.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, byref(threshold))
        if context:
            cuda.cuCtxSetCurrent(context)


@functools.lru_cache(maxsize=1)  # once for each runtime
def _give_teardown_a_context(runtime: TaichiRuntime) -> None:
    """Taichi ends a runtime on whichever thread exits or calls `ti.init`, and aborts if that one has no context."""
    cuda, pid = driver(), os.getpid()

    def provide() -> None:
        if os.getpid() == pid and not cuda.get(c_void_p, cuda.cuCtxGetCurrent):
            cuda.cuCtxSetCurrent(Gpu(0).context)

    runtime.before_reset(provide)
    atexit.register(provide)
