"""Taichi's own launch, by its lowest route, which checks nothing and costs a third of an ordinary call."""

import functools
from collections.abc import Callable
from typing import Any

from taichi_canny.runtime.compiler.taichi_runtime import NUMPY_TYPES, TaichiRuntime
from taichi_canny.runtime.kernel import Array, Call, Kernel, Number

Path = tuple[int, ...]  # Taichi's name for an argument: its position among those that are no constants, and its word


@functools.cache
def _words_of(kernel: Kernel, word_bytes: int) -> list[tuple[str, Path, slice]]:
    """Each word that Taichi takes numbers in: its parameter, its path, and where it lies in the argument block."""
    words: list[tuple[str, Path, slice]] = []
    for position, (name, start) in enumerate(kernel.offsets.items()):
        if isinstance(kind := kernel.parameters[name], Number):
            words.append((name, (position,), slice(start, start + 4)))
        elif not isinstance(kind, Array):
            starts = range(start, start + 4 * len(kind.members), word_bytes)
            words += [(name, (position, index), slice(at, at + word_bytes)) for index, at in enumerate(starts)]
    return words


@functools.cache
def _arrays_of(kernel: Kernel) -> list[tuple[Path, Array]]:
    kinds = enumerate(kernel.parameters[name] for name in kernel.offsets)
    return [((position,), kind) for position, kind in kinds if isinstance(kind, Array)]


class TaichiLauncher:
    """On Vulkan and Metal, `placeholder` is bound to the unused arrays, and `launched` is told of each launch."""

    def __init__(
        self, runtime: TaichiRuntime, call: Call, placeholder: Any = None, launched: Callable[[], None] | None = None
    ) -> None:
        self._runtime, self._variant, self._placeholder, self._launched = runtime, call.variant, placeholder, launched
        self._compiled: tuple[Any, Any] | None = None
        self._context: Any = None
        kernel, word_bytes = call.variant.kernel, 8 if placeholder is None else 4
        block, words = kernel.argument_block(call.numbers), _words_of(kernel, word_bytes)
        # A new context's arguments are all 0, and setting a word takes half a microsecond.
        self._numbers = [(path, bits) for _, path, at in words if (bits := int.from_bytes(block[at], "little"))]
        late, members = call.late or (None, 0)
        shifts = range(0, 32 * members, 8 * word_bytes)
        self._late = list(zip([path for name, path, _ in words if name == late], shifts, strict=False))
        self._word_mask = 256**word_bytes - 1
        self._unused: list[Path] = []
        self._buffers: list[tuple[Path, int]] = []
        self._pointers: list[tuple[Path, int, int, int, tuple[int, ...]]] = []
        for (path, kind), memory in zip(_arrays_of(kernel), call.arrays, strict=True):
            if memory is None:
                self._unused += [path] * (placeholder is not None)
            elif memory.start is None:
                self._buffers.append((path, memory.slot))
            else:  # only bounds checks read the shape, and passing it takes time
                itemsize = NUMPY_TYPES[call.variant.dtype_of(kind)].itemsize
                shape = (memory.nbytes // itemsize,) if runtime.checks_bounds else ()
                self._pointers.append((path, memory.slot, memory.start, memory.nbytes, shape))

    def load(self) -> None:
        self._runtime.load(self._variant)

    def run(self, slots: list[Any], numbers: int, stream: object) -> None:
        if self._compiled is None:
            self._compiled = self._runtime.compiled(self._variant)
            if self._variant not in self._runtime.loaded:
                with self._runtime.loading(self._variant):
                    return self.run(slots, numbers, stream)
        traced, compiled = self._compiled
        context = self._context or self._new_context(traced)
        for path, slot, start, nbytes, shape in self._pointers:
            context.set_arg_external_array_with_shape(path, slots[slot] + start, nbytes, shape, 0)
        for path, slot in self._buffers:
            context.set_arg_ndarray(path, slots[slot])
        for path, shift in self._late:
            context.set_struct_arg_uint(path, numbers >> shift & self._word_mask)
        self._runtime.owner.prog.launch_kernel(compiled, context)
        if self._launched:
            self._launched()

    def _new_context(self, traced: Any) -> Any:
        """With the arguments that never change. A launch on CUDA alters it, so there it is used once."""
        context = traced.make_launch_context()
        for path in self._unused:
            context.set_arg_ndarray(path, self._placeholder)
        set_bits = context.set_struct_arg_uint
        for path, bits in self._numbers:
            set_bits(path, bits)
        if self._runtime.backend != "cuda":
            self._context = context
        return context
