"""The process's one backend: choosing it, starting it, and noticing when the program replaces it."""

import atexit
import ctypes
import logging
import os
import sys
from collections.abc import Callable

from taichi_canny.runtime import advice, forks, locking, receipt
from taichi_canny.runtime.compiler import containers, rhi, startup, taichi_runtime
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.cuda.facts import cuda_facts
from taichi_canny.runtime.device import Device
from taichi_canny.runtime.head_start import VARIABLE
from taichi_canny.runtime.metal import metal_gpu
from taichi_canny.runtime.rehearsal import rehearse
from taichi_canny.runtime.taichi_device import CpuDevice, GraphicsDevice, GraphicsGpu
from taichi_canny.runtime.verdicts import DriverRefused, has_passed
from taichi_canny.runtime.vulkan.adapters import adapters
from taichi_canny.runtime.vulkan.device import open_vulkan

BACKENDS = ("cuda", "metal", "vulkan", "cpu")  # in the order that "auto" tries them

Check = Callable[[Device], bool]  # whether a new device computes a known answer

logger = logging.getLogger("taichi_canny")
device: Device | None = None  # the first that was started
devices: dict[int | None, Device] = {}  # all of them, by CUDA ordinal

_taichi: TaichiRuntime | None = None  # the runtime that was running when the device was chosen
_refusals: dict[int | None, str] = {}  # of further GPUs, each of whose calls would else repeat the check
_named: str | None = None
_used = False
_forked = False  # after a backend had started
_USE_SPAWN = (
    "Start workers with spawn: multiprocessing.get_context('spawn'), "
    "or DataLoader(..., multiprocessing_context='spawn')."
)


def steady() -> Device | None:
    """The device, unless it has yet to be started, or the program has started or ended Taichi since."""
    return device if taichi_runtime.running() is _taichi else None


def connect(check: Check, gpu: int | None = None, backend: str = "auto") -> Device:
    """The device, started or adopted if need be. A named backend is started, or must be the one in use."""
    global _named
    with locking.kept():
        if _checked(backend, "backend") != "auto":
            _connect(backend, check, gpu)
            _named = backend
        return steady() or _connect(_named or _checked(os.environ.get(VARIABLE) or "auto", VARIABLE), check, gpu)


def on_gpu(ordinal: int | None, check: Check) -> Device:
    """Once the backend is CUDA: the device for one GPU, or for that of the thread's context."""
    assert device
    ordinal = device.current_gpu() if ordinal is None else ordinal
    if ordinal not in devices:
        with locking.kept():
            if ordinal in _refusals:
                raise DriverRefused(_refusals[ordinal])
            try:
                devices[ordinal] = devices.get(ordinal) or _verified(CudaDevice(ordinal), check)
            except DriverRefused as refusal:
                _refusals[ordinal] = str(refusal)
                raise
    return devices[ordinal]


def refuse_after_fork() -> None:
    if _forked:
        raise RuntimeError(f"This process was forked after a backend had started, and cannot use it. {_USE_SPAWN}")


def _checked(backend: object, source: str) -> str:
    if not isinstance(backend, str) or backend not in ("auto", *BACKENDS):
        raise ValueError(f"{source} is {backend!r}, but must be one of auto, {', '.join(BACKENDS)}.")
    return backend


def _connect(backend: str, check: Check, gpu: int | None) -> Device:
    """Keep the device if it still serves, adopt the program's Taichi runtime if there is one, or else start one."""
    global _taichi, _used
    refuse_after_fork()
    runtime = taichi_runtime.running()
    in_use = runtime.backend if runtime else device.backend if device and _taichi is None else None
    if in_use and backend not in ("auto", in_use):
        raise RuntimeError(
            f"The {backend} backend was named, but this process is already running on {in_use}, and has one backend."
        )
    _used, wanted = True, in_use or backend
    if device is None or device.has_ended or wanted not in ("auto", device.backend):
        _replace_device(wanted, check, gpu, adopts=runtime is not None)
    assert device
    if (runtime := taichi_runtime.running()) is not _taichi:
        containers.disarm_stale()
        for each in devices.values():
            each.taichi_changed()
        _taichi = runtime
    return device


