"""Choosing the backend, waiting for it, and measuring it."""

import contextlib
import numbers
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from taichi_canny.interop import callers_cuda
from taichi_canny.ops.self_check import gives_known_answer
from taichi_canny.runtime import receipt, session
from taichi_canny.runtime.device import Device
from taichi_canny.runtime.locking import lock
from taichi_canny.runtime.receipt import Receipt


class DeviceInfo(NamedTuple):
    backend: str  # "cuda", "vulkan", "metal" or "cpu"
    name: str


def _current(backend: str = "auto") -> Device:
    """The backend's device: on CUDA, that of the caller's current GPU."""
    gpu = callers_cuda.current_gpu()
    first = session.connect(gives_known_answer, gpu, backend)
    return session.on_gpu(gpu, gives_known_answer) if first.has_siblings else first


@contextlib.contextmanager
def active(backend: str = "auto") -> Iterator[Device]:
    """The current device, with the lock held and this thread ready for it."""
    live = _current(backend)
    with lock, live.entered():
        yield live


def _on_each_device(work: Callable[[Device], None]) -> None:
    if not session.steady():
        _current()
    for live in list(session.devices.values()):
        with lock, live.entered():
            work(live)


def choose(backend: str) -> None:
    """As `init`, but it starts no more than the operations need: on CUDA, no Taichi."""
    _current(backend)


def init(backend: str = "auto") -> None:
    """Start a backend now, rather than at the first call. A named backend starts or raises RuntimeError.

    "auto" takes the one that TAICHI_CANNY_BACKEND names, or else CUDA, Metal, a Vulkan GPU or the CPU, in that order.
    It starts Taichi too, so Taichi arrays can be made afterwards. A first call on CUDA does not, and so starts sooner.
    """
    with active(backend) as live:
        if not live.cuda_ordinal:  # Taichi would give the first GPU a context
            live.taichi()


def device() -> DeviceInfo:
    """The backend in use and its device's name. It is started if need be."""
    live = _current()
    return DeviceInfo(live.backend, live.name)


def synchronize() -> None:
    """Wait until all launched work is done. Only timing needs it: reading a result waits by itself."""
    _on_each_device(lambda live: live.wait())


def empty_cache() -> None:
    """Give the pool's idle buffers back to the device. Results that are still in use stay."""
    _on_each_device(lambda live: live.empty_cache())


@contextlib.contextmanager
def profile(capacity: int = 65536) -> Iterator[Receipt]:
    """Record this thread's passes, transfers, scratch and waits, with room for `capacity` passes.

    Passes are launched and timed one by one, so calls are slower inside the block. Their results are the same.

    >>> with profile() as receipt:
    ...     edges = tc.canny(np.zeros((8, 8), np.uint8), 100, 200)
    >>> [stage.name for stage in receipt.stages]
    ['canny.classify', 'canny.union', 'canny.output']
    """
    if not isinstance(capacity, numbers.Integral) or capacity < 1:
        error = ValueError if isinstance(capacity, numbers.Integral) else TypeError
        raise error(f"capacity is {capacity!r}, but must be a positive whole number of passes.")
    if receipt.current():
        raise RuntimeError("profile() is already recording on this thread, and cannot be nested.")
    thread = threading.get_ident()
    receipt.recording[thread] = Receipt(capacity, _current().timing)
    try:
        yield receipt.recording[thread]
    finally:
        receipt.recording.pop(thread, None)
