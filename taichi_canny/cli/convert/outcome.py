"""What became of one input file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    failure: str | None = None
    ends_run: bool = False
    needs_device: bool = False  # it is too large for a worker, and is left to the process that runs the device
    written: int = 0  # pictures; none if all were up to date
    blank: int = 0  # of those, the ones with no edge
    replaced: int = 0  # files
    removed: int = 0  # earlier outputs, of pages that the input no longer has
    sequence: Path | None = None  # the folder of numbered PNGs, if there is one
    seconds: dict[str, float] = field(default_factory=lambda: {"read": 0.0, "wait": 0.0, "write": 0.0})


Finished = tuple[Path, Outcome]  # with its input


@contextmanager
def timing(seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the time that the block takes to a stage's."""
    started = time.perf_counter()
    yield
    seconds[stage] += time.perf_counter() - started
