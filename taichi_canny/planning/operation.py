"""Running an operation: open its arrays, find or make its plan, allocate, and execute."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_canny.interop import callers_cuda
from taichi_canny.interop.kind import Alike, Operand, Spec
from taichi_canny.interop.kinds import KNOWN_TYPES, NotInMemory, find_kind, kind_of
from taichi_canny.interop.opened import Opened
from taichi_canny.interop.placeholder import Placeholder
from taichi_canny.planning import ordering, symbolic, templates
from taichi_canny.planning.aliasing import DISJOINT, aliasing_of
from taichi_canny.planning.builder import Builder, ResultsPlanned
from taichi_canny.planning.image_list import blamed
from taichi_canny.planning.plan import Plan
from taichi_canny.planning.templates import Specs, keep
from taichi_canny.runtime import receipt, session
from taichi_canny.runtime.device import DEFAULT_STREAM, Device
from taichi_canny.runtime.locking import lock

MAX_PLANS = 512
MAX_TABLE_BYTES = 2**26  # in all cached plans

Planner = Callable[..., None]  # takes a `Builder` and the options
Key = tuple["Operation", int, Specs, tuple[Any, ...], int]  # of a plan: with its count of inputs, and its aliasing


class Operation:
    """A planner, with the names of the arrays that it reads and of those that it may be given to fill.

    A device must pass `check` before the operation first runs on it.
    """

    def __init__(
        self, planner: Planner, label: str, inputs: Sequence[str], outs: Sequence[str], check: session.Check
    ) -> None:
        self._planner, self._label, self._inputs, self._outs = planner, label, tuple(inputs), tuple(outs)
        self._check = check

    def run(
        self,
        inputs: tuple[Any, ...],
        options: tuple[Any, ...],
        outs: tuple[Any, ...] = (),
        numbers: Any = (),
        on: Device | None = None,
    ) -> list[Any]:
        """Returns the results. Inputs after the first, and `outs`, may be None or left off.

        `options` go to the planner, so each new value is planned anew. `numbers` go to the plan's `convert_numbers`
        on every call. The work goes to the arrays' GPU and the caller's stream, or to the default stream of `on`.
        """
        like, count = inputs[0], len(inputs)
        device = on or session.steady() or self._start(inputs + outs)
        # Opening can wait or copy, so it comes before the lock.
        spec, base, _, gpu, handle = first = _open(self._inputs[0], like, device)
        operands: list[Any] = [first]
        specs: list[Any] = [spec]
        slots, is_scattered = [base], False  # over several of CUDA's GPUs or streams
        if count > 1 or outs:
            for index, array in enumerate(inputs[1:] + outs, 1):
                name = self._inputs[index] if index < count else self._outs[index - count]
                operands.append(operand := None if array is None else _open(name, array, device, index >= count))
                specs.append(operand and operand.spec)
                slots.append(operand and operand.base)
                if operand and operand.gpu is not None and (operand.gpu != gpu or operand.stream != handle):
                    is_scattered = True
        if type(like) is Placeholder:
            return self._placeholders(device, count, tuple(specs), options)
        if type(like) is Opened:
            like = like.array
        if is_scattered:
            gpu, handle = ordering.gpu_and_stream((*self._inputs[:count], *self._outs), operands)
        if on or device.cuda_ordinal is None:
            handle = DEFAULT_STREAM
        else:
            if gpu != device.cuda_ordinal and (gpu is not None or device.has_siblings):
                device = session.on_gpu(callers_cuda.current_gpu() if gpu is None else gpu, self._check)
            handle = handle or callers_cuda.current_stream(device.cuda_ordinal or 0)
        key = (self, count, tuple(specs), options, aliasing_of(operands, count) if outs else DISJOINT)

        with lock:
            entered = device.enter()
            try:
                stream = device.default_stream if handle == DEFAULT_STREAM else device.stream(handle)
                try:
                    plan = device.plans.get(key) or self._from_template(device, key)
                except TypeError:  # an option is no key
                    plan = None
                into = receipt.current() if receipt.recording else None
                if not plan or (into and not plan.blueprint):
                    plan = self._plan(device, *key[1:], is_profiled=into is not None)
                _, _, convert_numbers, borrows, has_images, spare_slots, _, unfinished = plan.outline
                numbers = numbers and convert_numbers(*numbers)
                if into and plan.blueprint:
                    into.require_room(plan.blueprint.passes, self._label)
                if stream.is_capturing:
                    ordering.require_capturable(plan, operands, stream, into)

                slots += spare_slots
                results = []
                for slot, allocate in plan.allocations:
                    if allocate:
                        result, slots[slot] = allocate(like, stream)
                    results.append(result if allocate else outs[slot - count])
                if is_scattered or (device.has_side_streams and (has_images or stream.is_capturing)):
                    ordering.execute(plan, slots, numbers, stream, into, operands, results)
                else:
                    plan.execute(slots, numbers, stream, into)
                if borrows:
                    device.keep_until_done(operands, stream)
            finally:
                if entered is not None:
                    device.leave(entered)
        for index, slot, kind, is_new in unfinished:
            if is_new:
                results[index] = kind.deliver(results[index], like)
            else:
                kind.written(results[index], operands[slot])
        return results

    def check(self, inputs: tuple[Any, ...], options: tuple[Any, ...], outs: tuple[Any, ...]) -> None:
        """Raise what `run` would for bad arrays or options, and do nothing else."""
        device, arrays = self.device_for(inputs), inputs + outs
        names = (*self._inputs[: len(inputs)], *self._outs)
        operands = [_open(names[k], array, device, k >= len(inputs)) for k, array in enumerate(arrays)]
        ordering.gpu_and_stream(names, operands)
        with lock, device.entered():
            self._plan(device, len(inputs), tuple(operand.spec for operand in operands), options, DISJOINT, False)

    def open_each(self, images: Sequence[Any]) -> list[tuple[np.ndarray, Alike]]:
        """Those of a list, each as the first input. Returns those that are alike, with their positions in the list."""
        device, name, operands = self.device_for(images), self._inputs[0], list[Operand]()
        try:
            operands.append(first := _open(name, images[0], device))
            if len({*map(type, images)}) == 1 and (alike := first.spec.kind.open_alike(images, first)):
                return [(np.arange(len(images)), alike)]
            for image in images[1:]:
                operands.append(_open(name, image, device))
        except (TypeError, ValueError) as error:
            raise blamed(error, len(operands)) from None
        sorts = defaultdict(list)
        for position, ((kind, place, dtype, shape, _, _, layout, limits), _, _, gpu, stream) in enumerate(operands):
            sorts[kind, place, dtype, len(shape), layout, limits, gpu, stream].append(position)
        return [(np.array(positions), Alike.of([operands[k] for k in positions])) for positions in sorts.values()]

    def device_for(self, arrays: Sequence[Any]) -> Device:
        """The backend, started if need be. On CUDA a call may still go to another GPU."""
        return session.steady() or self._start(arrays)

    def _start(self, arrays: Sequence[Any]) -> Device:
        """On the arrays' GPU, so that no other gets a context."""
        gpus = (kind.gpu_of(array) for array in arrays if (kind := find_kind(array)))
        return session.connect(self._check, next((gpu for gpu in gpus if gpu is not None), callers_cuda.current_gpu()))

    def _builder(self, device: Device, count: int, specs: tuple[Spec | None, ...], aliasing: int) -> Builder:
        """`specs` are those of `count` inputs, and then of any `out`s."""
        return Builder(device, self._label, (*self._inputs[:count], *self._outs[: len(specs) - count]), specs, aliasing)

    def _placeholders(self, device: Device, count: int, specs: tuple[Any, ...], options: tuple[Any, ...]) -> list[Any]:
        builder = self._builder(device, count, specs, DISJOINT)
        builder.stop_after_results = len(self._outs)
        try:
            self._planner(builder, *_frozen(options))
        except ResultsPlanned:
            return [Placeholder(spec.shape, spec.dtype, None) for _, spec, _ in builder.results]
        raise AssertionError(f"{self._label} planned fewer results than it has outs")

    def _from_template(self, device: Device, key: Key) -> Plan | None:
        """The quick way to a new size's plan. Options that find a family are as good as frozen."""
        _, count, specs, options, aliasing = key
        family, sizes = templates.family_and_sizes((self, count, aliasing), specs, options)
        if (branches := device.templates.get(family)) is None or type(plan := branches.run(*sizes)) is int:
            return None
        # Most of a dataset's sizes never come back, and keeping their plans would push out those that do.
        if (met := device.met_once).pop(mark := hash(key), False):
            return _kept(device.plans, key, plan)
        keep(met, mark, True, MAX_PLANS)
        return plan

    def _plan(
        self, device: Device, count: int, specs: Specs, options: tuple[Any, ...], aliasing: int, is_profiled: bool
    ) -> Plan:
        def planner(specs: Specs, options: tuple[Any, ...]) -> Plan:
            builder = self._builder(device, count, specs, aliasing)
            self._planner(builder, *options)
            return Plan.of(device, builder.finish())

        key = (self, count, specs, options := _frozen(options), aliasing)
        if (plan := device.plans.get(key)) and (plan.blueprint or not is_profiled):
            return plan
        if is_profiled:
            return _kept(device.plans, key, planner(specs, options))
        return _kept(
            device.plans, key, templates.plan(device.templates, (self, count, aliasing), planner, specs, options)
        )


