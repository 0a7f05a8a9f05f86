"""The process's one backend, and the lock that every use of it holds."""

import contextlib
import ctypes
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator

from taichi_canny.runtime import receipt
from taichi_canny.runtime.compiler import containers, startup
from taichi_canny.runtime.device import Device

BACKENDS = ("cuda", "metal", "vulkan", "cpu")  # in the order that "auto" tries them
VARIABLE = "TAICHI_CANNY_BACKEND"

logger = logging.getLogger("taichi_canny")
lock = threading.RLock()
device: Device | None = None
# Whether the live device computes known answers. The package sets it, since it needs the public stages.
passes_self_check: Callable[[], bool] = bool

_named: str | None = None
_used = False
_is_child = _forked = False  # forked at all, and forked after Taichi had started
_USE_SPAWN = (
    "Start workers with spawn: multiprocessing.get_context('spawn'), "
    "or DataLoader(..., multiprocessing_context='spawn')."
)


def live() -> Device:
    """The device, started or adopted if need be. The caller holds `lock`."""
    if device is None or device.owner.prog is None:  # `has_ended`, without a call on every stage's path
        return _connect(_named or _checked(os.environ.get(VARIABLE) or "auto", VARIABLE))
    return device


@contextlib.contextmanager
def active() -> Iterator[Device]:
    """Hold the lock, with this thread ready for device calls."""
    with lock:
        current = live()
        with current.entered():
            yield current


def choose(backend: str) -> None:
    """Start `backend`, or confirm that it is the one in use."""
    global _named
    with lock:
        if _checked(backend, "backend") == "auto":
            live()
            return
        if device is None or device.has_ended or device.backend != backend:
            _connect(backend)
        _named = backend


def _checked(backend: object, source: str) -> str:
    if not isinstance(backend, str) or backend not in ("auto", *BACKENDS):
        raise ValueError(f"{source} is {backend!r}, but must be one of auto, {', '.join(BACKENDS)}.")
    return backend


def _connect(backend: str) -> Device:
    global _used
    if _forked:
        raise RuntimeError(f"This process was forked after Taichi had started, and cannot use it. {_USE_SPAWN}")
    runtime = startup.running_runtime()
    if runtime is not None and backend not in ("auto", startup.backend_of(runtime)):
        raise RuntimeError(
            f"The {backend} backend was named, but Taichi is already running on {startup.backend_of(runtime)}. "
            "A process has one backend."
        )
    _used = True
    if runtime is not None:
        return _install(startup.adopt(runtime))
    reasons = []
    for candidate in BACKENDS if backend == "auto" else (backend,):
        try:
            started = _install(startup.start(candidate, real_gpu=backend == "auto"))
        except RuntimeError as error:
            if startup.running_runtime() is not None:
                startup.stop()
            reason = str(error)
            if candidate == "cuda" and _is_child:
                reason += f". CUDA cannot start in a process that was forked after its parent used it. {_USE_SPAWN}"
            if backend != "auto" or candidate == "cpu":
                raise RuntimeError(f"The {candidate} backend is not available: {reason}") from error
            if candidate != "metal" or sys.platform == "darwin":
                reasons.append(f"{candidate}: {reason}")
        else:
            break
    if backend == "auto" and started.backend == "cpu":
        logger.warning("taichi_canny is running on the CPU. %s", "; ".join(reasons))
    return started


def _install(candidate: Device) -> Device:
    global device
    containers.disarm_stale()
    if device is not None and device.backend == "cuda":  # its memory outlives its runtime
        with device.entered():
            device.empty_cache()
    device, trusted = candidate, candidate.backend in ("cuda", "cpu")
    try:
        with receipt.paused():
            trusted = trusted or passes_self_check()
    finally:
        if not trusted:
            device = None
    if not trusted:
        candidate.empty_cache()
        raise RuntimeError(
            f"the {candidate.backend} driver of {candidate.name} gave wrong edges for a known image, and is refused. "
            "Update the driver, or choose another backend."
        )
    return candidate


def _after_fork() -> None:
    global lock, device, _is_child, _forked
    lock, _is_child = threading.RLock(), True
    receipt.recording.clear()
    runtime = startup.running_runtime()
    if _used or runtime is not None:
        # Their destructors would wait for threads that the child does not have.
        for leaked in (device, runtime and runtime.prog):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(leaked))
        libc = ctypes.CDLL(None)
        if runtime is not None and startup.backend_of(runtime) == "vulkan" and hasattr(libc, "on_exit"):
            libc.on_exit(libc._exit, None)  # after Python's clean-up, and before the driver's, which would crash
        device, _forked = None, True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
