"""The CUDA backend: raw device memory, the caller's context, and order against the caller's streams."""

import atexit
import contextlib
import functools
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_int, c_uint64, c_void_p
from typing import Any

import numpy as np

from taichi_canny.runtime import receipt
from taichi_canny.runtime.cuda.driver import LEGACY_STREAM, driver
from taichi_canny.runtime.cuda.transfers import PINNED_RESULT_BYTES, Mailbox, Uploader, pinned_pool
from taichi_canny.runtime.device import Device, Grid
from taichi_canny.runtime.pool import Buffer, Lease, Pool, size_class

MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR, HAS_MEMORY_POOLS = 16, 39, 115  # device attributes
RELEASE_THRESHOLD = 4  # a memory pool attribute
DEVICE_ORDINAL = 9  # a pointer attribute
SMALLEST_PINNED_RESULT = 2**15


@contextlib.contextmanager
def undisturbed_by_init() -> Iterator[None]:
    """Put back what `ti.init` changes: the thread's context, and a higher release threshold of the memory pool."""
    cuda = driver()
    context, threshold, pool = cuda.get(c_void_p, cuda.cuCtxGetCurrent), c_uint64(), None
    if cuda.attribute(HAS_MEMORY_POOLS):
        pool = cuda.get(c_void_p, cuda.cuDeviceGetDefaultMemPool, cuda.device)
        cuda.cuMemPoolGetAttribute(pool, RELEASE_THRESHOLD, byref(threshold))
    try:
        yield
    finally:
        if threshold.value > 2**27:
            cuda.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, byref(threshold))
        if context:
            cuda.cuCtxSetCurrent(context)


def _allocate(nbytes: int) -> Buffer:
    try:
        return Buffer(driver().get(c_void_p, driver().cuMemAlloc, nbytes), nbytes)
    except MemoryError as error:
        raise MemoryError(f"{driver().device_name()} has no room for another {nbytes:,} bytes") from error


def _settle() -> None:
    driver().cuCtxSynchronize()
    receipt.count(waits=1)


def _free(buffers: list[Buffer]) -> None:
    _settle()
    for buffer in buffers:
        driver().cuMemFree(buffer.handle)


@functools.cache
def _memory() -> tuple[Pool, Pool, Uploader, Mailbox]:
    """Memory belongs to the process, not to a Taichi runtime, so results outlive a later `ti.init`."""
    return Pool(_allocate, _free, _settle), pinned_pool(), Uploader(), Mailbox()


def _give_teardown_a_context(runtime: Any) -> None:
    """Taichi ends a runtime on whichever thread exits or calls `ti.init`, and aborts if that one has no context."""
    cuda, pid, clear = driver(), os.getpid(), runtime.clear

    def provide() -> None:
        if os.getpid() == pid and not cuda.get(c_void_p, cuda.cuCtxGetCurrent):
            cuda.cuCtxSetCurrent(cuda.context)

    def clear_in_context() -> None:
        provide()
        clear()

    runtime.clear = clear_in_context
    atexit.register(provide)


