"""Temporary files for what would otherwise make memory grow with an image's height."""

import contextlib
import math
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

HELD_BYTES = 2**27  # in memory, before a spill moves to a file
LARGEST_HELD_RESULT = 2**30


class Ticket(NamedTuple):
    offset: int


class Spill(tempfile.SpooledTemporaryFile):
    """Objects that are put away, and read again by their tickets."""

    def __init__(self) -> None:
        super().__init__(HELD_BYTES)

    def put(self, value: Any) -> Ticket:
        ticket = Ticket(self.seek(0, os.SEEK_END))
        with _advising():
            pickle.dump(value, self, protocol=5)
            self.flush()
        return ticket

    def get(self, ticket: Ticket) -> Any:
        self.seek(ticket.offset)
        return pickle.load(self)

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Ticket:
        return self.put(function(*(self.get(each) if isinstance(each, Ticket) else each for each in arguments)))


def new_result(image: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A large result lies in a file with no name, unless the image is in memory itself."""
    if math.prod(shape) * dtype.itemsize <= LARGEST_HELD_RESULT or _is_in_memory(image):
        return np.empty(shape, dtype)
    return array_in_file(shape, dtype)


def array_in_file(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    with _advising(), tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk would otherwise kill the process in mid-write
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * dtype.itemsize)
        return np.memmap(file, dtype, "w+", shape=shape)


def _is_in_memory(image: Any) -> bool:
    owner = image
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(image, np.ndarray) and not isinstance(owner, mmap.mmap)


@contextlib.contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = f"canny cannot keep its temporary file in {tempfile.gettempdir()}: {error.strerror}."
        raise OSError(error.errno, f"{advice} Set TMPDIR to a folder with more room.") from error