def _replace_device(backend: str, check: Check, gpu: int | None, adopts: bool) -> None:
    global device
    device, reasons = None, []
    while devices:
        devices.popitem()[1].end()
    containers.disarm_stale()
    for candidate in BACKENDS if backend == "auto" else (backend,):
        try:
            started = _verified(open_device(candidate, gpu, check, real_gpu=backend == "auto"), check)
            devices[started.cuda_ordinal] = device = started
            break
        except BaseException as error:  # even after Ctrl-C, the next call must not adopt a runtime that was on trial
            if not adopts:
                startup.stop()
            if adopts or not isinstance(error, RuntimeError):
                raise
            reason = str(error).rstrip(".")
            if fix := advice.for_present_gpu(candidate, reason):
                reason += f". {fix.rstrip('.')}"
            if candidate == "cuda" and forks.is_child:
                reason += f". CUDA cannot start in a process that was forked after its parent used it. {_USE_SPAWN}"
            if backend != "auto" or candidate == "cpu":
                raise RuntimeError(f"The {candidate} backend is not available: {reason}") from error
            if candidate != "metal" or sys.platform == "darwin":
                reasons.append(f"{candidate}: {reason}")
    if backend == "auto" and candidate == "cpu":
        logger.warning("taichi_canny is running on the CPU. %s", "; ".join(reasons))
    elif backend == "auto" and candidate == "vulkan" and (sys.platform == "darwin" or advice.has_nvidia_gpu()):
        logger.warning("taichi_canny is running on Vulkan, which is slower. %s", "; ".join(reasons))


def open_device(backend: str, gpu: int | None = None, check: Check | None = None, *, real_gpu: bool = False) -> Device:
    """A device of exactly this backend, or a RuntimeError that says why not. A new driver first rehearses `check`."""

    def before_start(found: GraphicsGpu) -> None:
        if check and not has_passed(found.name, found.driver):
            rehearse(backend, found.name, found.driver, check)

    if backend == "cuda":
        return CudaDevice(gpu)
    if backend == "vulkan":
        return open_vulkan(real_gpu, before_start)
    if backend == "cpu":
        return CpuDevice(startup.running_or_started(backend))
    if backend != "metal":
        raise RuntimeError(f"The program started Taichi on {backend}, but taichi_canny needs {', '.join(BACKENDS)}.")
    before_start(found := metal_gpu())
    return GraphicsDevice(startup.running_or_started(backend), found)


def describe_gpus(backend: str) -> list[dict[str, object]]:
    """What a backend's driver says of each GPU, usable or not, for a bug report."""
    if backend == "cuda":
        return cuda_facts()
    if backend == "vulkan":
        startup.import_taichi()
        return [adapter._asdict() | {"direct_route": rhi.is_reachable()} for adapter in adapters()]
    return [metal_gpu()._asdict()] if backend == "metal" else []


def _verified(candidate: Device, check: Check) -> Device:
    with receipt.paused(), candidate.entered():
        if candidate.verify(check):
            return candidate
        candidate.empty_cache()
    raise DriverRefused.because(candidate.backend, candidate.name, "gave wrong edges for a known image")


def after_fork() -> None:
    global device, _forked
    locking.reset_after_fork()
    receipt.recording.clear()
    runtime = taichi_runtime.running()
    if _used or runtime:
        # Its destructors would wait for threads that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(devices))
        if runtime:
            runtime.abandon()
        device, _forked = None, True


class _LastAtExit:
    """Keeps daemon threads out of Taichi while the interpreter ends. One that is stopped in there aborts the process.

    `atexit` drops its callbacks only after all have run, so no other callback finds the lock taken.
    """

    is_exiting = False

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            locking.lock.acquire()
            startup.remove_private_cache()
            for prepare in runtime.before_exit if (runtime := taichi_runtime.running()) else ():
                prepare()


atexit.register(_LastAtExit())
