"""Importing and starting Taichi without disturbing the program."""

import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from taichi_canny.runtime import host
from taichi_canny.runtime.compiler import cuda_start, offline_cache
from taichi_canny.runtime.compiler.address_space import far_gaps_closed
from taichi_canny.runtime.compiler.paths import spelled_for_taichi
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime, running
from taichi_canny.runtime.compiler.thread_pool import one_thread_a_core
from taichi_canny.runtime.compiler.tracing import undisturbed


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


def _with_a_cache_home() -> contextlib.AbstractContextManager[None]:
    """Taichi aborts if it makes a configuration where neither of these variables is set. Nothing is written there."""
    known = os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME")
    return _environment() if known else _environment(XDG_CACHE_HOME=tempfile.gettempdir())


def remove_private_cache() -> None:
    if folder := offline_cache.private_folder():
        if (runtime := running()) and runtime.cache_folder == spelled_for_taichi(folder):
            stop()  # or it would write the folder again as the interpreter ends
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def import_settings() -> Iterator[None]:
    with _with_a_cache_home(), _environment(ENABLE_TAICHI_HEADER_PRINT="False"):
        yield


def import_taichi() -> Any:
    with undisturbed(), import_settings():
        try:
            import taichi
        except ImportError as error:
            if "libX11" not in str(error):
                raise
            raise ImportError(
                "Taichi needs the system library libX11, even without a display. "
                "Install libx11-6 (Debian, Ubuntu) or libX11 (Fedora)."
            ) from error
    return taichi


def stop() -> None:
    if running():
        with undisturbed(), _with_a_cache_home():
            import_taichi().reset()


def running_or_started(backend: str, vulkan_adapter: int | None = None, **options: Any) -> TaichiRuntime:
    """Start Taichi on exactly this backend, or raise a RuntimeError that says why not."""
    if runtime := running():
        return runtime
    with undisturbed():
        try:
            _init(backend, vulkan_adapter, options)
            if not (runtime := running()) or runtime.backend != backend:  # Taichi's C++ has a fallback of its own
                raise RuntimeError("Taichi could not start it")
        except RuntimeError:
            stop()
            raise
    return runtime


def _init(backend: str, vulkan_adapter: int | None, options: dict[str, Any]) -> None:
    ti = import_taichi()
    from taichi._lib import core
    from taichi.lang import misc

    ti.set_logging_level(ti.ERROR)
    if backend == "cuda":
        cuda_start.prepare()
    if vulkan_adapter is not None:
        core.set_vulkan_visible_device(str(vulkan_adapter))
    if bitcode := spelled_for_taichi(Path(ti.__file__).parent / "_lib/runtime"):  # Python is often in the profile too
        core.set_lib_dir(bitcode)
    offline_cache.mend(Path(folder := offline_cache.writable_folder()))
    options = options | {"offline_cache_file_path": spelled_for_taichi(folder)}
    settings = _environment(
        TI_SKIP_VERSION_CHECK="ON",  # or Taichi reports to its makers
        TI_ARCH=None,
        TI_LOG_LEVEL=os.environ.get("TI_LOG_LEVEL") or "error",
        TI_CPU_MAX_NUM_THREADS=os.environ.get("TI_CPU_MAX_NUM_THREADS") or str(host.usable_cores()),
        TI_OFFLINE_CACHE_FILE_PATH=None,
    )
    # Redirecting stdout instead would swallow what other threads print.
    misc.print = lambda *text: None
    try:
        with settings, _with_a_cache_home(), _floating_point_mode_kept(), one_thread_a_core(), far_gaps_closed():
            ti.init(arch=getattr(ti, backend), enable_fallback=False, **options)
            ti.sync()  # or the program's first ordinary Taichi call, such as `to_numpy`, works only on this thread
    finally:
        del misc.print
