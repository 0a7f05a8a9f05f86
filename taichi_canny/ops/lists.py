"""A public function on a list of images, which may differ in size."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_canny.interop.kinds import PIL, lacks_indexing
from taichi_canny.interop.tracers import Function, TracedByJax, TracedByTorch, dynamo_is_loaded, hidden_from_dynamo
from taichi_canny.ops.checks import several
from taichi_canny.ops.define import operation
from taichi_canny.planning import transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.image_list import blaming
from taichi_canny.transforms.signature import LISTS, PUBLIC, SEQUENCES, THRESHOLDS, Signature

_NEVER_SHARED = ("dy", "out")


class Calls:
    """A call on a list, as one call for each image. With `is_stacked`, their results are one batch, and so is `out`."""

    def __init__(self, signature: Signature, named: dict[str, Any], is_stacked: bool) -> None:
        self.signature, self.named, self.is_stacked = signature, named, is_stacked
        self.images = named[signature.names[0]]
        self._per_image = [name for name, value in named.items() if self._is_per_image(name, value)]
        for name in self._per_image:
            length = len(named[name]) if isinstance(named[name], SEQUENCES) else named[name].shape[0]
            if length != len(self.images):
                raise ValueError(f"{name} has length {length}, but the list has {len(self.images)} images.")

    def arguments(self, position: int) -> dict[str, Any]:
        return self.named | {name: self.named[name][position] for name in self._per_image}

    def run(self, position: int, out: Any = None) -> Any:
        """One image's result. The caller's own `out` is left alone."""
        for name in THRESHOLDS:
            if name in self._per_image and lacks_indexing(self.named[name]):
                self.named[name] = np.asarray(_copy.run((self.named[name],), ())[0])
        with blaming(position):
            return self.signature.function(**self.arguments(position) | ({"out": out} if "out" in self.named else {}))

    def _is_per_image(self, name: str, value: Any) -> bool:
        if name in THRESHOLDS:
            return isinstance(value, SEQUENCES) or len(getattr(value, "shape", ())) > 0
        if name in _NEVER_SHARED and value is not None and not self.is_stacked:
            if not isinstance(value, LISTS):
                raise TypeError(f"{name} is a {type(value).__name__}, but must be a list with one for each image.")
            return True
        return name in (self.signature.names[0], "mask", "metadata") and isinstance(value, LISTS)


def one_by_one(calls: Calls) -> list[Any]:
    return [calls.run(position) for position in range(len(calls.images))]


def takes_lists(results_of: Callable[[Calls], Any] = one_by_one, *, is_stacked: bool = False) -> Callable[..., Any]:
    """Let a `transformable` function's first argument be a list or a tuple of images.

    `results_of` is never given an empty list. It fills `out` only if the results are stacked.
    """

    def decorate(function: Function) -> Function:
        signature = PUBLIC[function.__name__]
        first = signature.names[0]

        def on_list(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            calls = Calls(signature, signature.bind(arguments, options), is_stacked)
            if not calls.images:
                if is_stacked:
                    raise ValueError(f"{first} is an empty list, so the batch has no kind, dtype or channels.")
                return []
            if not (dynamo_is_loaded() and sys.modules["torch"].compiler.is_dynamo_compiling()):
                try:
                    return _eagerly(calls, results_of)
                except TracedByJax:
                    return _through_jax(calls, function)
                except TracedByTorch:
                    pass
            return _through_torch(calls, function, results_of)

        signature.on_list = on_list  # a wrapper of its own would slow every call on one image
        return function

    return decorate


@hidden_from_dynamo
def _eagerly(calls: Calls, results_of: Callable[[Calls], Any]) -> Any:
    results, outs, count = results_of(calls), calls.named.get("out"), calls.signature.result_count
    if outs is None or calls.is_stacked:
        return results
    # Only now is anything overwritten: an `out` may be another of the images, and a later one may be refused.
    pairs = []
    for position, (result, out) in enumerate(zip(results, outs, strict=True)):
        with blaming(position):
            for each, target in zip(result, several(out, count), strict=False) if count > 1 else [(result, out)]:
                if target is not None:
                    pairs.append((_samples_of(each, target), target))
                    _copy.check(pairs[-1][:1], (), (target,))
    for result, target in pairs:
        fill(target, result)
    return [_filled(calls.signature, result, out) for result, out in zip(results, outs, strict=True)]


def _filled(signature: Signature, result: Any, out: Any) -> Any:
    """What a call returns when it is given `out`, in which None leaves a result as it is."""
    if out is None or signature.result_count == 1:
        return result if out is None else out
    return signature.as_returned([each if target is None else target for each, target in zip(result, out, strict=True)])


def _samples_of(result: Any, target: Any) -> Any:
    """A PIL result would be read as a viewer shows it, and has lost the axis of a single channel."""
    if not PIL.accepts(result):
        return result
    samples = np.asarray(result)
    return samples[..., None] if getattr(target, "shape", None) == (*samples.shape, 1) else samples


def fill(out: Any, result: Any) -> Any:
    return _copy.run((result,), (), (out,))[0]


@operation("copy", "result")
def _copy(builder: Builder) -> None:
    source, spec = builder.array("result"), builder.like
    transfers.copy(builder, source, builder.output("out", spec.shape, spec.dtype, spec.layout, spec.value_range))


def _through_jax(calls: Calls, function: Callable[..., Any]) -> Any:
    from taichi_canny.transforms import jax_ops

    jax_ops.refuse_out(calls.named.get("out"))
    results = [function(**calls.arguments(position)) for position in range(len(calls.images))]
    return sys.modules["jax"].numpy.stack(results) if calls.is_stacked else results


def _through_torch(calls: Calls, function: Callable[..., Any], results_of: Callable[[Calls], Any]) -> Any:
    """An operator for each image. As in an eager call, `out` is filled last."""
    import torch

    from taichi_canny.transforms import torch_ops

    signature, outs = calls.signature, calls.named.get("out")
    if not torch_ops.are_tensors([calls.images] if outs is None else [calls.images, outs]):
        return torch_ops.without_operator(function.__name__, calls.named, _eagerly, calls, results_of)
    without_out = {} if outs is None else {"out": None}
    results = [function(**calls.arguments(position) | without_out) for position in range(len(calls.images))]
    if calls.is_stacked:
        return torch_ops.fill_traced(signature, torch.stack(results), outs)
    if outs is None:
        return results
    return [torch_ops.fill_traced(signature, result, out) for result, out in zip(results, outs, strict=True)]
