"""Taichi's own runtime on CUDA in this process: for the program's Taichi arrays, and as the general way to launch."""

import atexit
import contextlib
import functools
import os
from collections.abc import Iterator
from ctypes import byref, c_uint64, c_void_p

from taichi_canny.runtime.compiler import startup, taichi_runtime
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.cuda.driver import HAS_MEMORY_POOLS, Gpu, driver

RELEASE_THRESHOLD = 4  # a memory pool attribute


def taichi_on_cuda(gpu: Gpu) -> TaichiRuntime:
    if not (runtime := taichi_runtime.running()):
        with _undisturbed_by_init(gpu):
            runtime = startup.running_or_started("cuda")
    _give_teardown_a_context(runtime, gpu)
    return runtime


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
def _give_teardown_a_context(runtime: TaichiRuntime, gpu: Gpu) -> None:
    """Taichi ends a runtime on whichever thread exits or calls `ti.init`, and aborts if that one has no context."""
    cuda, pid = driver(), os.getpid()

    def provide() -> None:
        if os.getpid() == pid and not cuda.get(c_void_p, cuda.cuCtxGetCurrent):
            cuda.cuCtxSetCurrent(gpu.context)

    runtime.before_reset(provide)
    atexit.register(provide)
