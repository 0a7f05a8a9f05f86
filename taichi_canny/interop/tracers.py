"""Noticing that an array's library is tracing it. Reading its memory would then leave the call out of the trace."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class TracedByTorch(Exception):
    pass


class TracedByJax(Exception):
    pass


class _Thread(threading.local):
    reads_tensors = False


_this_thread = _Thread()


def stop_if_torch_is_watching() -> None:
    """If anything may be recording or batching torch's operators. Each test is one read of a flag."""
    flags = sys.modules["torch"]._C
    if (
        flags._len_torch_dispatch_stack()
        or flags._are_functorch_transforms_active()
        or flags._is_tracing()
        # A torch function mode alone may be no more than a default device.
        or (
            flags._is_torch_function_mode_enabled()
            and sys.modules["torch._ops"]._len_torch_dispatch_stack_pre_dispatch()
        )
    ) and not _this_thread.reads_tensors:
        raise TracedByTorch


def dynamo_is_loaded() -> bool:
    """Dynamo is the part of torch.compile that follows Python's calls."""
    return "torch._dynamo.eval_frame" in sys.modules


# As `torch.compiler.assume_constant_result` does. Following the call would fail whenever it imported a module.
dynamo_is_loaded._dynamo_marked_constant = True  # type: ignore[attr-defined]


def hidden_from_dynamo(function: Function) -> Function:
    """torch.compile follows every call below a compiled function, even after a graph break. It would break Taichi."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if dynamo_is_loaded():
            import torch

            if torch.compiler.is_dynamo_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback():
                return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call  # type: ignore[return-value]


@contextlib.contextmanager
def reading_tensors() -> Iterator[None]:
    """For the work that torch has already seen, or has no need to."""
    before, _this_thread.reads_tensors = _this_thread.reads_tensors, True
    try:
        yield
    finally:
        _this_thread.reads_tensors = before
