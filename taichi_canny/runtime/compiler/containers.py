"""What can be done with a caller's `ti.ndarray` or `ti.field` only through Taichi's private API."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime, running
from taichi_canny.runtime.kernel import Kernel

_runtimes: weakref.WeakKeyDictionary[Any, TaichiRuntime | None] = weakref.WeakKeyDictionary()


def is_stale(container: Any) -> bool:
    """Whether it was first seen under an earlier runtime. Taichi keeps no record, and would crash."""
    runtime = _runtimes.setdefault(container, running())
    return runtime is None or runtime.has_ended


def disarm_stale() -> None:
    """The finaliser of an ended runtime's ndarray would free whatever the new runtime has put at its address."""
    for container in list(_runtimes):
        if is_stale(container) and is_ndarray(container):
            container.arr = None


def is_ndarray(container: Any) -> bool:
    return isinstance(container, sys.modules["taichi"].Ndarray)


def is_placed(container: Any) -> bool:
    """False for a field that was made without a shape, until it is placed."""
    members = getattr(container, "vars", ())
    return all(member.ptr.snode() is not None for member in members)


def dtype_name(container: Any) -> str:
    short = container.dtype.to_string()
    return {"u": "uint", "i": "int", "f": "float"}.get(short[0], short[0]) + short[1:]


def address_of(array: Any) -> int:
    """An ndarray's address, on CUDA and the CPU."""
    runtime = running()
    assert runtime
    return runtime.owner.prog.get_ndarray_data_ptr_as_int(array.arr)


def cell_shape(container: Any) -> tuple[int, ...]:
    """The shape of one cell, as a kernel indexes it."""
    if is_ndarray(container):
        return tuple(container.element_shape)
    return (container.n, container.m)[: container.ndim] if hasattr(container, "n") else ()


def prepare_copy(
    runtime: TaichiRuntime, kernel: Kernel, container: Any, flat: Any, length: int, store: bool
) -> Callable[[], None]:
    """The launch of a kernel of `kernels.taichi_containers`. `flat` is the address or buffer of `length` samples."""
    dtype, cell = np.dtype(dtype_name(container)), cell_shape(container)
    origin = (() if is_ndarray(container) else tuple(container.snode.ptr.offset)) or (0,) * len(container.shape)
    # A field is compiled into its kernel, and Taichi then keeps it alive.
    key = (kernel, is_ndarray(container) or id(container), dtype, origin, cell, store)
    if key not in runtime.kernels:
        runtime.compile(key, kernel, [container, np.zeros(1, dtype), origin, cell, store])
    traced, compiled = runtime.kernels[key]
    context, path = traced.make_launch_context(), (int(is_ndarray(container)),)
    if is_ndarray(container):
        context.set_arg_ndarray((0,), container.arr)
    if isinstance(flat, int):
        context.set_arg_external_array_with_shape(path, flat, length * dtype.itemsize, (length,), 0)
    else:
        context.set_arg_ndarray(path, flat)

    def launch() -> None:
        with runtime.loading(key):
            runtime.owner.prog.launch_kernel(compiled, context)

    return launch


def refuse_as_kernel_argument() -> None:
    """For an image's `dtype` and hash, which Taichi reads from a kernel's arguments. Its own errors would mislead."""
    if sys._getframe(2).f_globals.get("__name__") == "taichi.lang.kernel_impl":
        raise TypeError("A ti.kernel cannot take a tc.Image. Pass image.to_taichi() as a ti.types.ndarray().")
