"""Choosing the backend, waiting for it, and measuring it."""

import contextlib
import numbers
import threading
from collections.abc import Iterator
from typing import NamedTuple

from taichi_canny.ops.self_check import gives_known_answer
from taichi_canny.runtime import receipt, session
from taichi_canny.runtime.device import Device
from taichi_canny.runtime.receipt import Receipt


class DeviceInfo(NamedTuple):
    backend: str  # "cuda", "vulkan", "metal" or "cpu"
    name: str


def active(backend: str = "auto") -> contextlib.AbstractContextManager[Device]:
    """The backend's device, for this thread alone."""
    return session.active(gives_known_answer, backend)


def choose(backend: str) -> None:
    """As `init`, but it starts no more than the operations need: on CUDA, no Taichi."""
    with active(backend):
        pass


def init(backend: str = "auto") -> None:
    """Start a backend now, rather than at the first call. A named backend starts or raises RuntimeError.

    "auto" takes the one that TAICHI_CANNY_BACKEND names, or else CUDA, Metal, a Vulkan GPU or the CPU, in that order.
    It starts Taichi too, so Taichi arrays can be made afterwards. A first call on CUDA does not, and so starts sooner.
    """
    with active(backend) as live:
        live.taichi()


def device() -> DeviceInfo:
    """The backend in use and its device's name. It is started if need be."""
    with active() as live:
        return DeviceInfo(live.backend, live.name)


def synchronize() -> None:
    """Wait until all launched work is done. Only timing needs it: reading a result waits by itself."""
    with active() as live:
        live.wait()


def empty_cache() -> None:
    """Give the pool's idle buffers back to the device. Results that are still in use stay."""
    with active() as live:
        live.empty_cache()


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
    with active() as live:
        receipt.recording[thread] = Receipt(capacity, live.timing)
    try:
        yield receipt.recording[thread]
    finally:
        receipt.recording.pop(thread, None)
