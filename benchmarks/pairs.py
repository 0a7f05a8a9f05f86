"""For scripts whose results are pairs of times from one run."""

import json
import statistics
import time
from pathlib import Path

import taichi_canny as tc

ROUNDS = 7
FIELDS = ("case", "microseconds", "beside", "its_microseconds")


def microseconds(work, calls=1, wait=tc.synchronize):
    start = time.perf_counter()
    work()
    wait()
    return (time.perf_counter() - start) / calls * 1e6


def medians(*timings, rounds=ROUNDS):
    """They take turns, after one round that warms them up."""
    times = [[timing() for timing in timings] for _ in range(rounds + 1)][1:]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def median_seconds(job):
    """The command's and OpenCV's, for a job in the results of `benchmarks.folder`."""
    return [statistics.median(run["seconds"] for run in job[contestant]) for contestant in ("command", "opencv")]


def save(rows, path):
    print(*rows, sep="\n")
    results = {"device": tc.device().name, "rows": [dict(zip(FIELDS, row, strict=True)) for row in rows]}
    Path(path).write_text(json.dumps(results, indent=1) + "\n")
