"""How the modules of this package define their operations."""

from collections.abc import Callable, Sequence
from typing import Any

from taichi_canny.ops.self_check import gives_known_answer
from taichi_canny.planning.operation import Operation, Planner
from taichi_canny.runtime import session


class SessionOperation(Operation):
    """An operation that runs on the process's backend, which it starts and checks if need be."""

    def run(
        self, inputs: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...] = (), numbers: Any = ()
    ) -> list[Any]:
        with session.lock:
            device = session.live(gives_known_answer)
            entered = device.enter()
            try:
                return self.run_on(device, inputs, options, outs, numbers)
            finally:
                if entered is not None:
                    device.leave(entered)


def operation(label: str, *inputs: str, outs: Sequence[str] = ("out",)) -> Callable[[Planner], SessionOperation]:
    """Make an operation of a planner: a function that takes a `Builder` and the options."""
    return lambda planner: SessionOperation(planner, label, inputs, outs)
