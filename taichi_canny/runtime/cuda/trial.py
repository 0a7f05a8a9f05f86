"""The known-answer check, as the compiler's process runs it before the program does.

That process has the kernels and a context already, so CUDA needs no child of its own for `runtime/rehearsal.py`'s job.
"""

import os
from collections.abc import Callable

from taichi_canny.runtime.cuda.compiler_process import CompilerProcess, Task
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.kernel import Variant

Compile = Callable[[Variant], tuple[str, list[Task]]]


class _ThisProcess(CompilerProcess):
    def __init__(self, compile_here: Compile) -> None:
        self._compile_here = compile_here

    def start_early(self) -> None:
        """It is running."""

    def compile(self, variant: Variant) -> tuple[str, list[Task]]:
        return self._compile_here(variant)


class _TrialDevice(CudaDevice):
    def _is_watched(self) -> bool:
        """Taichi's profiler is on in this process, but the launches on trial are the direct ones."""
        return False


def run(check: Callable[[CudaDevice], bool], compile_here: Compile) -> None:
    """Whether the answer is right is for the program's own check to judge."""
    os.environ["TI_OFFLINE_CACHE"] = "0"  # only the program knows where its cache is
    check(device := _TrialDevice(0, _ThisProcess(compile_here)))
    device.empty_cache()
