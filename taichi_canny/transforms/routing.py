"""Sends a call that is being traced to its library's operator, and any other straight to the function."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from taichi_canny.interop.tracers import TracedByJax, TracedByTorch
from taichi_canny.transforms.signature import PUBLIC, Signature

Function = TypeVar("Function", bound=Callable[..., Any])


def transformable(function: Function) -> Function:
    """For a public function whose first parameter is an array."""
    name = function.__name__
    PUBLIC[name] = Signature(function, inspect.signature(function))

    @functools.wraps(function)
    def route(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo.eval_frame" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return _through_torch(name, arguments, options)
        try:
            return function(*arguments, **options)
        except TracedByTorch:
            through = _through_torch
        except TracedByJax:
            through = _through_jax
        return through(name, arguments, options)

    return route  # type: ignore[return-value]


def _through_torch(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    from taichi_canny.transforms import torch_ops  # torch.compile runs this for real, and so finds the operators

    return torch_ops.call(name, arguments, options)


def _through_jax(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    from taichi_canny.transforms import jax_ops

    return jax_ops.call(name, arguments, options)
