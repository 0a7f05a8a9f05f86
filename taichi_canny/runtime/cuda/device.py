"""The CUDA backend, for one GPU: raw device memory, the caller's context, and the caller's streams."""

import copy
import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int, c_void_p
from typing import Any

import numpy as np

from taichi_canny.runtime import host, receipt, verdicts
from taichi_canny.runtime.compiler import taichi_runtime
from taichi_canny.runtime.compiler.launch import TaichiLauncher
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.copy_threads import Scattered
from taichi_canny.runtime.cuda.beside_taichi import OnDefaultStream, on_default_stream, taichi_on_cuda
from taichi_canny.runtime.cuda.compiler_process import CompilerProcess
from taichi_canny.runtime.cuda.driver import MULTIPROCESSORS, NON_BLOCKING, THREADS_PER_MULTIPROCESSOR, Gpu, driver
from taichi_canny.runtime.cuda.lanes import Lanes
from taichi_canny.runtime.cuda.launch import DriverLauncher, changing_words
from taichi_canny.runtime.cuda.modules import Modules
from taichi_canny.runtime.cuda.streams import Capture, Streams
from taichi_canny.runtime.cuda.transfers import PinnedMailbox, PinnedResults, Transfers
from taichi_canny.runtime.device import DEFAULT_STREAM, Device, Grid, Launcher, Mailbox, Run, Stream
from taichi_canny.runtime.kernel import Call
from taichi_canny.runtime.locking import unlocked
from taichi_canny.runtime.pool import Buffer, Lease, Pool

DEVICE_ORDINAL = 9  # a pointer attribute
REGISTERS = 2**16  # in a multiprocessor


