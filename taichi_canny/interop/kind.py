"""What the package needs to know of an array, and the adapter that finds it out."""

import enum
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from taichi_canny.runtime import receipt
from taichi_canny.runtime.device import DEFAULT_STREAM, Device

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
    stream: int = DEFAULT_STREAM  # the CUDA stream that it is used on


class Kind:
    """The adapter for one family of arrays."""

    name: str
    result_kind: "Kind | None" = None  # if results are of another kind
    converts_results = False  # whether it has a `deliver`
    slices_cheaply = True  # whether `first_rows` costs the same for any count
    stream_ordered = True  # whether its allocator waits for the operand's stream before it reuses memory

    def accepts(self, array: Any) -> bool:
        raise NotImplementedError

    def open(self, array: Any, device: Device) -> Operand:
        """Describe the array. A ValueError or TypeError finishes the sentence "`name` cannot be used: "."""
        raise NotImplementedError

    def check_writable(self, array: Any) -> None:
        raise TypeError(f"a {self.name} array cannot be changed. Leave `out` out, and use the result")

    def written(self, array: Any, operand: Operand) -> None:
        """Finish with an `out` that has been filled."""

    def new(self, spec: Spec, like: Any, device: Device, stream: int) -> tuple[Any, Any]:
        """Allocate a contiguous result for the input `like`. Returns it and its base."""
        raise NotImplementedError

    def deliver(self, result: Any, like: Any) -> Any:
        """Turn what `new` made, now filled, into what the caller gets."""
        raise NotImplementedError

    def first_rows(self, result: Any, count: int) -> Any:
        return result[:count]


def contiguous_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def known_dtype(name: str) -> str:
    if name not in ITEM_BYTES:
        raise TypeError(f"its dtype {name} is not supported. Convert it to uint8")
    return name


def allocate_again(allocate: Callable[[], Any], spec: Spec, device: Device) -> Any:
    """Give the pool's memory back, and retry a library's allocation that has failed."""
    device.empty_cache()
    try:
        return allocate()
    except (MemoryError, RuntimeError) as error:
        raise MemoryError(f"{spec.kind.name} has no room for a result of {spec.nbytes:,} bytes") from error


def require_first_gpu(ordinal: int) -> None:
    if ordinal != 0:
        raise ValueError(
            f"it is on CUDA device {ordinal}, and Taichi runs on device 0. Give each process one GPU: "
            f"set CUDA_VISIBLE_DEVICES={ordinal} before anything uses CUDA"
        )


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
