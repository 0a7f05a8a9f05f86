"""`ti.ndarray` and `ti.field`, read as their `to_numpy()` would be."""

import sys
from typing import Any

from taichi_canny.interop.kind import ITEM_BYTES, Kind, Operand, Place, Spec, contiguous_strides, known_dtype, register
from taichi_canny.runtime import containers
from taichi_canny.runtime.device import Device


@register
class Taichi(Kind):
    name = "Taichi"
    result_kind = "Image"

    def accepts(self, array: Any) -> bool:
        ti = sys.modules.get("taichi")
        return ti is not None and isinstance(array, ti.Ndarray | ti.ScalarField | ti.MatrixField)

    def open(self, array: Any, device: Device) -> Operand:
        is_ndarray = isinstance(array, sys.modules["taichi"].Ndarray)
        shape = (*array.shape, *(array.element_shape if is_ndarray else _cell_shape(array)))
        dtype = known_dtype(containers.dtype_name(array))
        base, place = array, Place.OPAQUE
        if is_ndarray and device.backend in ("cuda", "cpu"):
            base, place = containers.address_of(array, device), Place.DEVICE
        elif not array.shape:
            raise ValueError("it has no axes. Pass its value instead")
        return Spec(self.name, place, dtype, shape, contiguous_strides(shape, ITEM_BYTES[dtype])), base, array, 0

    def check_writable(self, array: Any) -> None:
        """They all are."""


def _cell_shape(field: Any) -> tuple[int, ...]:
    if not hasattr(field, "n"):
        return ()
    return (field.n,) if field.m == 1 else (field.n, field.m)
