"""Plans that outlive a shape.

Calls that differ only in their sizes form a family. From a family's second size on, its planner is recorded with
symbols for the sizes. That record, a template, makes the plan for any size that leads to the same decisions, by
arithmetic alone. A size that fails one of its guards, such as an odd width, gets a template of its own.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from taichi_canny.interop.kind import Spec
from taichi_canny.planning.branches import Branches

MAX_FAMILIES = 256
MAX_TEMPLATES = 64  # in a family
MAX_LINES = 4000  # in a family, which is compiled again for each new template. A batch in many parts has many
MAX_DEPTH = 12  # failed guards for one size. Where templates are this particular, recording more would not pay

Specs = tuple[Spec | None, ...]
Families = dict[Hashable, Branches]
Made = TypeVar("Made")


class Sizes(tuple[int, ...]):
    """An option that holds sizes, which a template then takes as it takes those of arrays."""

    __slots__ = ()


def family_and_sizes(name: Hashable, specs: Specs, options: tuple[Any, ...]) -> tuple[Hashable, list[int]]:
    """`name` tells planners apart."""
    key: list[Any] = [name]
    sizes: list[int] = []
    for spec in specs:
        if spec:
            kind, place, dtype, shape, strides, offset, layout, limits = spec
            key += kind, place, dtype, len(shape), layout, limits
            sizes += shape
            sizes += strides
            sizes.append(offset)
        else:
            key.append(None)
    for option in options:
        if type(option) is Sizes:
            key += Sizes, len(option)
            sizes += option
        else:
            key.append(option)
    return tuple(key), sizes


def plan(
    families: Families,
    name: Hashable,
    planner: Callable[[Specs, tuple[Any, ...]], Made],
    specs: Specs,
    options: tuple[Any, ...],
) -> Made:
    """What `planner(specs, options)` returns, by a template if that is worth while."""
    key, sizes = family_and_sizes(name, specs, options)
    if (family := families.get(key)) is None:  # most programs never use a second size, and recording is slow
        keep(families, key, Branches(), MAX_FAMILIES)
        return planner(specs, options)
    if type(made := family.run(*sizes)) is not int:
        return made
    if len(family) == MAX_TEMPLATES or family.lines > MAX_LINES or family.depth_of(made) == MAX_DEPTH:
        return planner(specs, options)
    family.fill(made, lambda given: planner(*_with_sizes(specs, options, given)), sizes)
    return family.run(*sizes)


def _with_sizes(specs: Specs, options: tuple[Any, ...], sizes: list[Any]) -> tuple[Specs, tuple[Any, ...]]:
    remaining = iter(sizes)

    def take(like: tuple[int, ...]) -> tuple[Any, ...]:
        return tuple(next(remaining) for _ in like)

    specs = tuple(s and s._replace(shape=take(s.shape), strides=take(s.strides), offset=next(remaining)) for s in specs)
    return specs, tuple(Sizes(take(option)) if type(option) is Sizes else option for option in options)


def keep(kept: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    """Add an entry, in place of the oldest if there are `most` already."""
    if len(kept) >= most:
        del kept[next(iter(kept))]
    kept[key] = value
