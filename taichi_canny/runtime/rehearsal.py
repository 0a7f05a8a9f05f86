"""Trying a graphics driver in a child process first, so that its crash or hang cannot take the program with it.

The child only has to survive the known-answer check. The program then runs the check itself, and remembers a pass.
"""

import contextlib
import faulthandler
import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from taichi_canny.runtime import python_child
from taichi_canny.runtime.compiler import startup
from taichi_canny.runtime.verdicts import DriverRefused

SECONDS = 120.0  # the check takes a few, most of them for compiling
_BEGAN, _SURVIVED = b"<taichi_canny began>", b"<taichi_canny survived>"
_survivors: set[tuple[str, str]] = set()  # for a program without a cache that starts Taichi again


def rehearse(backend: str, name: str, driver: str, check: Callable[..., Any]) -> None:
    """Raise RuntimeError if the check crashes or hangs a child. Where no child can run, nothing is learnt."""
    if (name, driver) in _survivors:
        return
    try:
        child = python_child.start(
            [__name__, backend, check.__module__, check.__name__, str(2 * SECONDS)],
            os.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except RuntimeError:
        return
    rest = b""
    try:
        startup.import_taichi()  # meanwhile
        output, fate = child.communicate(timeout=SECONDS)[0], "crashed"
    except subprocess.TimeoutExpired as timeout:
        output, fate = timeout.output or _BEGAN, f"hung for {SECONDS:g} seconds"  # Windows gives no output here
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver may never end
            rest = child.communicate(timeout=1)[0]
    output += rest if _SURVIVED in rest else b""  # the time may have run out while this program was suspended
    if _BEGAN in output and _SURVIVED not in output:
        words = output.partition(_BEGAN)[2].decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise DriverRefused.because(backend, name, f"{fate} in a trial process{words and f' ({words})'}")
    _survivors.add((name, driver))


def _main(backend: str, module: str, check: str, seconds: str) -> None:
    from taichi_canny.runtime import session  # which imports this module

    faulthandler.dump_traceback_later(float(seconds), exit=True)  # in case the program is gone by then
    gives_known_answer = getattr(importlib.import_module(module), check)
    startup.import_taichi()
    os.write(1, _BEGAN)
    with contextlib.suppress(Exception):  # the program meets the same error, and reports it
        gives_known_answer(session.open_device(backend))
    os.write(1, _SURVIVED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
