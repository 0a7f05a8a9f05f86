"""Importing and starting Taichi without disturbing the program, and adopting a runtime that it started itself."""

import atexit
import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from taichi_canny.runtime import cuda, vulkan
from taichi_canny.runtime.device import CpuDevice, Device, GraphicsDevice


@contextlib.contextmanager
def _environment(**changes: str | None) -> Iterator[None]:
    def apply(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


@contextlib.contextmanager
def _floating_point_mode_kept() -> Iterator[None]:
    """`ti.init` turns on flush-to-zero, which would cost NumPy its subnormal numbers."""
    libc, mode = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), ctypes.create_string_buffer(256)
    libc.fegetenv(mode)
    try:
        yield
    finally:
        libc.fesetenv(mode)


_private_cache: list[str] = []


@atexit.register  # before Taichi is imported, so that it runs after Taichi has written its cache at exit
def _remove_private_cache() -> None:
    for folder in _private_cache:
        shutil.rmtree(folder, ignore_errors=True)


def _cache_home() -> str:
    """A folder that can be written. Taichi aborts without one, or crashes at exit."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        (home / "taichi_canny").mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home / "taichi_canny").close()
        return str(home)
    except (OSError, RuntimeError):
        if not _private_cache:
            _private_cache.append(tempfile.mkdtemp(prefix="taichi_canny-"))
        return _private_cache[0]


def import_taichi() -> Any:
    if "taichi" not in sys.modules:
        with _environment(ENABLE_TAICHI_HEADER_PRINT="False", XDG_CACHE_HOME=_cache_home()), warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)  # from its source, where it has no bytecode yet
            try:
                import taichi
            except ImportError as error:
                if "libX11" not in str(error):
                    raise
                raise ImportError(
                    "Taichi needs the system library libX11, even without a display. "
                    "Install libx11-6 (Debian, Ubuntu) or libX11 (Fedora)."
                ) from error
    import taichi

    return taichi


def running_runtime() -> Any:
    """Taichi's runtime, if anyone has started one."""
    impl = sys.modules.get("taichi.lang.impl")
    runtime = getattr(impl, "pytaichi", None)
    return runtime if runtime is not None and runtime.prog is not None else None


def backend_of(runtime: Any) -> str:
    name = runtime.prog.config().arch.name
    return "cpu" if name in ("x64", "arm64") else name


def adopt(runtime: Any, adapter: vulkan.Adapter | None = None) -> Device:
    backend = backend_of(runtime)
    if backend == "cuda":
        return cuda.CudaDevice(runtime)
    if backend == "vulkan":
        adapter = adapter or vulkan.choose_adapter()
        return GraphicsDevice(runtime, backend, adapter.name, adapter.max_buffer)
    if backend == "metal":
        return GraphicsDevice(runtime, backend, "Apple GPU")
    if backend == "cpu":
        return CpuDevice(runtime)
    raise RuntimeError(f"The program started Taichi on {backend}, but taichi_canny needs cuda, vulkan, metal or cpu.")


def start(backend: str, *, real_gpu: bool) -> Device:
    """Start Taichi on exactly this backend, or raise a RuntimeError that says why not."""
    adapter = None
    with contextlib.ExitStack() as stack:
        if backend == "cuda":
            stack.enter_context(cuda.undisturbed_by_init())
        elif backend == "metal" and sys.platform != "darwin":
            raise RuntimeError("Metal exists only on macOS")
        elif backend == "vulkan":
            adapter = vulkan.choose_adapter()
            if real_gpu and adapter.kind == vulkan.SOFTWARE:
                raise RuntimeError(f"{adapter.name} is a software device")
        _init(backend, adapter)
    runtime = running_runtime()
    if backend_of(runtime) != backend:  # Taichi's C++ has a fallback of its own
        stop()
        raise RuntimeError("Taichi could not start it")
    return adopt(runtime, adapter)


def stop() -> None:
    import_taichi().reset()


def _init(backend: str, adapter: vulkan.Adapter | None) -> None:
    ti = import_taichi()
    from taichi._lib import core
    from taichi.lang import misc

    ti.set_logging_level(ti.ERROR)
    if backend == "cuda" and not core.with_cuda():
        raise RuntimeError("Taichi loads the driver as libcuda.so; link that name to libcuda.so.1 on the library path")
    if adapter:
        core.set_vulkan_visible_device(str(adapter.number))
    home = _cache_home()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = _environment(
        TI_SKIP_VERSION_CHECK="ON",  # or Taichi reports to its makers
        TI_ARCH=None,
        TI_LOG_LEVEL=os.environ.get("TI_LOG_LEVEL") or "error",
        TI_CPU_MAX_NUM_THREADS=os.environ.get("TI_CPU_MAX_NUM_THREADS") or str(cores),
        TI_OFFLINE_CACHE_FILE_PATH=os.environ.get("TI_OFFLINE_CACHE_FILE_PATH") or str(Path(home, "taichi_canny")),
        XDG_CACHE_HOME=home,
    )
    # Redirecting stdout instead would swallow what other threads print.
    misc.print = lambda *text: None
    try:
        with settings, _floating_point_mode_kept():
            ti.init(arch=getattr(ti, backend), enable_fallback=False)
    except RuntimeError:
        stop()
        raise
    finally:
        del misc.print
