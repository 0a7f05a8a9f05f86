"""Launching kernels by Taichi's lowest route, which checks nothing and costs a third as much."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.runtime.compiler import tracing
from taichi_canny.runtime.device import Device, GraphicsDevice


class Memory(NamedTuple):
    """An array argument: `nbytes` from `start` bytes past the address in a slot, or the whole ndarray in it."""

    slot: int
    start: int | None = None
    nbytes: int = 0
    dtype: str = "uint32"  # for a parameter that takes any


class Late(NamedTuple):
    """A record whose first `members` come with each call, as the 32-bit digits of one number, lowest first."""

    members: int


class Launcher:
    """A kernel with its arguments worked out, so that a call only fills in addresses. It compiles on first use.

    `arguments` maps parameter names to a `Memory`, a `ti.ndarray`, an integer, a `Late`, a mapping of a record's
    members, or a template's value. Numbers left out are 0, and arrays left out must not be used.
    """

    def __init__(self, device: Device, kernel: Any, arguments: Mapping[str, Any]) -> None:
        import taichi as ti
        from taichi.lang.util import to_numpy_type

        from taichi_canny.runtime.compiler.records import Record, bits_of

        self._device, self._kernel = device, kernel
        self._examples: list[Any] = []
        self._scalars: list[tuple[tuple[int, ...], int]] = []
        self._late: list[tuple[tuple[int, ...], int]] = []
        self._pointers: list[tuple[tuple[int], int, int, int, tuple[int, ...]]] = []
        self._ndarrays: list[tuple[tuple[int], int]] = []
        self._fixed: list[tuple[tuple[int], Any]] = []
        self._compiled: tuple[Any, Any] | None = None
        self._context: Any = None
        parameters = kernel._primal.arguments
        if unknown := set(arguments) - {parameter.name for parameter in parameters}:
            raise TypeError(f"{kernel.__name__} has no parameters {sorted(unknown)}")
        variant, position = [kernel], 0
        for parameter in parameters:
            kind, value = parameter.annotation, arguments.get(parameter.name)
            if isinstance(kind, ti.template):
                self._examples.append(value)
                variant.append(id(value) if isinstance(value, ti.Field) else value)
                continue
            if isinstance(value, ti.Ndarray):
                self._examples.append(value)
                variant.append((value.dtype.to_string(), len(value.shape), value.element_shape))
                self._fixed.append(((position,), value.arr))
            elif isinstance(kind, ti.types.ndarray):
                dtype = np.dtype(
                    to_numpy_type(kind.dtype) if kind.dtype is not None else arguments[parameter.name].dtype
                )
                self._examples.append(np.zeros(1, dtype))
                variant.append(dtype)
                self._bind_array((position,), value, dtype.itemsize)
            elif isinstance(kind, Record):
                self._examples.append(None)
                self._bind_record(position, kind, value or {})
            else:
                self._examples.append(None)
                self._scalars += [((position,), bits_of(kind, value))] if value else []
            position += 1
        self._variant = tuple(variant)

    def _bind_array(self, path: tuple[int], memory: Memory | None, itemsize: int) -> None:
        if memory is None:
            if isinstance(self._device, GraphicsDevice):
                self._fixed.append((path, self._device.placeholder))
        elif memory.start is None:
            self._ndarrays.append((path, memory.slot))
        else:
            # Only bounds checks read the shape, and passing it takes time.
            checked = self._device.owner.prog.config().check_out_of_bound
            shape = (memory.nbytes // itemsize,) if checked else ()
            self._pointers.append((path, memory.slot, memory.start, memory.nbytes, shape))

    def _bind_record(self, position: int, record: Any, values: Mapping[str, Any] | Late) -> None:
        from taichi_canny.runtime.compiler.records import bits_of

        if isinstance(values, Late):
            words = -(-values.members // record.per_word)
            self._late = [((position, index), 32 * record.per_word * index) for index in range(words)]
            self._word_mask = 2 ** (32 * record.per_word) - 1
            return
        for index, names in enumerate(record.words):
            bits = sum(bits_of(record.fields[name], values.get(name) or 0) << 32 * k for k, name in enumerate(names))
            if bits:  # a new context's arguments are all 0
                self._scalars.append(((position, index), bits))

    def prepare(self) -> tuple[Any, Any]:
        kernels = self._device.kernels
        if self._variant not in kernels:
            kernels[self._variant] = tracing.compile_kernel(self._device, self._kernel, self._examples)
        self._compiled = compiled = kernels[self._variant]
        return compiled

    def load(self) -> None:
        """Finish compiling, which Taichi does at a kernel's first launch, by a launch over no items."""
        traced, compiled = self.prepare()
        if compiled not in self._device.loaded:
            self._device.owner.prog.launch_kernel(compiled, traced.make_launch_context())
            self._device.loaded[compiled] = None

    def __call__(self, slots: Sequence[Any], numbers: int) -> None:
        traced, compiled = self._compiled or self.prepare()
        context = self._context or self._new_context(traced)
        for path, slot, start, nbytes, shape in self._pointers:
            context.set_arg_external_array_with_shape(path, slots[slot] + start, nbytes, shape, 0)
        for path, slot in self._ndarrays:
            context.set_arg_ndarray(path, slots[slot])
        for where, shift in self._late:
            context.set_struct_arg_uint(where, numbers >> shift & self._word_mask)
        self._device.owner.prog.launch_kernel(compiled, context)

    def _new_context(self, traced: Any) -> Any:
        """With the arguments that never change. Launches on CUDA and the CPU alter it, so there it is used once."""
        context = traced.make_launch_context()
        for path, array in self._fixed:
            context.set_arg_ndarray(path, array)
        set_bits = context.set_struct_arg_uint
        for where, bits in self._scalars:
            set_bits(where, bits)
        if isinstance(self._device, GraphicsDevice):
            self._context = context
        return context
