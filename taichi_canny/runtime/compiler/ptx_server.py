"""The program that compiles kernels to PTX for another process, which then needs no Taichi of its own.

It reads pickled requests from its standard input and answers each on its standard output, until the input ends.
Before a driver's first use, one of them is to run its trial (`runtime/cuda/trial.py`).
"""

import contextlib
import functools
import importlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from taichi_canny.runtime import cache
from taichi_canny.runtime.compiler import startup
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime
from taichi_canny.runtime.cuda.driver import HAS_MEMORY_POOLS, Gpu
from taichi_canny.runtime.kernel import Variant

_answers: dict[Any, tuple[str, list[Any]]] = {}  # by compiled kernel


@contextlib.contextmanager
def _in_empty_folder() -> Iterator[None]:
    """Taichi writes PTX only to the working directory."""
    with tempfile.TemporaryDirectory(prefix="taichi_canny-ptx-") as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(os.pardir)


@functools.cache
def _taichi() -> TaichiRuntime:
    with _in_empty_folder():
        os.environ["TI_OFFLINE_CACHE_FILE_PATH"] = os.getcwd()  # it caches nothing, and must leave no folder behind
        if not Gpu(0).attribute(HAS_MEMORY_POOLS):  # Taichi would then set 1 GiB aside for arrays, and this has none
            os.environ["TI_DEVICE_MEMORY_GB"] = str(2**-6)
        # Only its profiler tells the size of a task's grid.
        return startup.running_or_started("cuda", print_kernel_asm=True, kernel_profiler=True, offline_cache=False)


def _answer(source_digest: str, request: str, *details: Any) -> object:
    if source_digest != cache.source_digest():
        raise RuntimeError("the package has changed on disk since the program started")
    _taichi()  # which is all that "start" asks for
    if request == "compile":
        module, name, constants = details
        return _compile(Variant(_named(module, name), constants))
    if request == "rehearse":
        from taichi_canny.runtime.cuda import trial  # few starts need it

        trial.run(_named(*details), _compile)
    return None


def _named(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _compile(variant: Variant) -> tuple[str, list[Any]]:
    """The PTX, and for each task in order its name, its blocks and their size."""
    runtime = _taichi()
    # Variants that trace to the same code share one compiled kernel, whose PTX Taichi writes only once.
    _, compiled = runtime.compiled(variant)
    if compiled not in _answers:
        _answers[compiled] = _load(runtime, variant)
    return _answers[compiled]


def _load(runtime: TaichiRuntime, variant: Variant) -> tuple[str, list[Any]]:
    prog = runtime.owner.prog
    prog.clear_kernel_profiler()
    with _in_empty_folder():
        runtime.load(variant)
        (text,) = (path.read_text() for path in Path().glob("*.ptx"))
    prog.sync_kernel_profiler()
    tasks = [(record.name, record.grid_size, record.block_size) for record in prog.get_kernel_profiler_records()]
    return text.rstrip("\0"), tasks


def _import_taichi_while_cuda_starts() -> None:
    """Each takes about as long. The environment is set first, since changing it can crash a thread that reads it."""
    with startup.import_settings(), ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: Gpu(0).context)
        importlib.import_module("taichi")


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Taichi prints
    with contextlib.suppress(Exception):  # the first request tries again, and reports the cause
        _import_taichi_while_cuda_starts()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        try:
            answer = _answer(*pickle.load(sys.stdin.buffer))
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, answers)
        answers.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
