"""From process start to the first result, beside a process that only starts what the backend cannot do without."""

import compileall
import os
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial

import taichi_canny
from taichi_canny.bench.racing import paired_speedup, run_rounds
from taichi_canny.bench.report import OUR_NAME, Entry, Result, Spread, rounded
from taichi_canny.runtime.cuda.driver import LIBRARY

BARE_CUDA, BARE_TAICHI = "NumPy and a CUDA context", "bare Taichi"
COLD, WARM = "startup-cold", "startup-warm"
COLD_ROUNDS, WARM_ROUNDS = 2, 7
WARM_ROUNDS_WITH_TAICHI = 3  # each takes twice as long, and no target depends on them

_PATIENCE_SECONDS = 60
_READY = "first result"
_BARE_CUDA = (
    f"import ctypes, numpy; cuda = ctypes.CDLL({LIBRARY!r}); "
    "device, context = ctypes.c_int(), ctypes.c_void_p(); "
    "assert cuda.cuInit(0) == cuda.cuDeviceGet(ctypes.byref(device), 0) == 0; "
    "assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == cuda.cuCtxSetCurrent(context) == 0"
)
_BARE_TAICHI = "import taichi as ti; ti.init(arch=ti.{backend}, enable_fallback=False)"
_OURS = (
    "import numpy as np, taichi_canny as tc; "
    "step = np.zeros((512, 512), np.uint8); step[:, 256:] = 255; "
    "assert np.count_nonzero(tc.canny(step, 100, 200)) == 512"
)
_WITHOUT_TAICHI = "import sys; assert 'taichi' not in sys.modules, 'a warm start imported Taichi'"


def compile_as_pip_does():
    """Under PYTHONDONTWRITEBYTECODE a checkout would compile its source at every start, which no installation does."""
    compileall.compile_dir(taichi_canny.__path__[0], quiet=2)


def measure_startup(backend):
    """The results with an empty kernel cache and with a warm one."""
    compile_as_pip_does()
    warm_rounds = WARM_ROUNDS if backend == "cuda" else WARM_ROUNDS_WITH_TAICHI
    if backend == "cuda":
        cold = {OUR_NAME: _OURS, BARE_CUDA: _BARE_CUDA}
        warm = cold | {OUR_NAME: f"{_OURS}; {_WITHOUT_TAICHI}"}
    else:
        cold = warm = {OUR_NAME: _OURS, BARE_TAICHI: _BARE_TAICHI.format(backend=backend)}
    with tempfile.TemporaryDirectory() as folder:
        caches = [os.path.join(folder, str(number)) for number in range(COLD_ROUNDS)]
        # The cold rounds come first, and fill the cache for the warm ones.
        return [_race(COLD, cold, backend, caches), _race(WARM, warm, backend, caches[:1] * warm_rounds)]


def _race(case, programs, backend, caches):
    """A round for each of `caches`. The two programs take turns to go first."""
    names, seconds = list(programs), {name: [] for name in programs}

    def turn(name):
        own_cache = os.path.join(caches[len(seconds[name])], str(names.index(name)))
        try:
            seconds[name].append(_seconds_until_ready(programs[name], backend, own_cache))
        except (OSError, RuntimeError) as error:
            raise RuntimeError(f"{name}: {error}") from error

    try:
        run_rounds([partial(turn, name) for name in names], len(caches))
    except RuntimeError as error:
        return Result(case, {OUR_NAME: Entry(error=str(error))})
    entries = {name: Entry(one_call=Spread.of(times), rounds=len(times)) for name, times in seconds.items()}
    entries[names[1]].speedup = rounded(paired_speedup(*seconds.values()))
    return Result(case, entries)


def _seconds_until_ready(code, backend, cache):
    os.makedirs(cache, exist_ok=True)
    # The drivers keep caches of compiled code too, which a first run does not have.
    caches = dict.fromkeys(("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH"), cache)
    environment = os.environ | caches | {"TAICHI_CANNY_BACKEND": backend, "TI_SKIP_VERSION_CHECK": "ON"}
    environment.pop("TI_OFFLINE_CACHE_FILE_PATH", None)  # it would take the place of `cache`
    command = [sys.executable, "-c", f"{code}; print({_READY!r}, flush=True)"]
    seconds, line = None, ""
    start = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as child:
        deadline = threading.Timer(_PATIENCE_SECONDS, child.kill)
        deadline.start()
        try:
            for line in child.stdout:
                if line.strip() == _READY:
                    seconds = time.perf_counter() - start
        finally:
            deadline.cancel()
    if time.perf_counter() - start > _PATIENCE_SECONDS:
        raise RuntimeError(f"it did not end in {_PATIENCE_SECONDS} s")
    if child.returncode or seconds is None:
        raise RuntimeError(f"exit status {child.returncode}: {line.strip()}")
    return seconds
