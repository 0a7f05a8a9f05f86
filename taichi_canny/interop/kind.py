"""What the package needs to know of an array, and the adapter that finds it out."""

import enum
import itertools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import Device, Stream

ITEM_BYTES = {"bool": 1, "bfloat16": 2} | {
    f"{family}{8 * size}": size for family in ("uint", "int", "float") for size in (1, 2, 4, 8)
}
STALE = "it belongs to a Taichi runtime that a later ti.init() or ti.reset() has ended"


class Place(enum.IntEnum):
    HOST = 0
    DEVICE = 1
    OPAQUE = 2  # on the device, but only a typed Taichi kernel can reach it


class Spec(NamedTuple):
    """All that a plan depends on. Two arrays with equal specs differ only in address."""

    kind: "Kind"
    place: Place
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    offset: int = 0  # of the first element from the operand's base
    layout: str | None = None
    value_range: tuple[float, float] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]


class Operand(NamedTuple):
    """An opened array."""

    spec: Spec
    base: Any  # a word-aligned address, a buffer without an address, or a Taichi container
    owner: Any  # what keeps the memory alive
    gpu: int | None = None  # the CUDA device that it is used in place on
    stream: int | None = None  # the CUDA stream that its library is using it on


class Alike(NamedTuple):
    """Opened arrays of one kind, dtype, rank, GPU and stream, kept by columns."""

    first: Operand
    owners: np.ndarray
    bases: np.ndarray
    shapes: np.ndarray  # a row for each axis
    strides: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, operands: Sequence[Operand]) -> "Alike":
        specs, bases, owners, _, _ = zip(*operands, strict=True)
        _, _, _, shapes, strides, offsets, _, _ = zip(*specs, strict=True)
        addresses = np.fromiter(bases, np.int64 if type(bases[0]) is int else object)
        return cls(
            operands[0], np.fromiter(owners, object), addresses, by_axis(shapes), by_axis(strides), np.array(offsets)
        )


def by_axis(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Shapes or strides of equal length, as the columns of an array."""
    return np.fromiter(itertools.chain.from_iterable(rows), np.int64).reshape(len(rows), len(rows[0])).T


# Each takes all its fields as one tuple, in a third of the time.
quick_spec: Callable[[tuple[Any, ...]], Spec] = partial(tuple.__new__, Spec)
quick_operand: Callable[[tuple[Spec, Any, Any, int | None, int | None]], Operand] = partial(tuple.__new__, Operand)

# Given the call's first input and its stream, makes a result, and returns it and its base.
Allocate = Callable[[Any, Stream], tuple[Any, Any]]


class Kind:
    """The adapter for one family of arrays."""

    name: str
    result_kind: "Kind | None" = None  # if results are of another kind
    slices_cheaply = True  # whether `first_rows` costs the same for any count
    stream_ordered = True  # whether its allocator waits for the operand's stream before it reuses memory
    can_be_captured = False  # into a CUDA graph
    knows_graphs = False  # whether its allocator keeps what a graph uses

    def accepts(self, array: Any) -> bool:
        raise NotImplementedError

    def gpu_of(self, array: Any) -> int | None:
        """The CUDA device that it is on, if any. This may be asked before there is a backend."""
        return None

    def open(self, array: Any, device: Device) -> Operand:
        """Describe the array. A ValueError or TypeError finishes the sentence "`name` cannot be used: "."""
        raise NotImplementedError

    def open_alike(self, arrays: Sequence[Any], first: Operand) -> Alike | None:
        """Arrays of one type, if they are like the first and there is a quicker way than to `open` each."""
        return None

    def check_writable(self, array: Any) -> None:
        raise TypeError(f"a {self.name} array cannot be changed. Leave `out` out, and use the result")

    def written(self, array: Any, operand: Operand) -> None:
        """Finish with an `out` that has been filled."""

    def allocator(self, spec: Spec, device: Device) -> Allocate:
        """What makes a contiguous result like `spec`. It is asked for once in a plan, and must not allocate yet."""
        raise NotImplementedError

    def converts(self, result: Spec) -> bool:
        """Whether such a result needs `deliver`."""
        return False

    def deliver(self, result: Any, like: Any) -> Any:
        """Turn what was allocated, now filled, into what the caller gets."""
        raise NotImplementedError

    def first_rows(self, result: Any, count: int) -> Any:
        return result[:count]

    def cut(self, whole: Any, starts: list[int], shapes: np.ndarray, layout: str, likes: list[Any]) -> list[Any]:
        """Contiguous views of a new result: one from each of its elements `starts`, for each of the inputs `likes`."""
        flat, ends = whole.reshape(-1), (starts + shapes.prod(axis=1)).tolist()
        return [flat[start:end].reshape(shape) for start, end, shape in zip(starts, ends, shapes.tolist(), strict=True)]


def contiguous_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def contiguous_steps(shapes: np.ndarray) -> np.ndarray:
    """For each row of shapes, the strides in elements."""
    steps = np.ones_like(shapes)
    steps[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return steps


def dtype_name(dtype: Any) -> str:
    """Any library's dtype, as NumPy spells it."""
    return str(dtype).removeprefix("torch.")


def known_dtype(name: str) -> str:
    if name not in ITEM_BYTES:
        raise TypeError(f"its dtype {name} is not supported. Convert it to uint8")
    return name


def allocate_again(allocate: Callable[[], Any], spec: Spec, device: Device, stream: Stream) -> Any:
    """Give the pool's memory back, and retry a library's allocation that has failed."""
    if not stream.is_capturing:
        device.empty_cache()
    try:
        return allocate()
    except (MemoryError, RuntimeError) as error:
        raise MemoryError(f"{spec.kind.name} has no room for a result of {spec.nbytes:,} bytes") from error


_warned = False


def note_detour(where: object, device: Device, nbytes: int) -> None:
    """Record that an array on a device that the backend cannot address is passing through the host."""
    global _warned
    receipt.count(downloaded=nbytes, waits=1)
    if not _warned:
        _warned = True
        message = f"The {device.backend} backend cannot address arrays on {where}, so they pass through the host."
        level = 1  # blame the first caller outside the package
        while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("taichi_canny."):
            level += 1
        warnings.warn(message, RuntimeWarning, stacklevel=level)
