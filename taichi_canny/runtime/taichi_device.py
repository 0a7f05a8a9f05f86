"""The backends on which Taichi is the runtime too: the CPU, and Vulkan and Metal without shortcuts."""

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.runtime import host, receipt, verdicts
from taichi_canny.runtime.compiler.launch import TaichiLauncher
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.device import FEW_REGISTERS, MAX_BUFFER_BYTES, Device, Grid, Launcher, Stream
from taichi_canny.runtime.kernel import Call, Memory
from taichi_canny.runtime.pool import Buffer, Pool, host_buffer
from taichi_canny.runtime.read_back import read_back


class TaichiDevice(Device):
    """It ends with its Taichi runtime."""

    def __init__(
        self, runtime: TaichiRuntime, name: str, grid: Grid, pool: Pool, max_buffer: int = MAX_BUFFER_BYTES
    ) -> None:
        super().__init__(name, grid, pool, max_buffer)
        self.runtime, self.backend = runtime, runtime.backend

    @property
    def has_ended(self) -> bool:
        return self.runtime.has_ended

    def taichi(self) -> TaichiRuntime:
        return self.runtime

    def timed(self, launch: Callable[[], None], stream: Stream) -> float:
        self.runtime.synchronize()
        start = time.perf_counter()
        launch()
        self.runtime.synchronize()
        return time.perf_counter() - start


class CpuDevice(TaichiDevice):
    has_addresses = works_in_host_memory = True

    def __init__(self, runtime: TaichiRuntime) -> None:
        # Several shares a thread even out busy and flat parts of an image.
        grid = Grid(4 * runtime.cpu_threads, 1, contiguous=True, wide_stores=True)
        super().__init__(runtime, host.processor_name(), grid, Pool(host_buffer, lambda buffers: None, self.wait))

    def launcher(self, call: Call, host_bytes: int = 0) -> Launcher:
        return TaichiLauncher(self.runtime, call)

    def wait(self) -> None:
        """Launches return when they are done."""

    def verify(self, gives_known_answer: Callable[[Device], bool]) -> bool:
        return True  # there is no driver


class GraphicsGpu(NamedTuple):
    """What is known of a Vulkan or Metal GPU before Taichi starts on it."""

    name: str
    driver: str  # changes with the driver's version
    max_buffer: int = MAX_BUFFER_BYTES
    room: float = math.inf  # for the pool, where the driver does not say when it is full


class GraphicsDevice(TaichiDevice):
    """Vulkan or Metal. Buffers are Taichi ndarrays, and Taichi uploads host arrays as part of a launch."""

    registers: int | None = FEW_REGISTERS

    # Taichi keeps every launch's command buffer and host copies until a wait.
    DRAIN_LAUNCHES = 256
    DRAIN_BYTES = 2**28

    def __init__(self, runtime: TaichiRuntime, gpu: GraphicsGpu) -> None:
        self._gpu, grid = gpu, Grid(2**18, 128, integer_atomics=False)
        super().__init__(runtime, gpu.name, grid, Pool(self._allocate, self._free, self.wait), gpu.max_buffer)
        runtime.ensure_field_tree()
        self._placeholder = self._allocate(256).handle  # bound to the arrays that a launch does not use
        self._launches = self._host_bytes = 0
        self._serial, self._is_lost = 0, False
        self._borrowed: dict[int, tuple[Any, int]] = {}  # callers' ndarrays and their sizes, by id

    def verify(self, gives_known_answer: Callable[[Device], bool]) -> bool:
        """Once for each driver and GPU."""
        if verdicts.has_passed(self._gpu.name, self._gpu.driver):
            return True
        if passes := super().verify(gives_known_answer):
            verdicts.note_pass(self._gpu.name, self._gpu.driver)
        return passes

    def launcher(self, call: Call, host_bytes: int = 0) -> Launcher:
        return TaichiLauncher(self.runtime, call, self._placeholder, lambda: self._launched(host_bytes))

    def launch_on_container(self, launch: Callable[[], None], container: Any, nbytes: int, stream: Stream) -> None:
        """It is held until the next wait: Taichi never frees an ndarray that is dropped before that."""
        loans = self._borrowed
        if id(container) not in loans:
            if len(loans) >= self.DRAIN_LAUNCHES or sum(size for _, size in loans.values()) >= self.DRAIN_BYTES:
                self.wait()
            loans[id(container)] = container, nbytes
        launch()
        self._launched(0)

    def download(self, target: int, source: Any, start: int, nbytes: int, stream: Stream) -> None:
        first, skipped = divmod(start, 4)
        words, signature = -(-(skipped + nbytes) // 4), np.zeros(1, np.uint32)
        padded = None if 4 * words == nbytes else host_buffer(4 * words)  # Taichi writes whole words
        arrays = {"source": Memory(0), "target": Memory(1, 0, 4 * words), "signature": Memory(2, 0, 4)}
        call = read_back.call({**arrays, "first": first, "words": words, "serial": self._next_serial()})
        slots = [source, padded.handle if padded else target, signature.ctypes.data]
        TaichiLauncher(self.runtime, call, self._placeholder, self._waited).run(slots, 0, stream)  # Taichi waits for it
        self._require_alive(signature[0] == self._serial)
        if padded:
            ctypes.memmove(target, padded.handle + skipped, nbytes)

    def confirm_work(self, stream: Stream) -> None:
        word = np.zeros(1, np.uint32)
        self.download(word.ctypes.data, self._placeholder, 0, word.nbytes, stream)

    def _next_serial(self) -> int:
        """The number that the device writes after a download, to show that it ran. It is never 0."""
        self._serial = self._serial % (2**32 - 1) + 1
        return self._serial

    def _require_alive(self, has_answered: bool) -> None:
        """A loss is final, since any image or table may hold work that never ran."""
        if self._is_lost or not has_answered:
            self._is_lost = True
            raise RuntimeError(
                f"The {self.backend} device {self.name} was lost: its driver dropped work, as it does after a GPU "
                "reset, a timeout or running out of memory. Restart the program, or call ti.reset() and upload again."
            )

    def empty_cache(self) -> None:
        super().empty_cache()
        if self._borrowed:
            self.wait()

    def wait(self) -> None:
        self.runtime.synchronize()
        self._borrowed.clear()
        self._waited()

    def _waited(self) -> None:
        """Account for any wait, those inside a download too. Only after `wait` may ndarrays be dropped."""
        self._launches = self._host_bytes = 0
        receipt.count(waits=1)

    def _launched(self, host_bytes: int) -> None:
        self._launches += 1
        self._host_bytes += host_bytes
        if self._launches >= self.DRAIN_LAUNCHES or self._host_bytes >= self.DRAIN_BYTES:
            self.wait()

    def _allocate(self, nbytes: int) -> Buffer:
        is_full = MemoryError(f"{self.name} has no room for another {nbytes:,} bytes")
        if self.pool.total_bytes + nbytes > self._gpu.room:
            raise is_full
        try:
            return Buffer(self.runtime.new_buffer(nbytes), nbytes)
        except RuntimeError as error:
            raise is_full from error

    def _free(self, buffers: list[Buffer]) -> None:
        self.wait()  # for the reason in `launch_on_container`
        for buffer in buffers:
            self.runtime.free_buffer(buffer.handle)
