"""torch tensors. This module never imports torch: a tensor proves that the caller has."""

import functools
import sys
from typing import Any

from taichi_canny.interop.kind import (
    ITEM_BYTES,
    Kind,
    Operand,
    Place,
    Spec,
    allocate_again,
    known_dtype,
    note_detour,
    require_first_gpu,
)
from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import DEFAULT_STREAM, Device

_NO_DATA = "it is not a dense tensor with data"


@functools.lru_cache(maxsize=1024)
def _spec(place: Place, dtype: Any, shape: tuple[int, ...], steps: tuple[int, ...], offset: int) -> Spec:
    name = known_dtype(str(dtype).removeprefix("torch."))
    return Spec(TORCH, place, name, tuple(shape), tuple(step * ITEM_BYTES[name] for step in steps), offset)


class _Torch(Kind):
    name = "torch"
    converts_results = True

    def accepts(self, array: Any) -> bool:
        return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)

    def open(self, array: Any, device: Device) -> Operand:
        torch, place, stream = sys.modules["torch"], Place.HOST, DEFAULT_STREAM
        if array.layout is not torch.strided or array.is_meta or array.is_nested:
            raise TypeError(_NO_DATA)
        if array.is_neg():
            array = array.resolve_neg()
        if array.is_cuda and device.cuda_ordinal is not None and torch.version.hip is None:
            require_first_gpu(array.get_device())
            # What torch's own compiler calls; `current_stream()` takes longer than our whole call should.
            place, stream = Place.DEVICE, torch._C._cuda_getCurrentRawStream(0) or DEFAULT_STREAM
        elif not array.is_cpu:
            note_detour(array.device, device, array.numel() * array.element_size())
            array = array.detach().cpu()
        try:
            address = array.data_ptr()
        except RuntimeError:
            raise TypeError(f"{_NO_DATA}. Call taichi_canny outside vmap and other transforms") from None
        if not address and array.numel():  # a fake tensor, or one whose storage has been freed
            raise TypeError(_NO_DATA)
        return Operand(_spec(place, array.dtype, array.shape, array.stride(), address & 3), address & ~3, array, stream)

    def check_writable(self, array: Any) -> None:
        if array.requires_grad:
            raise ValueError("it requires grad, and edges have no gradient. Pass a detached tensor")

    def written(self, array: Any, operand: Operand) -> None:
        if operand.owner is not array:
            receipt.count(uploaded=0 if array.device == operand.owner.device else operand.spec.nbytes)
            array.copy_(operand.owner)
        elif not array.is_inference():  # so that autograd notices if it had saved the old contents
            sys.modules["torch"].autograd.graph.increment_version(array)

    def new(self, spec: Spec, like: Any, device: Device, stream: int) -> tuple[Any, Any]:
        torch = sys.modules["torch"]
        dtype, where = getattr(torch, spec.dtype), like.device if spec.place else "cpu"
        try:
            result = torch.empty(spec.shape, dtype=dtype, device=where)
        except RuntimeError:  # how torch reports a lack of memory
            result = allocate_again(functools.partial(torch.empty, spec.shape, dtype=dtype, device=where), spec, device)
        return result, result.data_ptr()

    def deliver(self, result: Any, like: Any) -> Any:
        if result.is_cpu and not like.is_cpu:
            receipt.count(uploaded=result.numel() * result.element_size())
            return result.to(like.device)
        return result


TORCH = _Torch()
