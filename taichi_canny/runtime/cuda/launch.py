"""Launching Taichi's compiled kernels straight through the CUDA driver, which costs far less than Taichi's launch."""

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_ssize_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

from taichi_canny.runtime.compiler import symbols
from taichi_canny.runtime.compiler.launch import Launcher
from taichi_canny.runtime.cuda import ptx
from taichi_canny.runtime.cuda.driver import LEGACY_STREAM, LIBRARY, driver
from taichi_canny.runtime.device import Device

MAJOR_CAPABILITY = 75  # a device attribute
# Taichi calls the driver through a table of pointers, which this variable points to.
_TAICHI_DRIVER = "_ZZN6taichi4lang10CUDADriver28get_instance_without_contextEvE8instance"
_TABLE_WORDS = 492
_FIRST_LAUNCH = ("cuModuleLoadDataEx", "cuModuleGetFunction", "cuLaunchKernel")
_MAY_OVERLAP = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))  # programmatic stream serialisation, on


@dataclass
class _Module:
    """What Taichi would have given the driver for a kernel, and the tasks that were loaded from it instead."""

    texts: dict[int, bytes] = field(default_factory=dict)
    blocks: list[int] = field(default_factory=list)  # of each task
    tasks: list[tuple[Any, c_void_p]] = field(default_factory=list)  # a CUlaunchConfig and a function
    arguments: int = 0  # the device memory that they are copied to, if the tasks do not take them as their parameter


@functools.cache
def _library() -> ctypes.CDLL:
    """Without argument types or checks, and keeping the GIL, as Taichi's launches do."""
    return ctypes.PyDLL(LIBRARY)


@functools.cache
def _entries() -> dict[str, c_void_p]:
    """Taichi's pointers to the driver functions of a first launch. Empty where a profiler has redirected them."""
    variable = symbols.addresses(_TAICHI_DRIVER)
    if not variable or not hasattr(_library(), "cuLaunchKernelEx"):
        return {}
    start = c_uint64.from_address(variable[0]).value
    table = list((c_uint64 * _TABLE_WORDS).from_address(start))
    wanted = {name: symbols.pointer_to(_library()[name]) for name in _FIRST_LAUNCH}
    if not set(wanted.values()) <= set(table):
        return {}
    return {name: c_void_p.from_address(start + 8 * table.index(real)) for name, real in wanted.items()}


def launches_directly(device: Device) -> bool:
    """Taichi's bounds checks and its profiler work only in its own launches."""
    config = device.owner.prog.config()
    watched = config.debug or config.check_out_of_bound or config.kernel_profiler
    return device.backend == "cuda" and not watched and bool(_entries())


def _intercept(first_launch: Callable[[], None], module: _Module) -> None:
    """Let Taichi finish compiling a kernel, but keep the code and the launches from the driver.

    Every callable here is built in, so no bytecode runs while the table is changed. Neither another thread nor a
    signal handler can then meet the stand-ins.
    """
    stand_ins = (  # the callbacks return None, which as a pointer is 0: success
        ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(module.texts.__setitem__),
        _library().cuCtxGetCurrent,  # any handle will do for a function
        ctypes.CFUNCTYPE(c_void_p, c_ssize_t, c_uint)(module.blocks.insert),  # at that handle, which is past the end
    )
    swaps, restores = [], []
    for entry, stand_in in zip(_entries().values(), stand_ins, strict=True):
        swaps.append(functools.partial(setattr, entry, "value", symbols.pointer_to(stand_in)))
        restores.append(functools.partial(setattr, entry, "value", entry.value))
    run = operator.methodcaller("__call__")
    try:
        list(map(run, [*swaps, first_launch, *restores]))
    finally:
        list(map(run, restores))


