"""What both libraries' operators need of a public function: its arguments by name, its results, and batching."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, NamedTuple

from taichi_canny.planning import layout as layouts

THRESHOLDS = ("low", "high")  # numbers, or arrays
LISTS = (list, tuple)  # what holds several images
SEQUENCES = (*LISTS, range)  # what holds a threshold for each, and is no array
TAKE_FOOTPRINTS = ("dilate", "erode", "closing", "opening")  # as their `size`


def is_footprint(size: Any) -> bool:
    """Whether a `size` has rows of cells, rather than one or two sides."""
    if isinstance(size, LISTS):
        return len(size) == 0 or isinstance(size[0], LISTS) or len(getattr(size[0], "shape", ())) > 0
    return len(getattr(size, "shape", ())) > 1


class Signature:
    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        self.function, self.parameters = function, dict(signature.parameters)
        self.defaults = {name: each.default for name, each in self.parameters.items() if each.default is not each.empty}
        self.names = list(self.parameters)
        self.positional = [name for name, each in self.parameters.items() if each.kind is not each.KEYWORD_ONLY]
        self.returns = signature.return_annotation
        fields = getattr(self.returns, "_fields", None) or getattr(self.returns, "__args__", None)
        # A union of named tuples, among which the options choose.
        self.choices = self.returns.__args__ if isinstance(self.returns, UnionType) else ()
        self.result_count = len(fields) if fields else 1
        self.on_list: Callable[[tuple[Any, ...], dict[str, Any]], Any] | None = None  # takes a call on a list of images

    def bind(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        """Every parameter's value. Unlike `inspect`'s, this is plain enough for torch.compile to follow."""
        given = dict(zip(self.positional, arguments, strict=False))
        named = {**self.defaults, **given, **options}
        if len(given) < len(arguments) or set(named) != set(self.names) or set(given) & set(options):
            raise TypeError(f"{self.function.__name__} takes ({', '.join(self.names)}), each once.")
        return named

    def results_of(self, named: dict[str, Any]) -> list[Any]:
        results = self.function(**named)
        return [results] if self.result_count == 1 else list(results)

    def as_returned(self, results: list[Any]) -> Any:
        if self.result_count == 1:
            return results[0]
        for choice in self.choices:
            if len(choice._fields) == len(results):
                return choice(*results)
        return self.returns(*results) if hasattr(self.returns, "_fields") else tuple(results)


PUBLIC: dict[str, Signature] = {}


class Batched(NamedTuple):
    """An argument of a call under vmap. If `is_batched`, its first axis is the new one."""

    array: Any
    is_batched: bool


def with_batch_axis(
    named: dict[str, Any], arrays: dict[str, Batched], size: int, broadcast_to: Callable[[Any, tuple[int, ...]], Any]
) -> dict[str, Any]:
    """The arguments of one call that does the work of `size`: its layout has one more batch axis, in front."""
    first, image = next(iter(arrays.items()))
    layout = layouts.resolve(first, tuple(image.array.shape[image.is_batched :]), named["layout"], None)
    changed: dict[str, Any] = {"layout": "B" + layout}
    for name, (array, is_batched) in arrays.items():
        if not is_batched:
            array = broadcast_to(array, (size, *array.shape))
        if name == "mask" and len(array.shape) == 3:  # it had only rows and columns, and serves all the batch axes
            array = array[(slice(None), *(slice(None) if axis in "HW" else None for axis in layout.replace("C", "")))]
        changed[name] = array
    return named | changed
