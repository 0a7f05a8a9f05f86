"""Results and reports with made-up times."""

from benchmarks import startup
from taichi_canny.bench.report import BASELINE, OUR_NAME, Entry, Report, Result, Run, Spread


def result(case, ours, differing=0, **others):
    """With these times in microseconds."""
    entries = {OUR_NAME: Entry(Spread(ours, ours, ours), differing=differing)}
    for name, t in others.items():
        entries[name] = Entry(Spread(t, t, t), speedup=t / ours, differing=0 if name == BASELINE else 7)
    return Result(getattr(case, "name", case), entries, moved_bytes=1_000_000)


def report_of(*results, created="2030-01-01", device="Some GPU"):
    return Report(created, {"processor": "Some CPU"}, [Run("cuda", device, 16, 1e12, results=list(results))])


def start_up(case, ours, bare):
    """With these times in seconds."""
    theirs = Entry(one_call=Spread.of([bare]), speedup=bare / ours)
    return Result(case, {OUR_NAME: Entry(one_call=Spread.of([ours])), startup.BARE_CUDA: theirs})
