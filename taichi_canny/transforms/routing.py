"""Sends a call that is being traced to its library's operator, and any other straight to the function."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from taichi_canny.interop.gpu_arrays import TracedByJax
from taichi_canny.transforms.signature import PUBLIC, Signature

Function = TypeVar("Function", bound=Callable[..., Any])


def transformable(function: Function) -> Function:
    """For a public function whose first parameter is an array."""
    name = function.__name__
    PUBLIC[name] = Signature(function, inspect.signature(function))

    @functools.wraps(function)
    def route(*arguments: Any, **options: Any) -> Any:
        if "torch.compiler" in sys.modules and _torch_is_watching(sys.modules["torch"]):
            # torch.compile runs this import for real, which registers the operators in time.
            from taichi_canny.transforms import torch_ops

            return torch_ops.call(name, arguments, options)
        try:
            return function(*arguments, **options)
        except TracedByJax:
            from taichi_canny.transforms import jax_ops
        return jax_ops.call(name, arguments, options)

    return route  # type: ignore[return-value]


def _torch_is_watching(torch: Any) -> bool:
    """Whether anything may be recording or batching torch's operators. Each test is one read of a flag."""
    try:
        return (
            torch.compiler.is_dynamo_compiling()
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._is_tracing()
            # A torch function mode alone may be no more than a default device.
            or (torch._C._is_torch_function_mode_enabled() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
        )
    except AttributeError:  # another thread is still importing torch
        return False
