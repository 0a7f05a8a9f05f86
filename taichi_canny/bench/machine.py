"""The hardware and software that a benchmark ran on."""

import os
import platform
from datetime import datetime, timezone
from pathlib import Path

import taichi_canny as tc
from taichi_canny.bench.report import Report, Run, rounded
from taichi_canny.runtime import session


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def description() -> dict[str, str]:
    from importlib.metadata import version  # slow to load, and a conversion needs only `usable_cores`

    facts = {
        "processor": _line_of(Path("/proc/cpuinfo"), "model name") or platform.processor() or platform.machine(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "taichi": version("taichi"),
        "numpy": version("numpy"),
    }
    if driver := _line_of(Path("/proc/driver/nvidia/version"), "NVRM version"):
        facts["nvidia_driver"] = driver
    return facts


def empty_report() -> Report:
    return Report(datetime.now(timezone.utc).isoformat(timespec="seconds"), description())


def empty_run() -> Run:
    """For this process's backend, which it starts."""
    device = tc.device()
    return Run(device.backend, device.name, usable_cores())


def run_with_bandwidth() -> Run:
    """Give this a process of its own. Its ordinary kernel call changes the runtime that the races would run on."""
    run = empty_run()
    try:
        from taichi_canny.bench.bandwidth import copy_bytes_per_second  # imports Taichi, so only after it has started

        with session.active():  # Taichi allocates only in a CUDA context that is already current
            run.copy_bytes_per_second = rounded(copy_bytes_per_second())
    except RuntimeError as error:
        run.missing["the memory floor"] = str(error)
    return run


def _line_of(path: Path, key: str) -> str | None:
    """The value of a `key: value` line, in a file that only Linux has."""
    lines = path.read_text().splitlines() if path.exists() else []
    return next((" ".join(line.partition(":")[2].split()) for line in lines if line.startswith(key)), None)
