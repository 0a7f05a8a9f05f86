"""Running an operation: open its arrays, find or make its plan, allocate, and execute."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from taichi_canny.interop.kind import Operand, Spec
from taichi_canny.interop.kinds import kind_of
from taichi_canny.planning import templates
from taichi_canny.planning.aliasing import DISJOINT, aliasing_of
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.plan import Blueprint, Plan
from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import DEFAULT_STREAM, Device

MAX_PLANS = 512
MAX_TABLE_BYTES = 2**26  # in all cached plans

Planner = Callable[..., None]  # takes a `Builder` and the options


class Operation:
    """A planner, with the names of the arrays that it reads and of those that it may be given to fill."""

    def __init__(self, planner: Planner, label: str, inputs: Sequence[str], outs: Sequence[str] = ("out",)) -> None:
        self._planner, self._label, self._inputs, self._outs = planner, label, tuple(inputs), tuple(outs)

    def run_on(
        self, device: Device, inputs: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...], numbers: Any
    ) -> list[Any]:
        """Returns the results. Inputs after the first, and `outs`, may be None or left off.

        `options` go to the planner, so each new value is planned anew. `numbers` go to the plan's `convert_numbers`
        on every call. The caller holds the session's lock, and has entered the device.
        """
        like = inputs[0]
        spec, base, _, stream = first = _open(self._inputs[0], like, device)
        operands: list[Any] = [first]
        if len(inputs) == 1 and not outs:  # the common call, kept short
            specs, slots, aliasing = (spec,), [base], DISJOINT
            streams: Any = (stream,) if stream != DEFAULT_STREAM else ()
        else:
            for name, array in zip(self._inputs[1:], inputs[1:], strict=False):
                operands.append(None if array is None else _open(name, array, device))
            for name, array in zip(self._outs, outs, strict=False):
                operands.append(None if array is None else _open(name, array, device, writable=True))
            specs = tuple([operand and operand.spec for operand in operands])
            slots = [operand and operand.base for operand in operands]
            aliasing = aliasing_of(operands, len(inputs)) if outs else DISJOINT
            streams = {operand.stream for operand in operands if operand} - {DEFAULT_STREAM}
        try:
            plan = device.plans.get((self, len(inputs), specs, options, aliasing))
        except TypeError:  # an option is no key
            plan = None
        if plan is None:
            plan = self._plan(device, len(inputs), specs, _frozen(options), aliasing)
        if numbers:
            numbers = plan.convert_numbers(*numbers)
        into = receipt.current() if receipt.recording else None
        if into:
            into.require_room(plan.blueprint.passes, self._label)
        for stream in streams:
            device.refuse_capture(stream)

        slots += plan.spare_slots
        results = []
        for slot, spec, is_new in plan.results:
            if is_new:
                result, slots[slot] = spec.kind.new(spec, like, device, DEFAULT_STREAM)
                results.append(result)
            else:
                results.append(outs[slot - len(inputs)])
        for stream in streams:
            device.order(stream, DEFAULT_STREAM)
        try:
            plan.execute(slots, numbers, DEFAULT_STREAM, into)
        finally:
            for stream in streams:
                device.order(DEFAULT_STREAM, stream)
            if plan.blueprint.borrows:
                device.keep_until_done(operands, DEFAULT_STREAM)
        for index, (slot, spec, is_new) in plan.unfinished:
            if is_new:
                results[index] = spec.kind.deliver(results[index], like)
            else:
                spec.kind.written(results[index], operands[slot])
        return results

    def blueprint(
        self, device: Device, count: int, specs: tuple[Spec | None, ...], options: tuple[Any, ...], aliasing: int
    ) -> Blueprint:
        """Run the planner. `specs` are those of `count` inputs, and then of any `out`s."""
        names = (*self._inputs[:count], *self._outs[: len(specs) - count])
        builder = Builder(device, self._label, names, specs, aliasing)
        self._planner(builder, *options)
        return builder.finish()

    def _plan(
        self, device: Device, count: int, specs: tuple[Any, ...], options: tuple[Any, ...], aliasing: int
    ) -> Plan:
        key, plans = (self, count, specs, options, aliasing), device.plans
        if (plan := plans.get(key)) is None:

            def planner(specs: tuple[Spec | None, ...], options: tuple[Any, ...]) -> Blueprint:
                return self.blueprint(device, count, specs, options, aliasing)

            plan = Plan(device, templates.blueprint(device.templates, (self, count, aliasing), planner, specs, options))
            if plan.table_bytes and sum([known.table_bytes for known in plans.values()]) > MAX_TABLE_BYTES:
                plans.clear()
            if len(plans) >= MAX_PLANS:
                del plans[next(iter(plans))]
            plans[key] = plan
        return plan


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
    """Stands for an option that cannot be a key, such as a dict, so that the planner's own check names it."""

    text: str

    def __repr__(self) -> str:
        return self.text


_PLAIN = frozenset((type(None), bool, int, float, str, bytes, templates.Sizes))


def _frozen(option: Any) -> Any:
    """Lists and arrays as tuples, and NumPy scalars as Python's, so that options can be a key."""
    option = option.tolist() if hasattr(option, "tolist") and not isinstance(option, type) else option
    if isinstance(option, list | tuple):
        return tuple([item if type(item) in _PLAIN else _frozen(item) for item in option])
    return option if isinstance(option, Hashable) else _Unusable(repr(option))
