"""A live Taichi runtime, with the memory and waiting that differ between backends."""

import contextlib
import functools
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.runtime import receipt
from taichi_canny.runtime.pool import Buffer, Pool, size_class

MAX_BUFFER_BYTES = 2**31 - 2**20  # byte addresses are int32, with room for a stride past the end


class Grid(NamedTuple):
    """How many threads a pass starts. Each takes every `workers`-th item, or a `contiguous` share on the CPU."""

    workers: int
    block: int
    contiguous: bool = False
    wide_stores: bool = False  # whether 64-bit words exist
    # On the CPU, compile vectors as SIMD. Taichi then aborts on `abs`, `bit_cast` and the like of a vector.
    simd: bool = False
    lean_block: int = 0  # on CUDA, the block size that holds a pass to so few registers that all workers run at once

    @property
    def heavy(self) -> "Grid":
        """For passes that need so many registers that only a quarter as many threads run at once."""
        return self if self.contiguous else self._replace(workers=max(self.workers // 4, 1))


def host_buffer(nbytes: int, alignment: int = 64) -> Buffer:
    memory = np.empty(nbytes + alignment, np.uint8)
    return Buffer(-(-memory.ctypes.data // alignment) * alignment, nbytes, memory)


def _buffer_size(limit: int, nbytes: int) -> int:
    """The size of the pool buffer that holds `nbytes`."""
    return min(size_class(nbytes), limit) if nbytes <= limit else size_class(nbytes)


class Device:
    """What all backends share."""

    timing = "host"
    pool: Pool

    def __init__(self, owner: Any, backend: str, name: str, grid: Grid, max_buffer: int = MAX_BUFFER_BYTES) -> None:
        # Taichi's Python-side runtime. Its `prog` is never stored here: that would delay its teardown past a reset.
        self.owner = owner
        self.backend, self.name, self.grid = backend, name, grid
        self.max_buffer = min(max_buffer, MAX_BUFFER_BYTES) // 4 * 4
        self.buffer_size = functools.lru_cache(1024)(functools.partial(_buffer_size, self.max_buffer))
        self.kernels: dict[Any, Any] = {}
        self.loaded: dict[Any, Any] = {}  # the compiled kernels that the driver has, and any handles to them
        self.plans: dict[Any, Any] = {}

    @property
    def has_ended(self) -> bool:
        return self.owner.prog is None

    def enter(self) -> Any:
        """Prepare this thread for device calls. Unless the result is None, pass it to `leave` afterwards."""
        return None

    def leave(self, entered: Any) -> None:
        """Undo `enter`."""

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """`enter` and `leave` around a block. A stage calls the two itself, to save the microsecond."""
        previous = self.enter()
        try:
            yield
        finally:
            if previous is not None:
                self.leave(previous)

    def wait(self) -> None:
        """Block until all launched work is done."""

    def launched(self, host_bytes_in: int, host_bytes_out: int) -> None:
        """Account for a launch on Vulkan or Metal, and for the host arrays that it read and wrote."""

    def timed(self, launch: Callable[[], None]) -> float:
        """Seconds that a launch's work takes. The waits are the profiler's, so no receipt counts them."""
        self.owner.prog.synchronize()
        start = time.perf_counter()
        launch()
        self.owner.prog.synchronize()
        return time.perf_counter() - start

    def new_host_array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Host memory for a result."""
        return np.empty(shape, dtype)

    def empty_cache(self) -> None:
        self.plans.clear()
        self.pool.empty()


class CpuDevice(Device):
    """Launches return when they are done, and kernels work in the caller's own memory."""

    def __init__(self, owner: Any) -> None:
        # Several shares a thread even out busy and flat parts of an image.
        grid = Grid(4 * owner.prog.config().cpu_max_num_threads, 1, contiguous=True, wide_stores=True)
        super().__init__(owner, "cpu", _processor_name(), grid)
        self.pool = Pool(host_buffer, lambda buffers: None, self.wait)


class GraphicsDevice(Device):
    """Vulkan or Metal. Buffers are Taichi ndarrays, and Taichi moves host arrays as part of a launch."""

    # Taichi keeps every launch's command buffer and host copies until a wait.
    DRAIN_LAUNCHES = 256
    DRAIN_BYTES = 2**28

    def __init__(self, owner: Any, backend: str, name: str, max_buffer: int = MAX_BUFFER_BYTES) -> None:
        super().__init__(owner, backend, name, Grid(2**18, 128), max_buffer)
        self.pool = Pool(self._allocate, self._free, self.wait)
        self.placeholder = self._allocate(256).handle  # bound to the arrays that a launch does not use
        self._launches = self._host_bytes = 0
        self.borrowed: dict[int, Any] = {}  # callers' ndarrays, by id, that may be dropped only after a wait

    def empty_cache(self) -> None:
        super().empty_cache()
        if self.borrowed:
            self.wait()

    def wait(self) -> None:
        self.owner.prog.synchronize()
        self.borrowed.clear()
        self.waited()

    def waited(self) -> None:
        """Account for any wait, those inside a download too. Only after `wait` may ndarrays be dropped."""
        self._launches = self._host_bytes = 0
        receipt.count(waits=1)

    def launched(self, host_bytes_in: int, host_bytes_out: int) -> None:
        self._launches += 1
        self._host_bytes += host_bytes_in
        if host_bytes_out:
            self.waited()
        elif self._launches >= self.DRAIN_LAUNCHES or self._host_bytes >= self.DRAIN_BYTES:
            self.wait()

    def _allocate(self, nbytes: int) -> Buffer:
        from taichi._lib import core

        # Unlike `ti.ndarray`, this neither fills the buffer nor waits, and leaves the freeing to us.
        try:
            array = self.owner.prog.create_ndarray(
                core.DataType_u32, (nbytes // 4,), layout=core.Layout.NULL, zero_fill=False, dbg_info=core.DebugInfo("")
            )
        except RuntimeError as error:
            raise MemoryError(f"{self.name} has no room for another {nbytes:,} bytes") from error
        return Buffer(array, nbytes)

    def _free(self, buffers: list[Buffer]) -> None:
        self.wait()  # Taichi never frees an ndarray that is deleted between a launch and the next wait
        for buffer in buffers:
            self.owner.prog.delete_ndarray(buffer.handle)


def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return models[0].partition(":")[2].strip() if models else platform.processor() or platform.machine()
