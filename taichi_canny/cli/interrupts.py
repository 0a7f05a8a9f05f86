"""Make sure that Ctrl-C, or a polite kill, stops the command: at any moment, quietly, and with its workers."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from taichi_canny.worker_signals import STOP_SIGNALS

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
        with ExitStack() as afterwards:
            # Only the main thread has handlers. A shell starts background jobs with Ctrl-C ignored, and they stay so.
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    afterwards.callback(signal.signal, number, signal.SIG_IGN if then_ignore else before)
                    signal.signal(number, _interrupt)
            yield
    finally:
        sys.unraisablehook = report_unraisable
        was_interrupted, _was_interrupted = _was_interrupted, False
        if was_interrupted:
            raise KeyboardInterrupt
