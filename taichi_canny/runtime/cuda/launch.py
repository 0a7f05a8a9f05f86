"""Launching through the driver: one call for each task, with the arguments as the task's own parameter."""

import ctypes
from collections.abc import Callable
from ctypes import c_uint64
from typing import Any

from taichi_canny.runtime.cuda.driver import driver
from taichi_canny.runtime.cuda.modules import Module, Modules
from taichi_canny.runtime.device import Launcher, Stream
from taichi_canny.runtime.kernel import Call


class DriverLauncher:
    """If the variant has no module, it hands every launch to the launcher that `through_taichi` makes."""

    def __init__(self, modules: Modules, call: Call, through_taichi: Callable[[Call], Launcher]) -> None:
        self._modules, self._call, self._through_taichi = modules, call, through_taichi
        self._module: Module | None = None
        self._substitute: Launcher | None = None
        kernel, block = call.variant.kernel, call.argument_block()
        self._words = (c_uint64 * (len(block) // 8)).from_buffer_copy(block)
        self._parameters = c_uint64(ctypes.addressof(self._words))
        self._parameters_reference = ctypes.byref(self._parameters)
        self._addresses = [
            (offset // 8, memory.slot, memory.start)
            for offset, memory in zip(kernel.array_offsets, call.arrays, strict=True)
            if memory
        ]
        self._late: list[tuple[int, int]] = []
        if call.late:
            first, members = kernel.offsets[call.late[0]] // 8, call.late[1]
            self._late = [(first + word, 64 * word) for word in range((members + 1) // 2)]
        self._launch = driver().cuLaunchKernelEx

    def load(self) -> None:
        self._module = self._modules.get(self._call.variant)
        if self._module is None:
            self._substitute = self._substitute or self._through_taichi(self._call)
            self._substitute.load()

    def run(self, slots: list[Any], numbers: int, stream: Stream) -> None:
        if self._module is None:
            self.load()
        if (module := self._module) is None:
            assert self._substitute
            return self._substitute.run(slots, numbers, stream)
        if module.stream != stream.handle:
            module.launch_on(stream.handle)
        words = self._words  # the driver copies them at each launch
        for word, slot, start in self._addresses:
            words[word] = slots[slot] + start
        for word, shift in self._late:
            words[word] = numbers >> shift  # ctypes keeps the low 64 bits
        launch, parameters = self._launch, self._parameters_reference
        for config, function in module.tasks:
            if status := launch(config, function, parameters, None):
                driver().check(status, launch)
