"""Importing and starting Taichi without disturbing the program, and adopting a runtime that it started itself."""

import atexit
import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from taichi_canny.runtime.compiler import rhi
from taichi_canny.runtime.cuda import device as cuda
from taichi_canny.runtime.cuda.driver import driver
from taichi_canny.runtime.device import CpuDevice, Device, GraphicsDevice
from taichi_canny.runtime.vulkan import adapters as vulkan
from taichi_canny.runtime.vulkan.device import DirectVulkanDevice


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


_private_caches: dict[int, str] = {}  # by process, so that a forked child leaves its parent's alone


@atexit.register
def _remove_private_cache() -> None:
    if folder := _private_caches.get(os.getpid()):
        runtime = running_runtime()
        if runtime and runtime.prog.config().offline_cache_file_path.startswith(folder):
            stop()  # or it would write the folder again as the interpreter ends
        shutil.rmtree(folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _cache_home() -> str:
    """A folder that can be written. Taichi aborts without one, or crashes at exit."""
    with contextlib.suppress(RuntimeError):  # there is no home
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        if _is_writable(home / "taichi_canny"):
            return str(home)
    if os.getpid() not in _private_caches:
        _private_caches[os.getpid()] = tempfile.mkdtemp(prefix="taichi_canny-")
    return _private_caches[os.getpid()]


@contextlib.contextmanager
def _alongside(work: Callable[[], object]) -> Iterator[None]:
    """Try `work` on another thread. An executor would refuse once the program's main thread has ended."""

    def attempt() -> None:
        with contextlib.suppress(Exception):
            work()

    thread = threading.Thread(target=attempt)
    with contextlib.suppress(RuntimeError):  # the system or the interpreter allows no more threads
        thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()


def import_taichi(meanwhile: Callable[[], object] = int) -> Any:
    """Import Taichi quietly. `meanwhile` runs on another thread, and its outcome is dropped."""
    if "taichi" not in sys.modules:
        quiet = _environment(ENABLE_TAICHI_HEADER_PRINT="False", XDG_CACHE_HOME=_cache_home())
        with quiet, warnings.catch_warnings(), _alongside(meanwhile):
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
    if backend in ("vulkan", "metal") and runtime.prog.get_snode_tree_size() == 0:
        # A kernel that was cached beside a tree of fields crashes a runtime that has none. This one is empty.
        import_taichi().FieldsBuilder().finalize(raise_warning=False)
    if backend == "cuda":
        return cuda.CudaDevice(runtime)
    if backend == "vulkan":
        adapter = adapter or vulkan.choose_adapter()
        if rhi.is_reachable():
            return DirectVulkanDevice(runtime, adapter.name, adapter.max_buffer)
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
            import_taichi(meanwhile=driver)  # each takes about as long as the other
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
    with _environment(XDG_CACHE_HOME=_cache_home()):  # the next configuration looks for its folder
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
    home, chosen = _cache_home(), os.environ.get("TI_OFFLINE_CACHE_FILE_PATH")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = _environment(
        TI_SKIP_VERSION_CHECK="ON",  # or Taichi reports to its makers
        TI_ARCH=None,
        TI_LOG_LEVEL=os.environ.get("TI_LOG_LEVEL") or "error",
        TI_CPU_MAX_NUM_THREADS=os.environ.get("TI_CPU_MAX_NUM_THREADS") or str(cores),
        TI_OFFLINE_CACHE_FILE_PATH=chosen if chosen and _is_writable(Path(chosen)) else str(Path(home, "taichi_canny")),
        XDG_CACHE_HOME=home,
    )
    # Redirecting stdout instead would swallow what other threads print.
    misc.print = lambda *text: None
    try:
        with settings, _floating_point_mode_kept():
            ti.init(arch=getattr(ti, backend), enable_fallback=False)
            ti.sync()  # or the program's first ordinary Taichi call, such as `to_numpy`, works only on this thread
    except RuntimeError:
        stop()
        raise
    finally:
        del misc.print
