"""CuPy and JAX arrays, and any other that speaks DLPack or the CUDA array interface. No framework is imported here."""

import functools
import sys
from typing import Any

import numpy as np

from taichi_canny.interop import dlpack
from taichi_canny.interop.host import NumPy, dtype_name, open_host
from taichi_canny.interop.kind import (
    ITEM_BYTES,
    KINDS,
    Kind,
    Operand,
    Place,
    Spec,
    allocate_again,
    contiguous_strides,
    note_detour,
    register,
    require_first_gpu,
)
from taichi_canny.runtime import receipt
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.device import Device


def _open_capsule(capsule: Any, kind: str, place: Place) -> Operand:
    address, dtype, shape, strides = dlpack.describe(capsule)
    return Spec(kind, place, dtype, shape, strides, address & 3), address & ~3, capsule, 0


@register
class CuPy(Kind):
    name = "CuPy"

    def accepts(self, array: Any) -> bool:
        return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)

    def open(self, array: Any, device: Device) -> Operand:
        cuda = sys.modules["cupy"].cuda
        if device.backend != "cuda" or cuda.runtime.is_hip:
            note_detour(array.device, device, array.nbytes)
            return open_host(array.get(), self.name)
        require_first_gpu(array.data.device_id)
        address = array.data.ptr
        spec = Spec(self.name, Place.DEVICE, dtype_name(array.dtype), array.shape, array.strides, address & 3)
        return spec, address & ~3, array, cuda.get_current_stream(0).ptr

    def check_writable(self, array: Any) -> None:
        """They all are."""

    def written(self, array: Any, operand: Operand) -> None:
        if operand[2] is not array:
            array[...] = self.deliver(operand[2], array)

    def new(self, spec: Spec, like: Any, device: Device) -> tuple[Any, Any]:
        if spec.place is Place.HOST:
            return NumPy().new(spec, like, device)
        cupy = sys.modules["cupy"]
        with like.device:
            try:
                result = cupy.empty(spec.shape, spec.dtype)
            except MemoryError:
                result = allocate_again(functools.partial(cupy.empty, spec.shape, spec.dtype), spec, device)
        return result, result.data.ptr

    def deliver(self, result: Any, like: Any) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        receipt.count(uploaded=result.nbytes)
        with like.device:
            return sys.modules["cupy"].asarray(result, blocking=True)


@register
class Jax(Kind):
    name = "JAX"
    stream_ordered = False

    def accepts(self, array: Any) -> bool:
        return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)

    def open(self, array: Any, device: Device) -> Operand:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("it is being traced. Call taichi_canny outside jit, or through jax.pure_callback")
        if len(array.devices()) > 1:
            raise ValueError("it is spread over several devices. Pass one of its `addressable_shards` at a time")
        if array.device.platform != "cpu":
            if device.backend == "cuda" and array.__dlpack_device__()[0] == dlpack.CUDA:
                require_first_gpu(array.__dlpack_device__()[1])
                return _open_capsule(array.__dlpack__(stream=dlpack.LEGACY_STREAM), self.name, Place.DEVICE)
            note_detour(array.device, device, array.nbytes)
        return open_host(np.asarray(array), self.name)

    def new(self, spec: Spec, like: Any, device: Device) -> tuple[Any, Any]:
        # JAX never lets others write to its memory, so it takes over ours.
        if spec.place is Place.DEVICE:
            return KINDS["Image"].new(spec, None, device)
        result = np.empty(spec.shape, spec.dtype)
        return result, result.ctypes.data

    def deliver(self, result: Any, like: Any) -> Any:
        jax = sys.modules["jax"]
        if not isinstance(result, np.ndarray):
            return jax.numpy.from_dlpack(result)
        receipt.count(uploaded=0 if like.device.platform == "cpu" else result.nbytes)
        return jax.device_put(result, like.device)


@register
class Protocols(Kind):
    """Arrays of libraries that we cannot allocate for. Their results are `tc.Image`s."""

    name = "DLPack"
    result_kind = "Image"
    stream_ordered = False

    def accepts(self, array: Any) -> bool:
        return hasattr(array, "__dlpack__") or hasattr(array, "__cuda_array_interface__")

    def open(self, array: Any, device: Device) -> Operand:
        where, ordinal = array.__dlpack_device__() if hasattr(array, "__dlpack__") else (dlpack.CUDA, None)
        if where in (dlpack.CPU, dlpack.CUDA_HOST):
            return _open_capsule(dlpack.capsule_of(array), self.name, Place.HOST)
        if where not in (dlpack.CUDA, dlpack.CUDA_MANAGED) or not isinstance(device, CudaDevice):
            return self._through_host(array, where, device)
        if ordinal is not None:
            require_first_gpu(ordinal)
            return _open_capsule(dlpack.capsule_of(array, stream=dlpack.LEGACY_STREAM), self.name, Place.DEVICE)
        interface = array.__cuda_array_interface__
        address, shape = interface["data"][0], tuple(interface["shape"])
        if not np.dtype(interface["typestr"]).isnative or interface.get("mask") is not None:
            raise TypeError("it is byte-swapped or masked. Copy it to a plain array")
        dtype = dtype_name(np.dtype(interface["typestr"]))
        if address:
            require_first_gpu(device.ordinal_of(address))
        strides = tuple(interface.get("strides") or contiguous_strides(shape, ITEM_BYTES[dtype]))
        spec = Spec(self.name, Place.DEVICE, dtype, shape, strides, address & 3)
        return spec, address & ~3, array, interface.get("stream") or 0

    def _through_host(self, array: Any, where: int, device: Device) -> Operand:
        try:
            capsule = dlpack.capsule_of(array, dl_device=(dlpack.CPU, 0))
        except (AttributeError, BufferError, TypeError, ValueError):
            capsule = None
        if capsule is None or not dlpack.is_on_host(capsule):
            raise ValueError(f"the {device.backend} backend cannot address its device. Copy it to a NumPy array")
        operand = _open_capsule(capsule, self.name, Place.HOST)
        note_detour(f"DLPack device type {int(where)}", device, operand[0].nbytes)
        return operand

    def check_writable(self, array: Any) -> None:
        # Only this interface says whether an array may be written, and on which stream it is read next.
        if hasattr(array, "__dlpack__") or array.__cuda_array_interface__["data"][1]:
            raise TypeError(f"a {type(array).__name__} is not known to be writable. Leave `out` out")
