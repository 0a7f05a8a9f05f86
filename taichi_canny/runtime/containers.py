"""What can be learned of a caller's `ti.ndarray` or `ti.field` only through Taichi's private API."""

from typing import Any

from taichi_canny.runtime.device import Device


def dtype_name(container: Any) -> str:
    short = container.dtype.to_string()
    return {"u": "uint", "i": "int", "f": "float"}.get(short[0], short[0]) + short[1:]


def address_of(array: Any, device: Device) -> int:
    """An ndarray's address, on CUDA and the CPU."""
    return device.owner.prog.get_ndarray_data_ptr_as_int(array.arr)


def first_index(container: Any) -> tuple[int, ...]:
    offset = container.snode.ptr.offset if hasattr(container, "snode") else ()
    return tuple(offset) or (0,) * len(container.shape)
