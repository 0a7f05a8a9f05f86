"""What the calls of one thread cost."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Pass(NamedTuple):
    name: str
    seconds: float
    bytes_written: int  # the size of its destination


@dataclass
class Receipt:
    """Filled in as calls run inside `profile()`. Prints as a table."""

    capacity: int
    timing: str  # "device" for the GPU's own clock, "host" for the host's clock around a launch and its wait
    stages: list[Pass] = field(default_factory=list)
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    scratch_bytes: int = 0  # the peak
    waits: int = 0

    def require_room(self, passes: int, operation: str) -> None:
        if len(self.stages) + passes > self.capacity:
            raise ValueError(
                f"The receipt is full: it has room for {self.capacity} passes and holds {len(self.stages)}, "
                f"and {operation} needs {passes} more. Use profile(capacity=...)."
            )

    def __str__(self) -> str:
        width = max([len("total"), *(len(stage.name) for stage in self.stages)])
        total = Pass("total", sum(s.seconds for s in self.stages), sum(s.bytes_written for s in self.stages))
        rows = [f"{s.name:<{width}}  {s.seconds * 1e6:>12,.1f}  {s.bytes_written:>15,}" for s in (*self.stages, total)]
        return "\n".join(
            [
                f"{'pass':<{width}}  {self.timing + ' us':>12}  {'bytes written':>15}",
                *rows,
                f"uploaded {self.uploaded_bytes:,} bytes, downloaded {self.downloaded_bytes:,} bytes, "
                f"peak scratch {self.scratch_bytes:,} bytes, waits {self.waits}",
            ]
        )


recording: dict[int, Receipt] = {}  # by thread


def current() -> Receipt | None:
    return recording.get(threading.get_ident())


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Keep the package's own work off this thread's receipt."""
    thread = threading.get_ident()
    receipt = recording.pop(thread, None)
    try:
        yield
    finally:
        if receipt:
            recording[thread] = receipt


def count(*, uploaded: int = 0, downloaded: int = 0, waits: int = 0) -> None:
    if recording and (receipt := current()):
        receipt.uploaded_bytes += uploaded
        receipt.downloaded_bytes += downloaded
        receipt.waits += waits
