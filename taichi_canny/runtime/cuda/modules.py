"""From a variant to code on a GPU: compiled once by a child process, cached on disk, and loaded through the driver."""

import json
import logging

from taichi_canny.runtime import cache
from taichi_canny.runtime.cuda import ptx
from taichi_canny.runtime.cuda.compiler_process import CompilerProcess
from taichi_canny.runtime.cuda.driver import Gpu, driver
from taichi_canny.runtime.cuda.launch import Artifact, Module
from taichi_canny.runtime.kernel import Variant

NEWEST_TARGET = 86  # Taichi compiles for this on every later GPU
_OVERLAP_CAPABILITY = 90

logger = logging.getLogger("taichi_canny")


class Modules:
    """The modules of one GPU."""

    def __init__(self, gpu: Gpu, compiler: CompilerProcess) -> None:
        self.compiler = compiler
        self._target, self._overlaps = min(gpu.capability, NEWEST_TARGET), gpu.capability >= _OVERLAP_CAPABILITY
        self._loaded: dict[Variant, Module | None] = {}
        self._no_child: Exception | None = None
        self.are_used = driver().cuLaunchKernelEx is not None
        self.all_loaded = True

    def get(self, variant: Variant) -> Module | None:
        """None if it cannot be compiled or loaded this way, and so is left to Taichi's own launch."""
        try:
            return self._loaded[variant] if self.are_used else None
        except KeyError:
            self._loaded[variant] = self._load(variant)
        return self._loaded[variant]

    def _load(self, variant: Variant) -> Module | None:
        try:
            artifact = self._artifact(variant)
            with driver().beside_capture():
                return Module(artifact, variant.kernel.block.size, self._overlaps)
        except (RuntimeError, ChildProcessError) as error:
            self._warn(error)
            return None

    def give_up(self, reason: str) -> None:
        self.are_used = False
        self._warn(reason)

    def _warn(self, reason: object) -> None:
        if self.all_loaded:
            logger.warning("taichi_canny launches some kernels through Taichi, which is slower: %s", reason)
        self.all_loaded = False

    def _artifact(self, variant: Variant) -> Artifact:
        key = f"taichi {cache.TAICHI_VERSION}, sm_{self._target}, overlaps {self._overlaps}: {variant}"
        if stored := cache.read(key):
            return Artifact(*json.loads(stored))
        if self._no_child:  # each try would cost a second
            raise self._no_child
        try:
            code, tasks = self.compiler.compile(variant)
        except ChildProcessError as error:
            self._no_child = error
            raise
        code = ptx.with_arguments(ptx.require_target(code, self._target), variant.kernel.block.size)
        artifact = Artifact(ptx.with_overlap(code) if self._overlaps else code, tasks)
        cache.write(key, json.dumps(artifact).encode())
        return artifact
