"""How the arrays that a call fills lie against those that it reads."""

import functools
from typing import Any

from taichi_canny.interop.kind import Operand, Spec
from taichi_canny.planning.view import View

DISJOINT, IDENTICAL, OVERLAPPING = range(3)


@functools.lru_cache(maxsize=1024)
def _footprint(spec: Spec) -> tuple[int, int, tuple[Any, ...]]:
    view = View.of(0, spec)
    walk = [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]
    return *view.bounds, (view.itemsize, *walk)


def _relation(first: Operand, second: Operand) -> int:
    (first_start, first_end, first_walk), (start, end, walk) = _footprint(first.spec), _footprint(second.spec)
    if isinstance(first.base, int) and isinstance(second.base, int):
        start, end = start + second.base - first.base, end + second.base - first.base
    elif first.base is not second.base:
        return DISJOINT
    if end <= first_start or first_end <= start:
        return DISJOINT
    return IDENTICAL if (start, walk) == (first_start, first_walk) else OVERLAPPING


def aliasing_of(operands: list[Operand | None], inputs: int) -> int:
    """IDENTICAL if the only `out` is the first input, element for element, and shares memory with no other."""
    worst = DISJOINT
    for position in range(inputs, len(operands)):
        for earlier in range(position):
            out, other = operands[position], operands[earlier]
            if out and other and (relation := _relation(other, out)):
                if earlier >= inputs and relation == IDENTICAL and out.spec.nbytes:
                    raise ValueError("out holds the same array twice, but each result needs its own.")
                worst = max(worst, relation if earlier == 0 and len(operands) == inputs + 1 else OVERLAPPING)
    return worst
