"""A stand-in for NVIDIA's driver that runs kernels on the CPU, so that the CUDA route is tested without a GPU."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from taichi_canny.runtime.cuda.driver import SIGNATURES

HERE = Path(__file__).parent


class Event(NamedTuple):
    """A line of the driver's log."""

    pid: int
    gpu: int  # whose context was current
    kind: str
    details: list[str]


def build(folder):
    """Build the driver in `folder`, and return the variables under which a new process finds it."""
    (taichi,) = Path(importlib.util.find_spec("taichi").origin).parent.glob("_lib/core/*.so")
    asked_for = {name.decode() for name in re.findall(rb"\0(cu[A-Z]\w+)(?=\0)", taichi.read_bytes())} | {*SIGNATURES}
    idle = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in sorted(asked_for))
    library, options = folder / "libcuda.so.1", ["-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    subprocess.run(["gcc", *options, "-o", library, HERE / "driver.c", "-xc", "-"], input=idle, text=True, check=True)
    if not (folder / "libcuda.so").exists():
        (folder / "libcuda.so").symlink_to(library)
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "STAND_IN_TRANSLATE": shlex.join([sys.executable, "-S", str(HERE / "translate.py"), str(folder)]),
        "TAICHI_CANNY_BACKEND": "cuda",
    }


def events(log, kind=None):
    lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    return [Event(int(pid), int(gpu), what, rest) for pid, gpu, what, *rest in lines if kind in (None, what)]
