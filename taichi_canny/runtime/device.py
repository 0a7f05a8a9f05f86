"""The interface of a backend: what every device can be asked to do, and the capabilities in which they differ."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.copy_threads import Scattered
from taichi_canny.runtime.kernel import Call
from taichi_canny.runtime.pool import Buffer, Lease, Pool, size_class

MAX_BUFFER_BYTES = 2**31 - 2**20  # byte addresses are int32, with room for a stride past the end
# CUDA's legacy default stream, as the driver, DLPack and the array interface number it. Other backends have no other.
DEFAULT_STREAM = 1
WARP = 32  # threads that run in step on a GPU
FEW_REGISTERS = 128  # a thread's on Intel's and Apple's GPUs, and assumed where the number is not known
MAX_KEPT_TABLES, MAX_KEPT_TABLE_BYTES = 1024, 2**26


class Stream:
    """A queue of work that runs in order, with the pool whose buffers that work may therefore reuse at once."""

    is_capturing = False  # into a CUDA graph

    def __init__(self, pool: Pool, handle: int = DEFAULT_STREAM) -> None:
        self.pool, self.handle = pool, handle

    def hold(self, owner: Any) -> None:
        """While capturing: keep it alive as long as the graph."""
        raise NotImplementedError


# One step of a plan. It takes what is in each slot, the call's late numbers, and the stream.
Run = Callable[[list[Any], int, Stream], None]


class Grid(NamedTuple):
    """How many threads a pass starts. Each takes every `workers`-th item, or a `contiguous` share on the CPU."""

    workers: int
    block: int
    contiguous: bool = False
    wide_stores: bool = False  # whether 64-bit words exist
    # On the CPU, compile vectors as SIMD. Taichi then aborts on `abs`, `bit_cast` and the like of a vector.
    simd: bool = False
    lean_block: int = 0  # on CUDA, the block size that holds a pass to so few registers that all workers run at once
    half_floats: bool = False  # whether one instruction widens a float16
    integer_atomics: bool = True  # whether they come without a barrier: see `kernels/common/atomics.py`
    lone_atomics: bool = False  # whether a float atomic returns the right value only to a thread without neighbours

    @property
    def for_atomics(self) -> "Grid":
        """For passes that use what an atomic returns."""
        return self._replace(workers=min(self.workers, 2**15), block=1) if self.lone_atomics else self

    @property
    def heavy(self) -> "Grid":
        """For passes that need so many registers that only a quarter as many threads run at once."""
        return self if self.contiguous else self._replace(workers=max(self.workers // 4, 1))

    @property
    def spread(self) -> "Grid":
        """For items that are few and take long: small blocks reach all of a GPU, and leave threads many registers."""
        return self.heavy._replace(block=min(self.block, WARP))


class Launcher(Protocol):
    """A call that is ready to launch. Its variant is compiled at the first launch, unless `load` comes before."""

    def load(self) -> None: ...

    def run(self, slots: list[Any], numbers: int, stream: Stream) -> None: ...


class Mailbox(Protocol):
    """A word of host memory that a kernel writes, and that can be read while later launches still run."""

    address: int

    def close(self, stream: Stream) -> None:
        """Say that the word is written by what has been launched so far."""

    def read(self) -> int: ...


class Device(abc.ABC):
    backend: str
    timing = "host"  # whose clock `timed` reads

    # Capabilities.
    has_addresses = False  # a buffer is an address that other libraries can use, not an opaque handle
    works_in_host_memory = False
    copies_host_data = False  # it has the uploads below. Otherwise a launch reads host arrays as they are
    has_mailboxes = False
    has_lanes = False  # it can work on several parts of a batch at once
    limits_registers = False  # a larger block holds each of its threads to fewer registers
    registers: int | None = None  # what a thread has before it spills. None where the widest strips were timed
    cuda_ordinal: int | None = None  # the GPU whose CUDA arrays it can work on
    has_siblings = False  # other CUDA GPUs are visible
    has_side_streams = False  # so far, a call has come on a stream other than the default

    def __init__(self, name: str, grid: Grid, pool: Pool, max_buffer: int = MAX_BUFFER_BYTES) -> None:
        self.name, self.grid, self.pool, self.default_stream = name, grid, pool, Stream(pool)
        self.max_buffer = min(max_buffer, MAX_BUFFER_BYTES) // 4 * 4
        self.plans: dict[Any, Any] = {}  # kept for planning, which must forget them with the device
        self.templates: dict[Any, Any] = {}
        self.met_once: dict[int, bool] = {}  # the hashes of plans that were not kept
        self.tables: dict[Any, Lease] = {}

    @property
    @abc.abstractmethod
    def has_ended(self) -> bool: ...

    @abc.abstractmethod
    def taichi(self) -> TaichiRuntime:
        """Taichi's runtime on this device, started if need be."""

    @abc.abstractmethod
    def launcher(self, call: Call, host_bytes: int = 0) -> Launcher:
        """`host_bytes` are those of the host arrays that the call reads."""

    def recorded_launch(self, call: Call, host_bytes: int, later: Callable[..., Any]) -> Run:
        """A launcher's `run`, for a call whose sizes are symbols. `later(f, *arguments)` calls with real ones."""
        return later(getattr, later(self.launcher, call, host_bytes), "run")

    @abc.abstractmethod
    def wait(self) -> None:
        """Block until all launched work is done."""

    @abc.abstractmethod
    def timed(self, launch: Callable[[], None], stream: Stream) -> float:
        """Seconds that a launch's work takes. The waits are the profiler's, so no receipt counts them."""

    def verify(self, gives_known_answer: Callable[["Device"], bool]) -> bool:
        """Whether its driver can be trusted."""
        return gives_known_answer(self)

    def confirm_work(self, stream: Stream) -> None:  # noqa: B027 (most drivers report a loss themselves)
        """Raise if launched work was dropped. For a result that will not pass through a download of ours."""

    def taichi_changed(self) -> None:  # noqa: B027 (most devices end with their runtime)
        """The program has started or ended a Taichi runtime, and this device goes on."""

    def end(self) -> None:  # noqa: B027
        """Another device takes its place."""

    def grid_within(self, registers: int) -> Grid:
        """The threads that can run at once if each has that many registers."""
        return self.grid

    def enter(self) -> int | None:
        """Prepare this thread for device calls. Unless the result is None, pass it to `leave` afterwards."""
        return None

    def leave(self, entered: int) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """`enter` and `leave` around a block. An operation calls the two itself, to save the microsecond."""
        previous = self.enter()
        try:
            yield
        finally:
            if previous is not None:
                self.leave(previous)

    def buffer_size(self, nbytes: int) -> int:
        """That of the pool buffer that holds `nbytes`."""
        size = size_class(nbytes)
        return self.max_buffer if nbytes <= self.max_buffer < size else size

    def new_host_array(self, shape: tuple[int, ...], dtype: np.dtype, stream: Stream) -> np.ndarray:
        """Host memory for a result."""
        return np.empty(shape, dtype)

    def new_table(self, nbytes: int, fill: Run, slots: list[Any], slot: int, stream: Stream) -> Lease:
        """Put a new buffer in a slot, and have a launch write constants to it for that stream's later work."""
        lease = Lease(stream.pool, self.buffer_size(nbytes))
        slots[slot] = lease.buffer.handle
        fill(slots, 0, stream)
        return lease

    def keep_table(self, key: Any, lease: Lease) -> None:
        kept_bytes = sum([kept.buffer.nbytes for kept in self.tables.values()])
        if len(self.tables) >= MAX_KEPT_TABLES or kept_bytes + lease.buffer.nbytes > MAX_KEPT_TABLE_BYTES:
            self.tables.clear()
        self.tables[key] = lease

    def page_lock(self, address: int, nbytes: int) -> Callable[[], object]:
        """Let the device reach host memory directly, if it can. Call the result before that memory is freed.

        An upload from there may outlast its call, so leave its bytes alone until a result has been downloaded.
        """
        return lambda: None

    def forget_plans(self) -> None:
        self.plans.clear()
        self.templates.clear()
        self.tables.clear()

    def empty_cache(self) -> None:
        self.forget_plans()
        self.pool.empty()

    def launch_on_container(self, launch: Callable[[], None], container: Any, nbytes: int, stream: Stream) -> None:
        """Make one of Taichi's launches, on a caller's `ti.ndarray` or `ti.field`."""
        launch()

    def on_host(self, work: Callable[[], None]) -> None:
        """Do a step that touches only host memory."""
        work()

    # The uploads if it `copies_host_data`, and `download` unless it `works_in_host_memory`.
    # Each returns once it is done with the host's bytes.

    def upload_to_new(self, source: int, nbytes: int, stream: Stream) -> Lease:
        raise NotImplementedError

    def gather_to_new(self, source: Scattered, stream: Stream) -> Lease:
        raise NotImplementedError

    def upload(self, target: int, source: int, nbytes: int, stream: Stream) -> None:
        """Needs `has_addresses` too."""
        raise NotImplementedError

    def download(self, target: int, source: Any, start: int, nbytes: int, stream: Stream) -> None:
        raise NotImplementedError

    # If it `has_lanes`.

    def on_lanes(self, stream: Stream, count: int, work: Callable[[Sequence[Stream]], None]) -> None:
        """Give `work` streams that run side by side, after what is now on `stream` and before what follows there.

        Transfers on them need to be done with the host's bytes only when this returns.
        """
        raise NotImplementedError

    # If it `has_mailboxes`.

    def mailbox(self) -> Mailbox:
        raise NotImplementedError

    # If it has a `cuda_ordinal`. None of these blocks the host.

    def stream(self, handle: int) -> Stream:
        raise NotImplementedError

    def order(self, earlier: int, later: int) -> None:
        """Make later work on one stream wait for the work now on another."""
        raise NotImplementedError

    def note_use(self, buffer: Buffer, stream: Stream) -> None:
        """Say that the work just launched uses an image's buffer."""
        raise NotImplementedError

    def wait_for_buffer(self, buffer: Buffer, handle: int) -> None:
        """Make later work on a stream wait for a buffer's last use."""
        raise NotImplementedError

    def keep_until_done(self, owner: Any, stream: Stream) -> None:
        """Hold an array whose allocator knows nothing of the stream, until the work launched so far has ended."""
        raise NotImplementedError

    def current_gpu(self) -> int:
        """That of the calling thread's context."""
        raise NotImplementedError

    def ordinal_of(self, address: int) -> int:
        """The GPU that a CUDA address is on."""
        raise NotImplementedError
