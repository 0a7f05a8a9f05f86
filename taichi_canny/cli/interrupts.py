"""Make sure that Ctrl-C, or a polite kill, stops the command: at any moment, quietly, and with its workers."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from taichi_canny.runtime.interrupts import postponed

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_was_interrupted = False


def _interrupt(*_: object) -> None:
    global _was_interrupted
    _was_interrupted = True
    raise KeyboardInterrupt


def raise_if_interrupted() -> None:
    """Raise again an interrupt that was swallowed, as by a finaliser or a library's bare `except`."""
    if _was_interrupted:
        raise KeyboardInterrupt


@contextmanager
def stopping_on_signals(then_ignore: bool) -> Iterator[None]:
    """After either signal the block ends in KeyboardInterrupt, whatever the code that it hit made of it.

    `then_ignore` is for a process that ends with the block: a signal would only break off its exit handlers.
    """
    global _was_interrupted
    _was_interrupted = False
    report_unraisable = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if _was_interrupted else report_unraisable(lost)
    try:
        with _handled_by(_interrupt, then_ignore):
            yield
    finally:
        sys.unraisablehook = report_unraisable
        was_interrupted, _was_interrupted = _was_interrupted, False
        if was_interrupted:
            raise KeyboardInterrupt


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes that start in this block hear no signal while they import. This one hears it afterwards."""
    with postponed():
        if sys.platform == "win32":
            yield
            return
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # the first worker would start it, and that unblocks the signals
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_to_parent() -> None:
    """A worker's first act. Its parent answers Ctrl-C, and stops it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)


@contextmanager
def _handled_by(handler: Callable[[int, Any], None], then_ignore: bool = False) -> Iterator[None]:
    # Only the main thread has handlers. A shell starts background jobs with Ctrl-C ignored, and they stay so.
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: old for number in numbers if (old := signal.getsignal(number)) not in (signal.SIG_IGN, None)}
    try:
        for number in before:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, signal.SIG_IGN if then_ignore else old)