class CudaDevice(Device):
    timing = "device"

    def __init__(self, owner: Any) -> None:
        cuda = self.cuda = driver()
        threads = cuda.attribute(THREADS_PER_MULTIPROCESSOR)  # Taichi compiles for two blocks on each
        grid = Grid(cuda.attribute(MULTIPROCESSORS) * threads, 128, wide_stores=True, lean_block=threads // 2)
        super().__init__(owner, "cuda", cuda.device_name(), grid)
        _give_teardown_a_context(owner)
        self._current = c_void_p()
        self._current_reference = byref(self._current)
        self._borrowed: deque[tuple[int, Any]] = deque()
        self._spare_events: list[int] = []
        with self.entered():
            self.pool, self._pinned, self.uploader, self.mailbox = _memory()
            self._handover, self._start, self._stop = cuda.new_event(), cuda.new_event(True), cuda.new_event(True)

    def enter(self) -> int | None:
        self.cuda.cuCtxGetCurrent(self._current_reference)
        previous = self._current.value
        if previous == self.cuda.context:
            return None
        self.cuda.cuCtxSetCurrent(self.cuda.context)
        # A thread without a context keeps ours, as it would after any CUDA runtime call: Taichi's own
        # allocations count on that.
        return previous

    def leave(self, entered: int) -> None:
        self.cuda.cuCtxSetCurrent(entered)

    def wait(self) -> None:
        self.cuda.cuStreamSynchronize(LEGACY_STREAM)
        receipt.count(waits=1)
        self._release_borrowed()

    def timed(self, launch: Callable[[], None]) -> float:
        self.cuda.cuEventRecord(self._start, LEGACY_STREAM)
        launch()
        self.cuda.cuEventRecord(self._stop, LEGACY_STREAM)
        self.cuda.cuEventSynchronize(self._stop)
        return self.cuda.get(c_float, self.cuda.cuEventElapsedTime, self._start, self._stop) / 1e3

    def stage(self, source: int, nbytes: int) -> Lease:
        """Copy host bytes to a buffer that kernels can read."""
        lease = Lease(self.pool, self.buffer_size(nbytes))
        self.uploader.upload(lease.buffer.handle, source, nbytes)
        return lease

    def download(self, target: int, source: int, start: int, nbytes: int) -> None:
        self.cuda.cuMemcpyDtoH(target, source + start, nbytes)
        receipt.count(waits=1)

    def new_host_array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Page-locked memory, which the GPU fills several times faster, until the caller holds too much of it."""
        pool, nbytes = self._pinned, math.prod(shape) * dtype.itemsize
        pool.collect()
        room = PINNED_RESULT_BYTES - (pool.total_bytes - pool.idle_bytes) - size_class(nbytes)
        if nbytes < SMALLEST_PINNED_RESULT or room < 0:
            return np.empty(shape, dtype)
        try:
            lease = Lease(pool, size_class(nbytes))
        except MemoryError:  # the system's limit on locked memory
            return np.empty(shape, dtype)
        pool.trim(room)
        lease.buffer.exported = True  # the caller may start a copy from it, on any stream, and then drop it
        lease.__array_interface__ = {"shape": (nbytes,), "typestr": "|u1", "data": (lease.buffer.handle, False)}
        return np.asarray(lease).view(dtype).reshape(shape)

    def empty_cache(self) -> None:
        super().empty_cache()
        self._pinned.empty()
        self._release_borrowed()

    def ordinal_of(self, address: int) -> int:
        return self.cuda.get(c_int, self.cuda.cuPointerGetAttribute, DEVICE_ORDINAL, address)

    def refuse_capture(self, stream: int) -> None:
        status = c_int()
        self.cuda.cuStreamIsCapturing(stream, byref(status))
        if status.value:
            raise RuntimeError(
                "The current CUDA stream is being captured into a graph, and Taichi can launch only on the default "
                "stream. Call taichi_canny outside the captured region."
            )

    def order(self, earlier: int | None, later: int | None) -> None:
        """Make later work on one stream wait for the work now on another, without blocking the host."""
        self.cuda.cuEventRecord(self._handover, earlier)
        self.cuda.cuStreamWaitEvent(later, self._handover, 0)

    def keep_until_done(self, owner: Any) -> None:
        """Hold an array whose allocator knows nothing of our stream, until the work launched so far has ended."""
        self._release_borrowed()
        event = self._spare_events.pop() if self._spare_events else self.cuda.new_event()
        self.cuda.cuEventRecord(event, LEGACY_STREAM)
        self._borrowed.append((event, owner))

    def _release_borrowed(self) -> None:
        while self._borrowed and self.cuda.cuEventQuery(self._borrowed[0][0]) == 0:
            self._spare_events.append(self._borrowed.popleft()[0])
