"""The CUDA backend: raw device memory, the caller's context, and order against the caller's streams."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_void_p
from typing import Any

import numpy as np

from taichi_canny.runtime import cache, host, receipt
from taichi_canny.runtime.compiler import taichi_runtime
from taichi_canny.runtime.compiler.launch import TaichiLauncher
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.cuda.beside_taichi import taichi_on_cuda
from taichi_canny.runtime.cuda.driver import MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR, Gpu, driver
from taichi_canny.runtime.cuda.launch import DriverLauncher
from taichi_canny.runtime.cuda.modules import Modules
from taichi_canny.runtime.cuda.transfers import PINNED_RESULT_BYTES, PinnedMailbox, Uploader, pinned_pool
from taichi_canny.runtime.device import DEFAULT_STREAM, Device, Grid, Launcher, Mailbox
from taichi_canny.runtime.kernel import Call
from taichi_canny.runtime.pool import Buffer, Lease, Pool, size_class

DEVICE_ORDINAL = 9  # a pointer attribute
REGISTERS = 2**16  # in a multiprocessor
SMALLEST_PINNED_RESULT = 2**15


class CudaDevice(Device):
    """It needs no Taichi runtime, and outlives any that the program starts on CUDA."""

    backend, timing = "cuda", "device"
    has_addresses = copies_host_data = has_mailboxes = limits_registers = True
    has_ended = False

    def __init__(self, ordinal: int) -> None:
        cuda, gpu = self.cuda, self.gpu = driver(), Gpu(ordinal)
        self._multiprocessors, threads = gpu.attribute(MULTIPROCESSORS), gpu.attribute(THREADS_PER_MULTIPROCESSOR)
        # Taichi compiles for two blocks on each multiprocessor.
        super().__init__(
            gpu.name, Grid(self._multiprocessors * threads, 128, wide_stores=True, lean_block=threads // 2)
        )
        self.cuda_ordinal, self.modules = ordinal, Modules(gpu)
        version = cuda.get(c_int, cuda.cuDriverGetVersion), host.nvidia_driver()
        self._trust_key = f"the known answer, on {gpu.name} with driver {version}"
        self._is_trusted = cache.read(self._trust_key) is not None
        if not self._is_trusted:  # the cache is likely empty, and the compiler's start takes longer than ours
            with contextlib.suppress(RuntimeError):
                self.modules.compiler.start()
        self._context, self._current = gpu.context, c_void_p()
        self._current_reference = byref(self._current)
        self._borrowed: deque[tuple[int, Any]] = deque()
        self._spare_events: list[int] = []
        self._idle_mailboxes: list[tuple[int, int]] = []
        self.pool, self._pinned = Pool(self._allocate, self._free, self._settle), pinned_pool()
        self._uploader, self._per_thread = Uploader(gpu), threading.local()
        with self.entered():
            self._handover, self._start, self._stop = cuda.new_event(), cuda.new_event(True), cuda.new_event(True)

    def verify(self, gives_known_answer: Callable[[Device], bool]) -> bool:
        """Once for each driver and GPU. If only the edited PTX is wrong, Taichi's own launches take over."""
        if self._is_trusted:
            return True
        if gives_known_answer(self):
            if self.modules.all_loaded and self.modules.are_used and not _is_watched():
                cache.write(self._trust_key, b"")
            return True
        self.modules.give_up("the driver gave wrong edges for a known image")
        self.plans.clear()
        return gives_known_answer(self)

    def taichi(self) -> TaichiRuntime:
        return taichi_on_cuda(self.gpu)

    def taichi_changed(self) -> None:
        self.plans.clear()  # their launchers may be those of an ended runtime, or bypass a new one's checks
        if taichi_runtime.running():
            self.taichi()

    def end(self) -> None:
        self.has_ended = True
        self.modules.compiler.stop()
        with self.entered():
            self.empty_cache()

    def launcher(self, call: Call, host_bytes: tuple[int, int] = (0, 0)) -> Launcher:
        if _is_watched():
            return self._taichi_launcher(call)
        return DriverLauncher(self.modules, call, self._taichi_launcher)

    def _taichi_launcher(self, call: Call) -> Launcher:
        return TaichiLauncher(self.taichi(), call)

    def grid_within(self, registers: int) -> Grid:
        """Taichi tells the compiler to fit two blocks on a multiprocessor, so a block's size limits its registers."""
        block = REGISTERS // (2 * registers) // 64 * 64
        return Grid(min(2 * block * self._multiprocessors, self.grid.workers), block)

    def enter(self) -> int | None:
        self.cuda.cuCtxGetCurrent(self._current_reference)
        previous = self._current.value
        if previous == self._context:
            return None
        self.cuda.cuCtxSetCurrent(self._context)
        # A thread without a context keeps ours, as it would after any CUDA runtime call: Taichi's own
        # allocations count on that.
        return previous

    def leave(self, entered: int) -> None:
        self.cuda.cuCtxSetCurrent(entered)

    def wait(self) -> None:
        self.cuda.cuStreamSynchronize(DEFAULT_STREAM)
        receipt.count(waits=1)
        self._release_borrowed()

    def timed(self, launch: Callable[[], None], stream: int) -> float:
        self.cuda.cuEventRecord(self._start, stream)
        launch()
        self.cuda.cuEventRecord(self._stop, stream)
        self.cuda.cuEventSynchronize(self._stop)
        return self.cuda.get(c_float, self.cuda.cuEventElapsedTime, self._start, self._stop) / 1e3

    def upload_to_new(self, source: int, nbytes: int, stream: int) -> Lease:
        lease = Lease(self.pool, self.buffer_size(nbytes))
        self.upload(lease.buffer.handle, source, nbytes, stream)
        return lease

    def upload(self, target: int, source: int, nbytes: int, stream: int) -> None:
        self._uploader.upload(target, source, nbytes, stream)

    def download(self, target: int, source: int, start: int, nbytes: int, stream: int) -> None:
        self.cuda.cuMemcpyDtoH(target, source + start, nbytes)
        receipt.count(waits=1)

    def mailbox(self) -> Mailbox:
        if not hasattr(self._per_thread, "mailbox"):
            self._per_thread.mailbox = PinnedMailbox(self._idle_mailboxes)
        return self._per_thread.mailbox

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

    def order(self, earlier: int, later: int) -> None:
        self.cuda.cuEventRecord(self._handover, earlier)
        self.cuda.cuStreamWaitEvent(later, self._handover, 0)

    def keep_until_done(self, owner: Any, stream: int) -> None:
        self._release_borrowed()
        event = self._spare_events.pop() if self._spare_events else self.cuda.new_event()
        self.cuda.cuEventRecord(event, stream)
        self._borrowed.append((event, owner))

    def _release_borrowed(self) -> None:
        while self._borrowed and self.cuda.cuEventQuery(self._borrowed[0][0]) == 0:
            self._spare_events.append(self._borrowed.popleft()[0])

    def _allocate(self, nbytes: int) -> Buffer:
        try:
            return Buffer(self.cuda.get(c_void_p, self.cuda.cuMemAlloc, nbytes), nbytes)
        except MemoryError as error:
            raise MemoryError(f"{self.name} has no room for another {nbytes:,} bytes") from error

    def _settle(self) -> None:
        self.cuda.cuCtxSynchronize()
        receipt.count(waits=1)

    def _free(self, buffers: list[Buffer]) -> None:
        self._settle()
        for buffer in buffers:
            self.cuda.cuMemFree(buffer.handle)


def _is_watched() -> bool:
    runtime = taichi_runtime.running()
    return runtime is not None and runtime.watches_launches