class CudaDevice(Device):
    """It needs no Taichi runtime, and outlives any that the program starts on CUDA."""

    backend, timing = "cuda", "device"
    has_addresses = copies_host_data = has_mailboxes = has_lanes = limits_registers = True
    has_ended = False

    def __init__(self, ordinal: int | None, compiler: CompilerProcess | None = None) -> None:
        """Without an ordinal, it takes the GPU of this thread's context."""
        cuda = self.cuda = driver()
        gpu = self.gpu = Gpu(cuda.current_gpu() if ordinal is None else ordinal)
        self._multiprocessors, threads = gpu.attribute(MULTIPROCESSORS), gpu.attribute(THREADS_PER_MULTIPROCESSOR)
        # Taichi compiles for two blocks on each multiprocessor.
        grid = Grid(self._multiprocessors * threads, 128, wide_stores=True, lean_block=threads // 2, half_floats=True)
        super().__init__(gpu.name, grid, self._new_pool())
        self.cuda_ordinal, self.modules = gpu.ordinal, Modules(gpu, compiler or CompilerProcess(gpu.ordinal))
        self.has_siblings = cuda.get(c_int, cuda.cuDeviceGetCount) > 1
        self._driver_version = f"CUDA {cuda.get(c_int, cuda.cuDriverGetVersion)}, {host.nvidia_driver()}"
        self._is_trusted = verdicts.has_passed(gpu.name, self._driver_version)
        if not self._is_trusted:  # the cache is likely empty, and the compiler's start takes longer than ours
            self.modules.compiler.start_early()
        self._context, self._current = gpu.context, c_void_p()
        self._current_reference = byref(self._current)
        self._streams, self._transfers, self._pinned = (
            Streams(self._new_pool, self._take_over),
            Transfers(gpu),
            PinnedResults(),
        )
        self._lanes = Lanes(gpu)
        self.pool.take_over = functools.partial(self._take_over, self.default_stream)
        self._borrowed: deque[tuple[int, Any]] = deque()
        self._idle_mailboxes: list[tuple[int, int]] = []
        self._per_thread = threading.local()

    def verify(self, gives_known_answer: Callable[[Device], bool]) -> bool:
        """Once for each driver and GPU. If only the edited PTX is wrong, Taichi's own launches take over."""
        if self._is_trusted:
            return True
        is_direct = self.modules.are_used and not self._is_watched()
        if is_direct and (fate := self.modules.compiler.rehearse(gives_known_answer)):
            raise verdicts.DriverRefused.because(self.backend, self.name, fate)
        with self.cuda.beside_capture():
            if gives_known_answer(self):
                if is_direct and self.modules.all_loaded:
                    verdicts.note_pass(self.name, self._driver_version)
                return True
            self.modules.give_up("the driver gave wrong edges for a known image")
            self.forget_plans()
            return gives_known_answer(self)

    def taichi(self) -> TaichiRuntime:
        return taichi_on_cuda(self.gpu)

    def taichi_changed(self) -> None:
        self.forget_plans()  # their launchers may be those of an ended runtime, or bypass a new one's checks
        if taichi_runtime.running():
            taichi_on_cuda(Gpu(0))

    def end(self) -> None:
        self.has_ended = True
        self.modules.compiler.stop()
        with self.entered():
            self.empty_cache()

    def enter(self) -> int | None:
        self.cuda.cuCtxGetCurrent(self._current_reference)
        previous = self._current.value
        if previous == self._context:
            return None
        self.cuda.cuCtxSetCurrent(self._context)
        # A thread without a context keeps the first GPU's, as after any call of CUDA's runtime: Taichi's own
        # allocations count on that. Another GPU's would become the thread's current device.
        return previous or (0 if self.cuda_ordinal else None)

    def leave(self, entered: int) -> None:
        self.cuda.cuCtxSetCurrent(entered)

    def current_gpu(self) -> int:
        return self.cuda.current_gpu()

    def ordinal_of(self, address: int) -> int:
        return self.cuda.get(c_int, self.cuda.cuPointerGetAttribute, DEVICE_ORDINAL, address)

    # Launches.

    def launcher(self, call: Call, host_bytes: int = 0) -> Launcher:
        if self._is_watched():
            return self._taichi_launcher(call)
        return DriverLauncher(self.modules.get, call, self._taichi_launcher)

    def recorded_launch(self, call: Call, host_bytes: int, later: Callable[..., Any]) -> Run:
        if self._is_watched() or (module := self.modules.get(call.variant)) is None:
            return super().recorded_launch(call, host_bytes, later)
        block = later(call.variant.kernel.argument_block, call.numbers)
        return later(functools.partial, module.launch, block, *changing_words(call))

    def _taichi_launcher(self, call: Call) -> Launcher:
        return OnDefaultStream(self, TaichiLauncher(self.taichi(), call))

    def _is_watched(self) -> bool:
        runtime = taichi_runtime.running()
        return runtime is not None and runtime.watches_launches and self.cuda_ordinal == 0

    def launch_on_container(self, launch: Callable[[], None], container: Any, nbytes: int, stream: Stream) -> None:
        on_default_stream(self, launch, stream)

    def grid_within(self, registers: int) -> Grid:
        """Taichi tells the compiler to fit two blocks on a multiprocessor, so a block's size limits its registers."""
        block = REGISTERS // (2 * registers) // 64 * 64
        return Grid(min(2 * block * self._multiprocessors, self.grid.workers), block)

    # Streams and waits.

    def stream(self, handle: int) -> Stream:
        if handle == DEFAULT_STREAM:
            return self.default_stream
        self.has_side_streams = True
        return self._streams.get(handle)

    def order(self, earlier: int, later: int) -> None:
        self.gpu.order(earlier, later)

    def on_lanes(self, stream: Stream, count: int, work: Callable[[Sequence[Stream]], None]) -> None:
        self._lanes.run(stream, count, work)

    def wait_for_buffer(self, buffer: Buffer, handle: int) -> None:
        if buffer.last_use:
            self.cuda.cuStreamWaitEvent(handle, buffer.last_use[1], 0)
        elif handle != DEFAULT_STREAM:
            self.order(DEFAULT_STREAM, handle)

    def note_use(self, buffer: Buffer, stream: Stream) -> None:
        """The default stream is never destroyed, so an event on it can wait until another stream needs one."""
        if buffer.last_use or stream is not self.default_stream:
            self._take_over(stream, buffer)  # another thread may have used it while this call waited or copied
            buffer.last_use = stream, self.gpu.recorded_event(stream.handle)

    def _forget_use(self, buffer: Buffer) -> None:
        if last_use := buffer.last_use:
            buffer.last_use = None
            self.gpu.spare_events.append(last_use[1])

    def _take_over(self, stream: Stream, buffer: Buffer) -> None:
        """Make a stream wait for any other that had the buffer last."""
        if buffer.last_use and buffer.last_use[0] is not stream:
            self.wait_for_buffer(buffer, stream.handle)
        self._forget_use(buffer)

    def keep_until_done(self, owner: Any, stream: Stream) -> None:
        self._release_borrowed()
        self._borrowed.append((self.gpu.recorded_event(stream.handle), owner))

    def _release_borrowed(self) -> None:
        while self._borrowed and self.cuda.cuEventQuery(self._borrowed[0][0]) == 0:
            self.gpu.spare_events.append(self._borrowed.popleft()[0])

    def wait(self) -> None:
        self._settle()
        self._release_borrowed()

    def _settle(self) -> None:
        unlocked(self.cuda.cuCtxSynchronize)
        receipt.count(waits=1)

    def timed(self, launch: Callable[[], None], stream: Stream) -> float:
        start, stop = self.cuda.new_event(timed=True), self.cuda.new_event(timed=True)
        try:
            self.cuda.cuEventRecord(start, stream.handle)
            launch()
            self.cuda.cuEventRecord(stop, stream.handle)
            unlocked(self.cuda.cuEventSynchronize, stop)
            return self.cuda.get(c_float, self.cuda.cuEventElapsedTime, start, stop) / 1e3
        finally:
            self.cuda.cuEventDestroy(start)
            self.cuda.cuEventDestroy(stop)

    # Transfers.

    def on_host(self, work: Callable[[], None]) -> None:
        unlocked(work)

    def upload_to_new(self, source: int, nbytes: int, stream: Stream) -> Lease:
        if not isinstance(stream, Capture):
            lease = Lease(stream.pool, self.buffer_size(nbytes))
            self.upload(lease.buffer.handle, source, nbytes, stream)
            return lease
        # A captured copy would read the host's bytes again at each replay, so this one is made now, beside the capture.
        lease = Lease(stream.table_pool, self.buffer_size(nbytes))
        stream.hold(lease)
        with self.cuda.beside_capture():
            self.cuda.cuMemcpyHtoDAsync(lease.buffer.handle, source, nbytes, self._private_stream)
            self.cuda.cuStreamSynchronize(self._private_stream)
        return lease

    def new_table(self, nbytes: int, fill: Run, slots: list[Any], slot: int, stream: Stream) -> Lease:
        if not isinstance(stream, Capture):
            return super().new_table(nbytes, fill, slots, slot, stream)
        # It is filled now, beside the capture, so that replays need not fill it again.
        beside = copy.copy(stream)
        beside.pool, beside.handle = stream.table_pool, self._private_stream
        with self.cuda.beside_capture():
            stream.hold(lease := super().new_table(nbytes, fill, slots, slot, beside))
            self.cuda.cuStreamSynchronize(beside.handle)
        return lease

    @functools.cached_property
    def _private_stream(self) -> int:
        return self.cuda.get(c_void_p, self.cuda.cuStreamCreate, NON_BLOCKING)

    def gather_to_new(self, source: Scattered, stream: Stream) -> Lease:
        lease = Lease(stream.pool, self.buffer_size(source.nbytes))
        self._transfers.gather(lease.buffer.handle, source, stream)
        return lease

    def upload(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        self._transfers.upload(target, source, nbytes, stream)

    def download(self, target: int, source: int, start: int, nbytes: int, stream: Stream) -> None:
        self._transfers.download(target, source + start, nbytes, stream)

    def mailbox(self) -> Mailbox:
        try:
            return self._per_thread.mailbox
        except AttributeError:
            self._per_thread.mailbox = PinnedMailbox(self._idle_mailboxes)
            return self._per_thread.mailbox

    # Memory.

    def new_host_array(self, shape: tuple[int, ...], dtype: np.dtype, stream: Stream) -> np.ndarray:
        """Reusing page-locked memory takes a wait for every stream, which a call on a side stream must not make."""
        return self._pinned.new_array(shape, dtype) if stream is self.default_stream else np.empty(shape, dtype)

    def page_lock(self, address: int, nbytes: int) -> Callable[[], object]:
        try:
            return self._transfers.borrow(address, nbytes)
        except (RuntimeError, MemoryError):  # the system's limit on locked memory
            return super().page_lock(address, nbytes)

    def empty_cache(self) -> None:
        if self._borrowed:  # among them may be the pools' own buffers
            self.wait()
        super().empty_cache()
        self._streams.empty_pools()
        self._pinned.pool.empty()

    def _new_pool(self) -> Pool:
        pool = Pool(self._allocate, self._free, self._settle, make_room=self.empty_cache)
        pool.before_growth = lambda growing: self._streams.trim_others(self.pool, growing)
        return pool

    def _allocate(self, nbytes: int) -> Buffer:
        try:
            with self.cuda.beside_capture():
                return Buffer(unlocked(self.cuda.get, c_void_p, self.cuda.cuMemAlloc, nbytes), nbytes)
        except MemoryError as error:
            raise MemoryError(f"{self.name} has no room for another {nbytes:,} bytes") from error

    def _free(self, buffers: list[Buffer]) -> None:
        self._settle()
        for buffer in buffers:
            self._forget_use(buffer)
            unlocked(self.cuda.cuMemFree, buffer.handle)
