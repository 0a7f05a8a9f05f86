"""Launching Taichi's compiled kernels straight through the CUDA driver, which costs far less than Taichi's launch."""

import ctypes
import functools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_char_p, c_ssize_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

from taichi_canny.runtime import ptx, symbols
from taichi_canny.runtime.cuda_driver import LIBRARY, driver
from taichi_canny.runtime.device import Device
from taichi_canny.runtime.launch import Launcher

MAJOR_CAPABILITY = 75  # a device attribute
# Taichi calls the driver through a table of pointers, which this variable points to.
_TAICHI_DRIVER = "_ZZN6taichi4lang10CUDADriver28get_instance_without_contextEvE8instance"
_TABLE_WORDS = 2048  # it is searched only as far as the entries that are wanted
_MAY_OVERLAP = ctypes.create_string_buffer(struct.pack("i4xi60x", 6, 1))  # programmatic stream serialisation, on


@dataclass
class _Module:
    """What Taichi would have given the driver for a kernel, and the tasks that were loaded from it instead."""

    texts: dict[int, bytes] = field(default_factory=dict)
    blocks: list[int] = field(default_factory=list)  # of each task
    tasks: list[tuple[Any, c_void_p]] = field(default_factory=list)  # a CUlaunchConfig and a function


@functools.cache
def _library() -> ctypes.CDLL:
    """Without argument types or checks, and keeping the GIL, as Taichi's launches do."""
    return ctypes.PyDLL(LIBRARY)


def launches_directly(device: Device) -> bool:
    """Taichi's bounds checks and its profiler work only in its own launches."""
    config = device.owner.prog.config()
    if device.backend != "cuda" or config.debug or config.check_out_of_bound or config.kernel_profiler:
        return False
    return hasattr(_library(), "cuLaunchKernelEx") and bool(symbols.addresses(_TAICHI_DRIVER))


def _intercept(first_launch: Callable[[], None], module: _Module) -> None:
    """Let Taichi finish compiling a kernel, but keep the code and the launches from the driver.

    Every callable here is built in, so no bytecode runs while the table is changed. Neither another thread nor a
    signal handler can then meet the stand-ins.
    """
    (variable,) = symbols.addresses(_TAICHI_DRIVER)
    table = (c_uint64 * _TABLE_WORDS).from_address(c_uint64.from_address(variable).value)
    stand_ins = {
        # They return None, which as a pointer is 0: success.
        "cuModuleLoadDataEx": ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)(module.texts.__setitem__),
        "cuModuleGetFunction": _library().cuCtxGetCurrent,  # any handle will do
        "cuLaunchKernel": ctypes.CFUNCTYPE(c_void_p, c_ssize_t, c_uint)(module.blocks.insert),  # at the handle: last
    }
    swaps, restores = [], []
    for name, stand_in in stand_ins.items():
        real = symbols.pointer_to(_library()[name])
        entry = operator.indexOf(table, real)
        swaps.append(functools.partial(table.__setitem__, entry, symbols.pointer_to(stand_in)))
        restores.append(functools.partial(table.__setitem__, entry, real))
    run = operator.methodcaller("__call__")
    try:
        list(map(run, [*swaps, first_launch, *restores]))
    finally:
        list(map(run, restores))


def _load_tasks(module: _Module, argument_bytes: int) -> list[tuple[Any, c_void_p]]:
    cuda, (text,) = driver(), module.texts.values()
    overlap = cuda.attribute(MAJOR_CAPABILITY) >= 9
    loaded = cuda.get(c_void_p, cuda.cuModuleLoadData, ptx.adapt(text.decode(), argument_bytes, overlap).encode())
    tasks = []
    for (name, block), blocks in zip(ptx.tasks_of(text.decode()), module.blocks, strict=True):
        # No shared memory, and the legacy stream.
        fields = (blocks, 1, 1, block, 1, 1, 0, 0, ctypes.addressof(_MAY_OVERLAP), overlap)
        function = cuda.get(c_void_p, cuda.cuModuleGetFunction, loaded, name.encode())
        tasks.append((byref(ctypes.create_string_buffer(struct.pack("7IPPI4x", *fields))), c_void_p(function)))
    return tasks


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
        self._launch_task = _library().cuLaunchKernelEx

    def _layout(self) -> tuple[dict[tuple[int, ...], int], int]:
        """The byte at which each argument starts, and their size. Taichi lays them out as a C struct."""
        import taichi as ti

        from taichi_canny.runtime.records import Record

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
        module.tasks = module.tasks or _load_tasks(module, ctypes.sizeof(self._words))
        parameters = (c_void_p * 1)(ctypes.addressof(self._words))
        self._calls = [(*task, parameters, None) for task in module.tasks]

    def __call__(self, slots: Sequence[Any], numbers: int) -> None:
        if not self._calls:
            self.load()
        words = self._words  # the driver copies them at each launch
        for word, slot, start in self._addresses:
            words[word] = slots[slot] + start
        for word, shift in self._numbers:
            words[word] = numbers >> shift  # ctypes keeps the low 64 bits
        for call in self._calls:
            if status := self._launch_task(*call):
                driver().check(status, self._launch_task)
