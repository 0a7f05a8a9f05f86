"""The Markdown of docs/benchmarks.md and of the README's headline, from a report."""

import re
import statistics
from collections import Counter
from dataclasses import replace

from benchmarks import targets
from benchmarks.empty_launch import EMPTY_LAUNCH
from taichi_canny.bench import scenes
from taichi_canny.bench.contenders import CUCIM, KORNIA, KORNIA_RS, NPP, OPENCL, OPENCV, PEERS
from taichi_canny.bench.racing import QUICK, THOROUGH
from taichi_canny.bench.report import OUR_NAME
from taichi_canny.bench.table import exactness, microseconds, plain, times
from taichi_canny.bench.workload import ROTATION_BYTES

HEADLINE = {
    "512x512 photo": targets.SMALL_FRAME,
    "1080p photo": targets.FULL_HD_FRAME,
    "4K photo": targets.FRAME,
    "4K weak snake": replace(targets.FRAME, scene=scenes.SNAKE),
    "64 photos of 512x512": targets.BATCH_OF_SMALL,
    "4K photo, NumPy in and out": targets.NUMPY_FRAME,
}
_HEADLINE_CONTENDERS = (OUR_NAME, *(peer.name for peer in (NPP, OPENCL, KORNIA_RS, CUCIM, KORNIA, OPENCV)))

_METHOD = f"""\
- **Calls.** Ours are the public functions, each making its own result. A case is named for its stage, its interface
  (`image` is a resident `tc.Image`), size and scene; it is gray uint8 at aperture 3 and L1 unless the name says more.
- **Rounds.** After a warm-up, contenders take turns in an order that rotates: {THOROUGH.rounds} rounds for a target and
  {QUICK.rounds} for other cases, or fewer for a contender that is slow. A time is the median of the rounds, and a ratio
  the median of the rounds' ratios. Start-up is timed once. The bars in the charts span the rounds.
- **Two times.** *Back to back* is a burst of {THOROUGH.burst_seconds * 1e3:g} ms ({QUICK.burst_seconds * 1e3:g} ms \
outside the targets) with one wait at its end.
  *One call* includes its own wait. On Vulkan the H100 lowers its clock when it is often idle, which slows
  round trips there.
- **Inputs** rotate through {ROTATION_BYTES >> 20} MiB, so that the cache does not hold them; small frames through at \
most {THOROUGH.most_inputs} buffers
  ({QUICK.most_inputs} outside the targets).
- **Small calls and NumPy round trips** are bound by the host, not the GPU. Their times, and OpenCV's, differ
  widely between machines with the same GPU.
- **Over floor** is our time over that of moving the input and output once at the device's measured copy speed.
  It leaves out the bus, which bounds the NumPy cases on a GPU.
- **Peers** have their best set-up: data where they want it, outputs allocated beforehand where they allow it, no blur.
  OpenCV starts and ends on the host, with no transfer counted, except in the loop over tensors. kornia and cuCIM
  define Canny differently, so their edges are not expected to equal OpenCV's. Where OpenCV or torch lacks a stage,
  it is composed from their calls and NumPy's, in `taichi_canny/bench/contenders`.
- **Photos** are a mosaic of scikit-image's sample pictures, at thresholds 50 and 150: by NASA, Lav Varshney,
  Rachel Michetti, Stefan van der Walt, SpaceX and CC0Textures, and its picture of the moon.
- **Hard scenes** are almost wholly weak: paths across the frame (`snake`, `spiral`, `comb`, `diagonals`, `bars`),
  one component over three quarters of it (`mesh`), or very many small ones (`weak`, `specks`).
  `bars` is the slowest repeating pattern that we know.
"""