def _load_tasks(module: _Module, argument_bytes: int) -> None:
    cuda, (text,) = driver(), map(bytes.decode, module.texts.values())
    overlap, changed = cuda.attribute(MAJOR_CAPABILITY) >= 9, ptx.with_arguments(text, argument_bytes)
    if changed is None:
        module.arguments = cuda.get(c_void_p, cuda.cuMemAlloc, argument_bytes)
    final = ptx.with_overlap(changed or text) if overlap else changed or text
    loaded, tasks = cuda.get(c_void_p, cuda.cuModuleLoadData, final.encode()), []
    for (name, block), blocks in zip(ptx.tasks_of(text), module.blocks, strict=True):
        # No shared memory, and the legacy stream.
        fields = (blocks, 1, 1, block, 1, 1, 0, 0, ctypes.addressof(_MAY_OVERLAP), overlap)
        function = cuda.get(c_void_p, cuda.cuModuleGetFunction, loaded, name.encode())
        tasks.append((byref(ctypes.create_string_buffer(struct.pack("7IPPI4x", *fields))), c_void_p(function)))
    module.tasks = tasks


class DirectLauncher(Launcher):
    """For kernels that need nothing of Taichi's runtime: no fields, and no loop bounds that a task computes."""

    def __init__(self, device: Device, kernel: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__(device, kernel, arguments)
        places, nbytes = self._layout()
        self._words = (c_uint64 * -(-nbytes // 8))()
        for path, bits in self._scalars:
            self._words[places[path] // 8] |= bits << 8 * (places[path] % 8)
        self._addresses = [(places[path] // 8, slot, start) for path, slot, start, _, _ in self._pointers]
        self._numbers = [(places[path] // 8, shift) for path, shift in self._late]
        self._calls: list[tuple[Any, ...]] = []

    def _layout(self) -> tuple[dict[tuple[int, ...], int], int]:
        """The byte at which each argument starts, and their size. Taichi lays them out as a C struct."""
        import taichi as ti

        from taichi_canny.runtime.compiler.records import Record

        kinds = [each.annotation for each in self._kernel._primal.arguments]
        places: dict[tuple[int, ...], int] = {}
        end = 0
        for position, kind in enumerate(kind for kind in kinds if not isinstance(kind, ti.template)):
            start = -(-end // 8) * 8
            if isinstance(kind, ti.types.ndarray):  # its length, and then its address
                places[position,], end = start + 8, start + 16
            elif isinstance(kind, Record):
                places |= {(position, index): start + 8 * index for index in range(len(kind.words))}
                end = start + 8 * len(kind.words)
            else:
                places[position,], end = end, end + 4
        return places, end

    def load(self) -> None:
        traced, compiled = self.prepare()
        module = self._device.loaded.setdefault(compiled, _Module())
        if not module.texts:
            launch = self._device.owner.prog.launch_kernel
            _intercept(functools.partial(launch, compiled, traced.make_launch_context()), module)
        nbytes, calls = ctypes.sizeof(self._words), list[Any]()
        if not module.tasks:
            _load_tasks(module, nbytes)
        parameter = self._words
        if module.arguments:  # the parameter is then Taichi's context, of which only the first word is read
            parameter = (c_uint64 * 4)(module.arguments)
            copy = c_void_p(module.arguments), self._words, ctypes.c_size_t(nbytes), LEGACY_STREAM
            calls.append((_library().cuMemcpyHtoDAsync_v2, copy))
        parameters = ctypes.pointer(ctypes.pointer(parameter))
        self._calls = [*calls, *((_library().cuLaunchKernelEx, (*task, parameters, None)) for task in module.tasks)]

    def __call__(self, slots: Sequence[Any], numbers: int) -> None:
        if not self._calls:
            self.load()
        words = self._words  # the driver copies them at each launch
        for word, slot, start in self._addresses:
            words[word] = slots[slot] + start
        for word, shift in self._numbers:
            words[word] = numbers >> shift  # ctypes keeps the low 64 bits
        for function, arguments in self._calls:
            if status := function(*arguments):
                driver().check(status, function)
