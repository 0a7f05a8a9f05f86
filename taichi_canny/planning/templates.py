"""Plans that outlive a shape.

Calls that differ only in their sizes form a family. From a family's second size on, its planner is recorded with
symbols for the sizes. That record, a template, makes the blueprint for any size that leads to the same decisions, by
arithmetic alone. A size that fails one of its guards, such as an odd width, gets a template of its own.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from taichi_canny.interop.kind import Spec
from taichi_canny.planning import symbolic
from taichi_canny.planning.plan import Blueprint

MAX_FAMILIES = 256
MAX_TEMPLATES = 64  # in a family
MAX_TRIES = 12  # for one size. Where templates are this particular, plain planning is as quick

Specs = tuple[Spec | None, ...]
Planner = Callable[[Specs, tuple[Any, ...]], Blueprint]


class Sizes(tuple[int, ...]):
    """An option that holds sizes, which a template then takes as it takes those of arrays."""

    __slots__ = ()


@dataclass
class _Template:
    make: Callable[..., Blueprint | int]
    after_guard: "dict[int, _Template]" = field(default_factory=dict)  # what to try next, by the guard that failed


@dataclass
class _Family:
    first: dict[int, _Template] = field(default_factory=dict)
    templates: int = 0


def blueprint(
    families: dict[Hashable, _Family], name: Hashable, plan: Planner, specs: Specs, options: tuple[Any, ...]
) -> Blueprint:
    """What `plan(specs, options)` returns. `name` tells planners apart."""
    key, sizes = [name], list[int]()
    for spec in specs:
        key.append(spec and (spec.kind, spec.place, spec.dtype, len(spec.shape), spec.layout, spec.value_range))
        sizes += (*spec.shape, *spec.strides, spec.offset) if spec else ()
    for option in options:
        key.append((Sizes, len(option)) if type(option) is Sizes else option)
        sizes += option if type(option) is Sizes else ()
    family = families.get(tuple(key))
    if family is None:  # most programs never use a second size, and recording takes ten times as long
        if len(families) >= MAX_FAMILIES:
            del families[next(iter(families))]
        families[tuple(key)] = _Family()
        return plan(specs, options)

    choices, guard = family.first, 0
    for _ in range(MAX_TRIES):
        if guard not in choices:
            if family.templates == MAX_TEMPLATES:
                break
            choices[guard] = _Template(symbolic.record(lambda given: plan(*_with_sizes(specs, options, given)), sizes))
            family.templates += 1
        made = choices[guard].make(*sizes)
        if not isinstance(made, int):
            return made
        choices, guard = choices[guard].after_guard, made
    return plan(specs, options)


def _with_sizes(specs: Specs, options: tuple[Any, ...], sizes: list[Any]) -> tuple[Specs, tuple[Any, ...]]:
    remaining = iter(sizes)

    def take(like: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(next(remaining) for _ in like)

    specs = tuple(s and s._replace(shape=take(s.shape), strides=take(s.strides), offset=next(remaining)) for s in specs)
    return specs, tuple(Sizes(take(option)) if type(option) is Sizes else option for option in options)
