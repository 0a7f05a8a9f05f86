"""From a variant to code on a GPU: compiled once by a child process, cached on disk, and loaded through the driver."""

import ctypes
import json
import logging
from ctypes import POINTER, byref, c_int, c_uint, c_void_p
from typing import Any, NamedTuple

from taichi_canny.runtime import cache
from taichi_canny.runtime.cuda import ptx
from taichi_canny.runtime.cuda.compiler_process import CompilerProcess, Task
from taichi_canny.runtime.cuda.driver import Gpu, driver
from taichi_canny.runtime.kernel import Variant

TAICHI_VERSION = "1.7.4"  # as pinned
NEWEST_TARGET = 86  # Taichi compiles for this on every later GPU
_OVERLAP_CAPABILITY = 90
_PROGRAMMATIC_STREAM_SERIALIZATION = 6

logger = logging.getLogger("taichi_canny")


class Artifact(NamedTuple):
    """All that a launch needs of a compiled variant. The layout of its arguments is the kernel's `block`."""

    code: str  # PTX
    tasks: list[Task]


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(_LaunchAttribute)),
        ("attribute_count", c_uint),
    )


_MAY_OVERLAP = ctypes.pointer(_LaunchAttribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))


class Module:
    """An artifact in the current context. `tasks` has the first two arguments of each `cuLaunchKernelEx`."""

    def __init__(self, artifact: Artifact, overlaps: bool) -> None:
        cuda = driver()
        loaded = cuda.get(c_void_p, cuda.cuModuleLoadData, artifact.code.encode())
        self.stream = 0
        self._configs = [
            _LaunchConfig((blocks, 1, 1), (size, 1, 1), 0, 0, _MAY_OVERLAP, overlaps)
            for _, blocks, size in artifact.tasks
        ]
        self.tasks: list[tuple[Any, c_void_p]] = [
            (byref(config), c_void_p(cuda.get(c_void_p, cuda.cuModuleGetFunction, loaded, name.encode())))
            for config, (name, _, _) in zip(self._configs, artifact.tasks, strict=True)
        ]

    def launch_on(self, stream: int) -> None:
        self.stream = 0  # until every task has the new one
        for config in self._configs:
            config.stream = stream
        self.stream = stream


class Modules:
    """The modules of one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        self.compiler = CompilerProcess(gpu.ordinal)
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
                return Module(artifact, self._overlaps)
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
        key = f"taichi {TAICHI_VERSION}, sm_{self._target}, overlaps {self._overlaps}: {variant}"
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