def text(value):
    """A value from a report, as Markdown that shows it literally."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", plain(value))


def table(headers, rows, labels=1):
    """The first `labels` columns are aligned left, and the rest right."""
    rule = ["---" if index < labels else "--:" for index in range(len(headers))]
    return "".join("| " + " | ".join(row) + " |\n" for row in (headers, rule, *rows))


def our_cells(run, result):
    return microseconds(result.ours.back_to_back), microseconds(result.ours.one_call), times(run.over_floor(result))


def headline(report):
    run = report.runs[0]
    found = {title: targets.find(report, run.backend, case.name)[1] for title, case in HEADLINE.items()}
    results = {title: result for title, result in found.items() if result and not result.failure}
    names = [name for name in _HEADLINE_CONTENDERS if any(name in result.times for result in results.values())]
    rows = [[title, *(microseconds(result.times.get(name)) for name in names)] for title, result in results.items()]
    rows.append(["Equals `cv2.Canny`", *(_always_exact(name, results.values()) for name in names)])
    headers = [
        "Microseconds a call",
        *(f"OpenCV, {run.cores} cores" if name == OPENCV.name else name for name in names),
    ]
    note = f"{text(run.device)} ({text(run.backend)}), back to back, gray frames, resident unless stated.\n"
    return f"{table(headers, rows)}\n{note}"


def _always_exact(name, results):
    counts = [result.entries[name].differing for result in results if name in result.times]
    return "-" if None in counts else "no" if any(counts) else "yes"


def page(report, charts, folder=None):
    """`charts` maps a caption to its file, and `folder` is what benchmarks/folder.py measured."""
    sections = [
        "# Benchmarks\n\n<!-- Written by `python -m benchmarks.publish`, from benchmarks/results. -->\n",
        headline(report),
        _exactness(report),
        *(f"![{caption}]({path})\n" for caption, path in charts.items()),
        _targets(report),
        _losses(report),
        folder and _folder(folder),
        _faults(report),
        _hardware(report),
        f"## Method\n\n{_METHOD}",
        "```sh\n"
        "python -m benchmarks.run benchmarks/results/machine.json        # every backend; --targets for those alone\n"
        "python -m benchmarks.publish                                    # this page, and the README's table\n"
        "taichi-canny bench --compare benchmarks/results/machine.json    # every figure of every case\n"
        "```\n\n[Diagnostics](diagnostics.md) describes these commands and the JSON.\n",
    ]
    return "\n".join(filter(None, sections))


def _results(report):
    return [(run, result) for run in report.runs for result in run.results]


def _exactness(report):
    counts = [result.ours.differing for _, result in _results(report) if result.ours.differing is not None]
    return f"Our output equals OpenCV's in {counts.count(0)} of the {len(counts)} cases that were checked.\n"


def _targets(report):
    standings = [(target, targets.standing(target, report)) for target in targets.TARGETS]
    rows = [
        [
            target.title,
            target.rival,
            f"**{standing.verdict}**" if standing.verdict in ("missed", "failed") else standing.verdict,
            *map(times, (standing.ratio, target.must, target.aim)),
            *(our_cells(standing.run, standing.result) if standing.result else "---"),
        ]
        for target, standing in standings
    ]
    tally = Counter(standing.verdict for _, standing in standings)
    headers = ["Case", "Against", "Verdict", "Ratio", "Must", "Aim", "Back to back", "One call", "Over floor"]
    return (
        f"## Targets\n\n{'; '.join(f'{verdict}: {count}' for verdict, count in tally.most_common()).capitalize()}. "
        "The ratio is our speed over the rival's, so more is better, in the worst of a row's cases; "
        "times are ours, in microseconds. The backend is CUDA unless named. "
        f"*At the launch limit* means within {targets.LAUNCH_ALLOWANCE_MICROSECONDS} microseconds of an "
        f"{EMPTY_LAUNCH.name} of Taichi with three tasks and one argument, by its cheapest route.\n\n"
        + table(headers, rows, labels=3)
    )


def _losses(report):
    peer_names = {peer.name for peer in PEERS}
    parts = ["## Where we lose\n\nEvery case in which some peer is faster, in microseconds, back to back.\n"]
    for run in report.runs:
        raced, rows = 0, []
        for result in run.results:
            rivals = {name: entry for name, entry in result.peers.items() if name in peer_names and entry.speedup}
            raced += bool(rivals)
            name = min(rivals, key=lambda name: rivals[name].speedup, default=None)
            if name and (best := rivals[name]).speedup < 1:
                figures = [microseconds(entry.back_to_back) for entry in (result.ours, best)]
                rows.append((best.speedup, [text(result.case), name, *figures, times(best.speedup), exactness(best)]))
        summary = f"{text(run.label)}: {len(rows)} of {raced} cases"
        headers = ["Case", "Fastest peer", "Ours", "Theirs", "Our speed", "Theirs equals cv2"]
        lost = table(headers, [row for _, row in sorted(rows)], labels=2)
        parts.append(f"<details><summary>{summary}</summary>\n\n{lost}\n</details>\n" if rows else f"{summary}.\n")
    return "\n".join(parts)


def _folder(folder):
    command = statistics.median(run["seconds"] for run in folder["command"])
    pool, loop = folder["opencv_pool"], folder["opencv_loop"]
    seconds = {
        "`taichi-canny`": command,
        "`taichi-canny`, first run, compiling": folder["command_first_run"]["seconds"],
        f"OpenCV in {pool['processes']} processes": statistics.median(pool["seconds"]),
        f"OpenCV in a plain loop, extrapolated from {loop['extrapolated_from_files']:,} files": loop["seconds"],
    }
    rows = [[name, f"{value:.2f}", times(value / command)] for name, value in seconds.items()]
    last = folder["command"][-1]["report"]
    per_file = ", ".join(f"{text(k)} {1e3 * v / folder['files']:.1f}" for k, v in last["worker_seconds"].items())
    main = ", ".join(f"{text(stage)} {value:.2f}" for stage, value in last["seconds"].items())
    once, ten_times = (folder["memory"][key]["peak_bytes"] / 1e6 for key in ("once", "ten_times"))
    return (
        f"## A folder of pictures\n\n{folder['files']:,} JPEGs of 1080p to PNGs, start-up included, on "
        f"{text(folder['machine']['device'])} with {folder['machine']['cores']} cores, "
        "by `python benchmarks/folder.py benchmarks/results/folder.json`. "
        f"The output {'equals' if folder['equals_opencv'] else '**differs from**'} OpenCV's.\n\n"
        f"{table(['', 'Seconds', 'Over our time'], rows)}\n"
        f"Workers, in milliseconds a file: {per_file}. The main process, in seconds: {main}. "
        f"Peak memory is {ten_times:,.0f} MB, and {once:,.0f} MB for a tenth of the files.\n"
    )


def _faults(report):
    lines = [
        f"- {text(run.label)}, {text(result.case)}: {text(name)}: {text(fault)}\n"
        for run, result in _results(report)
        for name, fault in result.faults.items()
    ]
    lines += [
        f"- {text(run.label)} ran without {text(name)}: {text(reason)}\n"
        for run in report.runs
        for name, reason in run.missing.items()
    ]
    return "## What did not run, or failed\n\n" + "".join(lines) if lines else ""


def _hardware(report):
    rows = [
        [text(run.label), text(run.device), f"{(run.copy_bytes_per_second or float('nan')) / 1e9:,.0f}"]
        for run in report.runs
    ]
    # OpenCV's entry names its thread count, so the run with the most cores has the last word.
    versions = {name: value for run in reversed(report.runs) for name, value in run.versions.items()}
    versions.pop(EMPTY_LAUNCH.name, None)
    facts = "; ".join(f"{text(name)} {text(value)}" for name, value in (report.machine | versions).items())
    devices = table(["Backend", "Device", "Copy, GB/s"], rows, labels=2)
    return f"## Hardware\n\n{devices}\nMeasured on {text(report.created[:10])}: {facts}.\n"
