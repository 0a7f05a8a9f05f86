"""torch tensors. This module never imports torch: a tensor proves that the caller has."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from taichi_canny.interop.kind import (
    ITEM_BYTES,
    Alike,
    Allocate,
    Kind,
    Operand,
    Place,
    Spec,
    allocate_again,
    by_axis,
    contiguous_steps,
    dtype_name,
    known_dtype,
    note_detour,
    quick_operand,
    quick_spec,
)
from taichi_canny.interop.tracers import stop_if_torch_is_watching
from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import DEFAULT_STREAM, Device, Stream

_NO_DATA = "it is not a dense tensor with data"


@functools.cache
def _name_and_size(dtype: Any) -> tuple[str, int]:
    name = known_dtype(dtype_name(dtype))
    return name, ITEM_BYTES[name]


@functools.lru_cache(maxsize=1024)
def _spec(place: Place, dtype: Any, shape: tuple[int, ...], steps: tuple[int, ...], offset: int) -> Spec:
    name, size = _name_and_size(dtype)
    strides = steps if size == 1 else tuple([step * size for step in steps])
    return quick_spec((TORCH, place, name, tuple(shape), strides, offset, None, None))


@functools.cache
def _empty(dtype: str, gpu: int | None, has_siblings: bool) -> tuple[Callable[..., Any], Any]:
    """A function of a shape, steps and torch's dtype that makes a tensor; and that dtype."""
    torch = sys.modules["torch"]
    if gpu is not None and not has_siblings:
        # What torch's own compiler calls, which is quicker. It takes no device, and old versions lack it.
        with contextlib.suppress(AttributeError):
            return torch._C._dynamo.guards._empty_strided_cuda, getattr(torch, dtype)
    where = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    return lambda shape, steps, dtype: torch.empty(shape, dtype=dtype, device=where), getattr(torch, dtype)


def _allocate(spec: Spec, steps: tuple[int, ...], how: Any, device: Device, like: Any, stream: Stream) -> Any:
    empty, dtype = how
    try:
        result = empty(spec.shape, steps, dtype)
    except RuntimeError:  # how torch reports a lack of memory
        result = allocate_again(functools.partial(empty, spec.shape, steps, dtype), spec, device, stream)
    return result, result.data_ptr()


class _Torch(Kind):
    name = "torch"
    can_be_captured = knows_graphs = True

    def accepts(self, array: Any) -> bool:
        return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)

    def gpu_of(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda and sys.modules["torch"].version.hip is None else None

    def open(self, array: Any, device: Device) -> Operand:
        torch, place, stream = sys.modules["torch"], Place.HOST, None
        stop_if_torch_is_watching()
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(_NO_DATA)
        if array.is_neg():
            array = array.resolve_neg()
        if (gpu := None if device.cuda_ordinal is None else self.gpu_of(array)) is not None:
            place, stream = Place.DEVICE, torch._C._cuda_getCurrentRawStream(gpu) or DEFAULT_STREAM
        elif array.is_meta:
            raise TypeError(_NO_DATA)
        elif not array.is_cpu:
            note_detour(array.device, device, array.numel() * array.element_size())
            array = array.detach().cpu()
        try:
            address = array.data_ptr()
        except RuntimeError:
            raise TypeError(_NO_DATA) from None
        if not address and array.numel():  # a fake tensor, or one whose storage has been freed
            raise TypeError(_NO_DATA)
        spec = _spec(place, array.dtype, array.shape, array.stride(), address & 3)
        return quick_operand((spec, address & ~3, array, gpu, stream))

    def open_alike(self, arrays: Sequence[Any], first: Operand) -> Alike | None:
        tensor = sys.modules["torch"].Tensor
        if type(arrays[0]) is not tensor or first.owner is not arrays[0] or any(map(tensor.is_neg, arrays)):
            return None
        try:  # each of these raises for a tensor that is not dense
            addresses, shapes = np.array([*map(tensor.data_ptr, arrays)]), [array.shape for array in arrays]
            steps, sorts = [*map(tensor.stride, arrays)], {(array.dtype, array.device) for array in arrays}
        except RuntimeError:
            return None
        if len(sorts) > 1 or len({*map(len, shapes)}) > 1 or not addresses.all():
            return None
        strides = by_axis(steps) * ITEM_BYTES[first.spec.dtype]
        return Alike(first, np.fromiter(arrays, object), addresses & ~3, by_axis(shapes), strides, addresses & 3)

    def check_writable(self, array: Any) -> None:
        if array.requires_grad:
            raise ValueError("it requires grad, and edges have no gradient. Pass a detached tensor")

    def written(self, array: Any, operand: Operand) -> None:
        if operand.owner is not array:
            receipt.count(uploaded=0 if array.device == operand.owner.device else operand.spec.nbytes)
            array.copy_(operand.owner)
        elif not array.is_inference():  # so that autograd notices if it had saved the old contents
            sys.modules["torch"].autograd.graph.increment_version(array)

    def allocator(self, spec: Spec, device: Device) -> Allocate:
        _, place, dtype, _, strides, _, _, _ = spec
        steps = strides if (size := ITEM_BYTES[dtype]) == 1 else tuple([stride // size for stride in strides])
        how = _empty(dtype, device.cuda_ordinal if place else None, device.has_siblings)
        return functools.partial(_allocate, spec, steps, how, device)

    def converts(self, result: Spec) -> bool:
        return result.place is Place.HOST

    def deliver(self, result: Any, like: Any) -> Any:
        if result.is_cpu and not like.is_cpu:
            receipt.count(uploaded=result.numel() * result.element_size())
            return result.to(like.device)
        return result

    def cut(self, whole: Any, starts: list[int], shapes: np.ndarray, layout: str, likes: list[Any]) -> list[Any]:
        return list(map(whole.as_strided, shapes.tolist(), contiguous_steps(shapes).tolist(), starts))


TORCH = _Torch()
