"""How the modules of this package define their operations."""

from collections.abc import Callable, Sequence

from taichi_canny.ops.self_check import gives_known_answer
from taichi_canny.planning.operation import Operation, Planner


def operation(label: str, *inputs: str, outs: Sequence[str] = ("out",)) -> Callable[[Planner], Operation]:
    """Make an operation of a planner: a function that takes a `Builder` and the options."""
    return lambda planner: Operation(planner, label, inputs, outs, gives_known_answer)
