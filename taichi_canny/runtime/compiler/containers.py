"""What can be learned of a caller's `ti.ndarray` or `ti.field` only through Taichi's private API."""

import sys
import weakref
from typing import Any

from taichi_canny.runtime.device import Device, GraphicsDevice

_runtimes: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def belongs_to(container: Any, device: Device) -> bool:
    """False for one that was first seen under an earlier runtime. Taichi keeps no record, and would crash."""
    return _runtimes.setdefault(container, device.owner) is device.owner


def is_placed(container: Any) -> bool:
    """False for a field that was made without a shape, until it is placed."""
    members = getattr(container, "vars", ())
    return all(member.ptr.snode() is not None for member in members)


def disarm_stale() -> None:
    """The finaliser of an ended runtime's ndarray would free whatever the new runtime has put at its address."""
    for container, runtime in list(_runtimes.items()):
        if runtime.prog is None and hasattr(container, "arr"):
            container.arr = None


def keep_until_wait(array: Any, nbytes: int, device: GraphicsDevice) -> None:
    """Hold an ndarray that is about to be launched on: Taichi never frees one that is dropped before the next wait."""
    loans = device.borrowed
    if id(array) not in loans:
        if len(loans) >= device.DRAIN_LAUNCHES or sum(size for _, size in loans.values()) >= device.DRAIN_BYTES:
            device.wait()
        loans[id(array)] = array, nbytes


def dtype_name(container: Any) -> str:
    short = container.dtype.to_string()
    return {"u": "uint", "i": "int", "f": "float"}.get(short[0], short[0]) + short[1:]


def address_of(array: Any, device: Device) -> int:
    """An ndarray's address, on CUDA and the CPU."""
    return device.owner.prog.get_ndarray_data_ptr_as_int(array.arr)


def cell_shape(container: Any) -> tuple[int, ...]:
    """The shape of one cell, as a kernel indexes it."""
    if hasattr(container, "element_shape"):
        return tuple(container.element_shape)
    return (container.n, container.m)[: container.ndim] if hasattr(container, "n") else ()


def first_index(container: Any) -> tuple[int, ...]:
    offset = container.snode.ptr.offset if hasattr(container, "snode") else ()
    return tuple(offset) or (0,) * len(container.shape)


def refuse_as_kernel_argument() -> None:
    """For an image's `dtype` and hash, which Taichi reads from a kernel's arguments. Its own errors would mislead."""
    if sys._getframe(2).f_globals.get("__name__") == "taichi.lang.kernel_impl":
        raise TypeError("A ti.kernel cannot take a tc.Image. Pass image.to_taichi() as a ti.types.ndarray().")
