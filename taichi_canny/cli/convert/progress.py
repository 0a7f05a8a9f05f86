"""Tell the user how a run is going and how it went."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from taichi_canny.bench.text import plain
from taichi_canny.cli.convert.outcome import Outcome
from taichi_canny.runtime.interrupts import postponed


class Tally:
    """A run's counts and timings, for the progress bar, the summary and `--report`."""

    def __init__(self) -> None:
        self.device: str | None = None
        self.converted = self.up_to_date = self.skipped = self.pictures = self.blank = 0
        self.replaced = self.removed = 0
        self.failures: dict[Path, str] = {}
        self._sequence: Path | None = None
        self._started = time.perf_counter()
        self.seconds = defaultdict[str, float](float)
        self.worker_seconds = defaultdict[str, float](float)
        self._detected = 0
        self._show: Callable[..., None] | None = None

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    def say(self, message: str) -> None:
        print(message, file=sys.stderr)

    @contextmanager
    def progress(self, files: int) -> Iterator[None]:
        """Show a bar, on a terminal."""
        if not sys.stderr.isatty():
            yield
            return
        with postponed():
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        columns = BarColumn(), MofNCompleteColumn(), TextColumn("files {task.description}"), TimeRemainingColumn()
        # What is said meanwhile passes through this console. Brackets and colons in a file's name are not markup.
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
            self._show = partial(bar.update, bar.add_task("", total=files))
            yield

    def add_detection(self, pictures: int, seconds: float) -> None:
        """The count of pictures shows progress within a long video."""
        self.seconds["detect" if self._detected else "first_detect"] += seconds
        self._detected += pictures
        if self._show:
            self._show(description=f"({self._detected:,} pictures)")

    def add(self, source: Path, outcome: Outcome) -> None:
        if outcome.failure:
            self.fail(source, outcome.failure)
        elif outcome.written:
            self.converted += 1
        else:
            self.up_to_date += 1
        self.pictures += outcome.written
        self.blank += outcome.blank
        self.replaced += outcome.replaced
        self.removed += outcome.removed
        self._sequence = outcome.sequence
        for stage, seconds in outcome.seconds.items():
            self.worker_seconds[stage] += seconds
        if self._show:
            self._show(advance=1)

    def fail(self, source: Path, cause: str) -> None:
        self.failures[source] = cause
        self.say(plain(f"{_short(source)}: {cause}"))

    def summarise(self) -> None:
        counts = {"up to date": self.up_to_date, "skipped": self.skipped, "failed": len(self.failures)}
        parts = [f"{self.converted:,} converted", *(f"{count:,} {name}" for name, count in counts.items() if count)]
        for fate, count in (("replaced", self.replaced), ("removed", self.removed)):
            if count:
                parts.append(f"{count:,} existing {'file' if count == 1 else 'files'} {fate}")
        device = f" on {self.device}" if self.device else ""
        self.say(f"{', '.join(parts)} in {self.elapsed:.1f} s{device}")
        if self.blank:
            self.say(
                f"No edges in {self.blank:,} of {self.pictures:,} pictures. If that is wrong, lower --low and --high, "
                "try --auto, or give a dim 16-bit file its --value-range."
            )
        if self._sequence and self.converted + self.up_to_date == 1 and not self.failures:
            self.say(plain(f"Its pictures are in {_short(self._sequence)}"))


def _short(path: Path) -> str:
    return str(path).removeprefix(os.getcwd() + os.sep)
