"""From process start to the first result, beside a process that only imports and starts Taichi."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from taichi_canny.bench.report import OUR_NAME, Entry, Result, Spread, rounded

BARE_TAICHI = "bare Taichi"
COLD, WARM = "startup-cold", "startup-warm"

_READY = "first result"
_BARE = "import taichi as ti; ti.init(arch=ti.{backend}, enable_fallback=False)"
_OURS = (
    "import numpy as np, taichi_canny as tc; "
    "step = np.zeros((512, 512), np.uint8); step[:, 256:] = 255; "
    "assert np.count_nonzero(tc.canny(step, 100, 200)) == 512"
)


def measure_startup(backend, rounds=1):
    """The results with an empty kernel cache and with a warm one."""
    bare, ours = {COLD: [], WARM: []}, {COLD: [], WARM: []}
    try:
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as cache:
                for case in (COLD, WARM):  # the first fills the caches for the second
                    bare[case].append(_seconds_until_ready(_BARE.format(backend=backend), backend, f"{cache}/bare"))
                    ours[case].append(_seconds_until_ready(_OURS, backend, f"{cache}/ours"))
    except RuntimeError as error:
        return [Result(case, {OUR_NAME: Entry(error=str(error))}) for case in ours]
    return [_result(case, ours[case], bare[case]) for case in ours]


def _result(case, ours, bare):
    speedup = rounded(statistics.median(bare) / statistics.median(ours))
    entries = {
        OUR_NAME: Entry(one_call=Spread.of(ours), rounds=len(ours)),
        BARE_TAICHI: Entry(one_call=Spread.of(bare), rounds=len(bare), speedup=speedup),
    }
    return Result(case, entries)


def _seconds_until_ready(code, backend, cache):
    os.makedirs(cache, exist_ok=True)
    # The drivers keep caches of compiled code too, which a first run does not have.
    caches = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"), cache)
    environment = os.environ | caches | {"TAICHI_CANNY_BACKEND": backend, "TI_SKIP_VERSION_CHECK": "ON"}
    command = [sys.executable, "-c", f"{code}; print({_READY!r}, flush=True)"]
    seconds, line = None, ""
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        for line in child.stdout:
            if line.strip() == _READY:
                seconds = time.perf_counter() - start
    if child.returncode or seconds is None:
        raise RuntimeError(f"exit status {child.returncode}: {line.strip()}")
    return seconds