def _kept(plans: dict[Key, Plan], key: Key, plan: Plan) -> Plan:
    if plan.tables and sum(each.nbytes for each in {old.tables for old in plans.values()} if each) > MAX_TABLE_BYTES:
        plans.clear()
    keep(plans, key, plan, MAX_PLANS)
    return plan


def _open(name: str, array: Any, device: Device, writable: bool = False) -> Operand:
    try:
        kind = KNOWN_TYPES.get(type(array)) or kind_of(array)
        if writable:
            kind.check_writable(array)
        return kind.open(array, device)
    except (TypeError, ValueError) as error:
        family = next(each for each in (NotInMemory, TypeError, ValueError) if isinstance(error, each))
        raise family(f"{name} cannot be used: {str(error).rstrip('.')}.") from None


@dataclass(frozen=True, repr=False)
class _Unusable:
    """Stands for an option that cannot be a key, such as a dict, so that the planner's own check names it."""

    text: str

    def __repr__(self) -> str:
        return self.text


_PLAIN = frozenset((type(None), bool, int, float, str, bytes, templates.Sizes, symbolic.Symbol))


def _frozen(option: Any) -> Any:
    """Lists and arrays as tuples, and NumPy scalars as Python's, so that options can be a key."""
    option = option.tolist() if hasattr(option, "tolist") and not isinstance(option, type) else option
    if isinstance(option, list | tuple):
        return tuple([item if type(item) in _PLAIN else _frozen(item) for item in option])
    return option if isinstance(option, Hashable) else _Unusable(repr(option))
