"""The one lock over devices, their pools and their plans."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")

lock: Any = threading.RLock()
_is_kept = False


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Hold the lock even through waits, for work that no other thread may see half done."""
    global _is_kept
    with lock:
        before = _is_kept
        try:
            _is_kept = True
            yield
        finally:
            _is_kept = before


def reset_after_fork() -> None:
    global _is_kept
    lock._at_fork_reinit()
    _is_kept = False


def unlocked(work: Callable[..., Result], *arguments: Any) -> Result:
    """Let other threads have the lock during a wait or a copy, as `threading.Condition` does while it waits."""
    if _is_kept or not lock._is_owned():
        return work(*arguments)
    held = 1, threading.get_ident()  # in case Ctrl-C comes before the next assignment
    try:
        held = lock._release_save()
        return work(*arguments)
    finally:
        if not lock._is_owned():
            lock._acquire_restore(held)
