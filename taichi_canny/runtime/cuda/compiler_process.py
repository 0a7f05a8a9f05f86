"""The child process that compiles with Taichi, and tries a new driver first. It starts at need, and ends when idle."""

import contextlib
import functools
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from taichi_canny.runtime import cache, python_child
from taichi_canny.runtime.kernel import Variant

IDLE_SECONDS = 30.0  # after which it gives its GPU memory back
TRIAL_SECONDS = 300.0  # the trial takes a few, but many workers may be compiling at once
# A kernel's faults, after which a context is useless: to torch and the like too, were it the program's.
_FATAL_ERROR = re.compile(r"CUDA error (700|702|71[4-9])\b")
_SERVER = "taichi_canny.runtime.compiler.ptx_server"

Task = tuple[str, int, int]  # its name, its blocks and their size


class CompilerProcess:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._process: subprocess.Popen[bytes] | None = None
        self._last_status = 0  # with which a child ended
        self._pipes = contextlib.ExitStack()
        self._idle_timer: threading.Timer | None = None
        self._lock = threading.RLock()  # against that timer
        if hasattr(os, "register_at_fork"):  # a forked child's copies of the pipes would keep the compiler alive
            os.register_at_fork(after_in_child=lambda: self._pipes.close())

    def start_early(self) -> None:
        """For a request that is likely to come, so that the child's start overlaps other work."""
        with self._lock, contextlib.suppress(RuntimeError):  # the request reports it
            self._start()
            self._stop_when_idle()

    def _start(self) -> None:
        """Returns at once. Raises RuntimeError where there is no Python to start."""
        if self._process and self._process.poll() is None:
            return
        self.stop()
        lifeline = self._new_lifeline()
        try:
            self._process = process = python_child.start(
                [_SERVER],
                self._environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd=Path(__file__).anchor,  # so that it holds no folder of the program's open
                pass_fds=lifeline,
            )
            for pipe in filter(None, (process.stdin, process.stdout)):
                self._pipes.enter_context(pipe)
            for descriptor in lifeline:
                _signal_when_closed(descriptor, process.pid)
        finally:
            for descriptor in lifeline:
                os.close(descriptor)

    def compile(self, variant: Variant) -> tuple[str, list[Task]]:
        """Taichi's PTX and its tasks, or a RuntimeError that says why not."""
        request = "compile", variant.kernel.function.__module__, variant.kernel.name, variant.constants
        with self._in_use():
            try:
                answer = self._ask(request)
            except ChildProcessError:  # it may have been killed, so it gets a second chance
                answer = self._ask(request)
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def rehearse(self, check: Callable[..., bool]) -> str | None:
        """Have the child run the known-answer check. Says what the driver did, if it crashed, hung or broke down."""
        with self._in_use():
            try:
                if self._ask(("start",)) is not None:
                    return None
            except (RuntimeError, ChildProcessError):  # the driver is not on trial yet, so nothing is learnt
                return None
            try:
                error = self._ask(("rehearse", check.__module__, check.__name__), TRIAL_SECONDS)
            except queue.Empty:
                return f"hung for {TRIAL_SECONDS:g} seconds in a trial process"
            except (RuntimeError, ChildProcessError):
                return "crashed in a trial process" if _is_crash(self._last_status) else None
            if error and _FATAL_ERROR.search(error):
                self.stop()
                return f"failed in a trial process ({error})"
        return None

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            if self._idle_timer:
                self._idle_timer.cancel()
            yield
            if self._process:
                self._stop_when_idle()

    def stop(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._last_status = 0
                with contextlib.suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver may never end
                    self._last_status = self._process.wait(10)
            self._pipes.close()
            self._process = None

    def _stop_when_idle(self) -> None:
        self._idle_timer = threading.Timer(IDLE_SECONDS, self.stop)
        self._idle_timer.name, self._idle_timer.daemon = "taichi_canny compiler", True
        with contextlib.suppress(RuntimeError):  # no more threads are allowed
            self._idle_timer.start()

    def _ask(self, request: tuple[object, ...], seconds: float | None = None) -> Any:
        """Raises `queue.Empty` if the answer takes longer than any `seconds`."""
        try:
            self._start()
            assert self._process and self._process.stdin and self._process.stdout
            self._process.stdin.write(pickle.dumps((cache.source_digest(), *request)))
            read = functools.partial(_read_answer, self._process.stdout.fileno())
            return read() if seconds is None else _within(seconds, read)
        except BaseException as error:  # after Ctrl-C too, or its answer would be taken for the next request's
            self.stop()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise ChildProcessError("the compiler's process ended without an answer") from error
            raise

    def _environment(self) -> dict[str, str]:
        """The child finds only this GPU, and none of the program's settings for Taichi."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        gpu = visible[self._ordinal] if self._ordinal < len(visible) and visible[0] else str(self._ordinal)
        kept = {name: value for name, value in os.environ.items() if not name.startswith("TI_")}
        return kept | {"CUDA_VISIBLE_DEVICES": gpu}

    def _new_lifeline(self) -> list[int]:
        """The child's end of a pipe that closes when this process ends, however it ends.

        Windows has no such pipe. There the child ends when it next reads its input.
        """
        if sys.platform == "win32":
            return []
        theirs, ours = os.pipe()
        self._pipes.callback(os.close, ours)
        return [theirs]


def _read_answer(descriptor: int) -> Any:
    with open(descriptor, "rb", closefd=False) as answers:
        return pickle.load(answers)


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """On a thread, since Windows cannot read a pipe with a time limit."""
    outcomes = queue.SimpleQueue[Any]()

    def run() -> None:
        try:
            outcomes.put(work())
        except Exception as error:
            outcomes.put(error)

    threading.Thread(target=run, name="taichi_canny trial", daemon=True).start()
    if isinstance(outcome := outcomes.get(timeout=seconds), Exception):
        raise outcome
    return outcome


def _is_crash(status: int) -> bool:
    """As against an error in Python, or being ended by someone else."""
    if sys.platform == "win32":
        return status >= 0xC0000000
    return -status in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)


def _signal_when_closed(descriptor: int, pid: int) -> None:
    """The signal, SIGIO, ends the child even in the middle of a compilation, during which none of its threads run."""
    import fcntl

    fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
