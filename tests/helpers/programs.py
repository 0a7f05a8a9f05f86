"""Running a short program in a fresh interpreter, for what only a new process can show."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import taichi_canny

# `check()` needs no cv2, whose import and threads would blur what the program is about.
PRELUDE = """
import os, sys
import numpy as np
import taichi_canny as tc

STEP = np.repeat(np.array([[0, 255]] * 16, np.uint8), 8, axis=1)
COLUMN = np.zeros_like(STEP)
COLUMN[:, 7] = 255

def check():
    assert np.array_equal(tc.canny(STEP, 100, 200), COLUMN)
"""
_TEXT = {"text": True, "errors": "replace"}


def _invocation(folder, source, variables):
    script = folder / "program.py"
    script.write_text(PRELUDE + textwrap.dedent(source), "utf-8")
    paths = [Path(taichi_canny.__file__).parents[1], Path(__file__).parent, os.environ.get("PYTHONPATH")]
    paths = os.pathsep.join(str(path) for path in paths if path)
    # The last keeps Taichi from reporting to its makers when a program calls `ti.init` itself.
    environment = os.environ | {"PYTHONPATH": paths, "TI_SKIP_VERSION_CHECK": "ON"} | variables
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    return script, environment


def run_python(*arguments, **options):
    """Run this interpreter with no prelude, require a clean exit, and return the process, with its output as text.

    `options` go to `subprocess.run`.
    """
    defaults = _TEXT | {"capture_output": True, "timeout": 600}  # or it hangs
    done = subprocess.run([sys.executable, *map(str, arguments)], **defaults | options)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_program(folder, source, **variables):
    """Run `source` after the prelude, require a clean exit, and return the process. A variable of None is unset."""
    script, environment = _invocation(folder, source, variables)
    return run_python(script, env=environment)


def start_program(folder, source, **variables):
    script, environment = _invocation(folder, source, variables)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, str(script)], env=environment, **pipes, **_TEXT)
