"""Running a public stage: open its arrays, find or make its plan, allocate, and execute."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from taichi_canny.interop import gpu_arrays, host, taichi_arrays, torch_tensors  # noqa: F401 (they register kinds)
from taichi_canny.interop.kind import KINDS, Operand, Place, kind_of
from taichi_canny.planning.aliasing import DISJOINT, aliasing_of
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.plan import Plan
from taichi_canny.runtime import receipt, session
from taichi_canny.runtime.compiler import tracing
from taichi_canny.runtime.cuda.driver import LEGACY_STREAM
from taichi_canny.runtime.device import Device

MAX_PLANS = 512
MAX_TABLE_BYTES = 2**26  # in all cached plans


class Operation:
    """A planning function, with the names of the arrays that it reads and of those that it may be given to fill."""

    def __init__(self, describe: Callable[..., None], label: str, inputs: Sequence[str], outs: Sequence[str]) -> None:
        self._describe, self._label, self._inputs, self._outs = describe, label, tuple(inputs), tuple(outs)

    def run(
        self, inputs: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...] = (), numbers: Any = ()
    ) -> Any:
        """Returns the list of results. Inputs after the first, and `outs`, may be None or left off.

        `options` go to the planning function, so each new value is planned anew. `numbers` go to the plan's
        `convert_numbers` on every call.
        """
        with session.lock:
            device = session.live()
            entered = device.enter()
            try:
                return self._run(device, inputs, options, outs, numbers)
            finally:
                if entered is not None:
                    device.leave(entered)

    def _run(
        self, device: Any, inputs: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...], numbers: Any
    ) -> Any:
        like = inputs[0]
        spec, base, _, stream = first = _open(self._inputs[0], like, device)
        operands: list[Any] = [first]
        if len(inputs) == 1 and not outs:  # the common call, kept short
            specs, slots, aliasing = (spec,), [base], DISJOINT
            streams: Any = (stream,) if stream else ()
        else:
            for name, array in zip(self._inputs[1:], inputs[1:], strict=False):
                operands.append(None if array is None else _open(name, array, device))
            for name, array in zip(self._outs, outs, strict=False):
                operands.append(None if array is None else _open(name, array, device, writable=True))
            specs = tuple([operand and operand[0] for operand in operands])
            slots = [operand and operand[1] for operand in operands]
            aliasing = aliasing_of(operands, len(inputs)) if outs else DISJOINT
            streams = {operand[3] for operand in operands if operand and operand[3]}
        try:
            plan = device.plans.get((self, len(inputs), specs, options, aliasing))
        except TypeError:  # an option is no key
            plan = None
        if plan is None:
            plan = self._plan(device, len(inputs), specs, options, aliasing)
        if numbers:
            numbers = plan.convert_numbers(*numbers)
        into = receipt.current() if receipt.recording else None
        if into and len(into.stages) + plan.passes > into.capacity:
            raise ValueError(
                f"The receipt is full: it has room for {into.capacity} passes and holds {len(into.stages)}, "
                f"and {self._label} needs {plan.passes} more. Use profile(capacity=...)."
            )
        for stream in streams:
            device.refuse_capture(stream)

        slots += plan.spare_slots
        results = []
        for slot, kind, spec in plan.results:
            if kind is None:
                results.append(outs[slot - len(inputs)])
            else:
                result, slots[slot] = kind.new(spec, like, device)
                results.append(result)
        for stream in streams:
            device.order(stream, LEGACY_STREAM)
        try:
            plan.execute(slots, numbers, into)
        finally:
            for stream in streams:
                device.order(LEGACY_STREAM, stream)
            if plan.borrows:
                device.keep_until_done(operands)
        for index, slot, kind, spec in plan.unfinished:
            if kind is None:
                KINDS[spec.kind].written(results[index], operands[slot])
            else:
                results[index] = kind.deliver(results[index], like)
        return results

    def _plan(
        self, device: Device, count: int, specs: tuple[Any, ...], options: tuple[Any, ...], aliasing: int
    ) -> Plan:
        key = (self, count, specs, _frozen(options), aliasing)
        plans = device.plans
        if key not in plans:
            names = (*self._inputs[:count], *self._outs[: len(specs) - count])
            builder = Builder(device, self._label, names, specs, aliasing)
            with tracing.quick_definitions():
                self._describe(builder, *key[3])
            plan = builder.finish()
            plan.borrows = device.backend == "cuda" and any(
                spec.place is Place.DEVICE and not KINDS[spec.kind].stream_ordered for spec in builder.specs.values()
            )
            if plan.table_bytes and sum(known.table_bytes for known in plans.values()) > MAX_TABLE_BYTES:
                plans.clear()
            if len(plans) >= MAX_PLANS:
                del plans[next(iter(plans))]
            plans[key] = plan
        return plans[key]


def operation(label: str, *inputs: str, outs: Sequence[str] = ("out",)) -> Callable[[Callable[..., None]], Operation]:
    """Make a `Operation` of a function that takes a `Builder` and the options."""
    return lambda describe: Operation(describe, label, inputs, outs)


def _open(name: str, array: Any, device: Device, writable: bool = False) -> Operand:
    try:
        kind = kind_of(array)
        if writable:
            kind.check_writable(array)
        return kind.open(array, device)
    except (TypeError, ValueError) as error:
        family = TypeError if isinstance(error, TypeError) else ValueError
        raise family(f"{name} cannot be used: {str(error).rstrip('.')}.") from None


@dataclass(frozen=True, repr=False)
class _Unusable:
    """Stands for an option that cannot be a key, such as a dict, so that the stage's own check names it."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _frozen(option: Any) -> Any:
    """Lists and arrays as tuples, and NumPy scalars as Python's, so that options can be a key."""
    option = option.tolist() if hasattr(option, "tolist") and not isinstance(option, type) else option
    if isinstance(option, list | tuple):
        return tuple(_frozen(item) for item in option)
    return option if isinstance(option, Hashable) else _Unusable(repr(option))
