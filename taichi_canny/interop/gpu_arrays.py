"""CuPy and JAX arrays, and any other that speaks DLPack or the CUDA array interface. No framework is imported here."""

import functools
import sys
from typing import Any

import numpy as np

from taichi_canny.image import IMAGE
from taichi_canny.interop import dlpack
from taichi_canny.interop.host import NUMPY, dtype_name, open_host
from taichi_canny.interop.kind import (
    ITEM_BYTES,
    Kind,
    Operand,
    Place,
    Spec,
    allocate_again,
    contiguous_strides,
    note_detour,
    require_first_gpu,
)
from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import DEFAULT_STREAM, Device


def _open_capsule(capsule: Any, kind: Kind, place: Place) -> Operand:
    address, dtype, shape, strides = dlpack.describe(capsule)
    return Operand(Spec(kind, place, dtype, shape, strides, address & 3), address & ~3, capsule)


class _CuPy(Kind):
    name = "CuPy"
    converts_results = True

    def accepts(self, array: Any) -> bool:
        return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)

    def open(self, array: Any, device: Device) -> Operand:
        cuda = sys.modules["cupy"].cuda
        if device.cuda_ordinal is None or cuda.runtime.is_hip:
            note_detour(array.device, device, array.nbytes)
            return open_host(array.get(), self)
        require_first_gpu(array.data.device_id)
        address = array.data.ptr
        spec = Spec(self, Place.DEVICE, dtype_name(array.dtype), array.shape, array.strides, address & 3)
        return Operand(spec, address & ~3, array, cuda.get_current_stream(0).ptr or DEFAULT_STREAM)

    def check_writable(self, array: Any) -> None:
        """They all are."""

    def written(self, array: Any, operand: Operand) -> None:
        if operand.owner is not array:
            array[...] = self.deliver(operand.owner, array)

    def new(self, spec: Spec, like: Any, device: Device, stream: int) -> tuple[Any, Any]:
        if spec.place is Place.HOST:
            return NUMPY.new(spec, like, device, stream)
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


class _Jax(Kind):
    name = "JAX"
    converts_results = True
    slices_cheaply = False  # it compiles a slice for each count
    stream_ordered = False

    def accepts(self, array: Any) -> bool:
        return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)

    def open(self, array: Any, device: Device) -> Operand:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TypeError("it is being traced. Call taichi_canny outside jit, or through jax.pure_callback")
        if len(array.devices()) > 1:
            raise ValueError("it is spread over several devices. Pass one of its `addressable_shards` at a time")
        if array.device.platform != "cpu":
            if device.cuda_ordinal is not None and array.__dlpack_device__()[0] == dlpack.CUDA:
                require_first_gpu(array.__dlpack_device__()[1])
                return _open_capsule(array.__dlpack__(stream=DEFAULT_STREAM), self, Place.DEVICE)
            note_detour(array.device, device, array.nbytes)
        return open_host(np.asarray(array), self)

    def new(self, spec: Spec, like: Any, device: Device, stream: int) -> tuple[Any, Any]:
        # JAX never lets others write to its memory, so it takes over ours.
        if spec.place is Place.DEVICE:
            return IMAGE.new(spec._replace(kind=IMAGE), None, device, stream)
        result = np.empty(spec.shape, spec.dtype)
        return result, result.ctypes.data

    def deliver(self, result: Any, like: Any) -> Any:
        jax = sys.modules["jax"]
        if not isinstance(result, np.ndarray):
            return jax.numpy.from_dlpack(result)
        receipt.count(uploaded=0 if like.device.platform == "cpu" else result.nbytes)
        return jax.device_put(result, like.device)


class _Protocols(Kind):
    """Arrays of libraries that we cannot allocate for. Their results are `tc.Image`s."""

    name = "DLPack"
    result_kind = IMAGE
    stream_ordered = False

    def accepts(self, array: Any) -> bool:
        return hasattr(array, "__dlpack__") or hasattr(array, "__cuda_array_interface__")

    def open(self, array: Any, device: Device) -> Operand:
        where, ordinal = array.__dlpack_device__() if hasattr(array, "__dlpack__") else (dlpack.CUDA, None)
        if where in (dlpack.CPU, dlpack.CUDA_HOST):
            return _open_capsule(dlpack.capsule_of(array), self, Place.HOST)
        if where not in (dlpack.CUDA, dlpack.CUDA_MANAGED) or device.cuda_ordinal is None:
            return self._through_host(array, where, device)
        if ordinal is not None:
            require_first_gpu(ordinal)
            return _open_capsule(dlpack.capsule_of(array, stream=DEFAULT_STREAM), self, Place.DEVICE)
        interface = array.__cuda_array_interface__
        address, shape = interface["data"][0], tuple(interface["shape"])
        if not np.dtype(interface["typestr"]).isnative or interface.get("mask") is not None:
            raise TypeError("it is byte-swapped or masked. Copy it to a plain array")
        dtype = dtype_name(np.dtype(interface["typestr"]))
        if address:
            require_first_gpu(device.ordinal_of(address))
        strides = tuple(interface.get("strides") or contiguous_strides(shape, ITEM_BYTES[dtype]))
        spec = Spec(self, Place.DEVICE, dtype, shape, strides, address & 3)
        return Operand(spec, address & ~3, array, interface.get("stream") or DEFAULT_STREAM)

    def _through_host(self, array: Any, where: int, device: Device) -> Operand:
        try:
            capsule = dlpack.capsule_of(array, dl_device=(dlpack.CPU, 0))
        except (AttributeError, BufferError, TypeError, ValueError):
            capsule = None
        if capsule is None or not dlpack.is_on_host(capsule):
            raise ValueError(f"the {device.backend} backend cannot address its device. Copy it to a NumPy array")
        operand = _open_capsule(capsule, self, Place.HOST)
        note_detour(f"DLPack device type {int(where)}", device, operand.spec.nbytes)
        return operand

    def check_writable(self, array: Any) -> None:
        # Only this interface says whether an array may be written, and on which stream it is read next.
        if hasattr(array, "__dlpack__") or array.__cuda_array_interface__["data"][1]:
            raise TypeError(f"a {type(array).__name__} is not known to be writable. Leave `out` out")


CUPY, JAX, PROTOCOLS = _CuPy(), _Jax(), _Protocols()
