"""The Markdown of docs/benchmarks.md and of the README's headline, from a report."""

import re
from dataclasses import replace

from benchmarks import plan, startup, targets
from benchmarks.pairs import median_seconds
from taichi_canny.bench import dataset
from taichi_canny.bench.contenders import COPIES, CUCIM, KORNIA, KORNIA_RS, NPP, OPENCL, OPENCV
from taichi_canny.bench.racing import QUICK, THOROUGH
from taichi_canny.bench.report import BASELINE, OUR_NAME
from taichi_canny.bench.table import exactness, microseconds, plain, times
from taichi_canny.bench.workload import ROTATION_BYTES

_GPU_JOBS = {
    "RGB tensors of mixed sizes, to edges of 512x512, in lists of 64": targets.MIXED_RESIZED_LIST,
    "The same, one by one": targets.MIXED_RESIZED,
    "The same from and to NumPy, in lists of 64": replace(targets.MIXED_RESIZED_LIST, interface="numpy"),
}
_CPU_JOBS = {"Canny at 1080p": targets.CPU_FRAME, "gray, blur and Canny at 1080p": targets.CPU_CHAIN}
_HEADLINE_CONTENDERS = (OUR_NAME, *(peer.name for peer in (NPP, OPENCL, KORNIA_RS, CUCIM, KORNIA, OPENCV)))

_METHOD = f"""\
- **Calls.** We time the public functions, and each call allocates its own result. A case is named for its stage,
  interface, size and scene. The interface `image` is a `tc.Image` that is already on the device, or *resident*.
  Frames are gray uint8, with aperture 3 and the L1 norm, unless the name says otherwise.
- **Two times.** *Back to back* is the time per call in a burst of calls that waits for the device once, at its end.
  *One call* is a single call and its own wait. On Vulkan an H100 lowers its clock when it is often idle, which
  makes single calls slower there.
- **Rounds.** After a warm-up, the libraries take turns in rotating order. The libraries and cases in the first three
  tables under the charts get {THOROUGH.rounds} rounds with bursts of {THOROUGH.burst_seconds * 1e3:g} ms. \
The others get at least {QUICK.rounds} rounds of {QUICK.burst_seconds * 1e3:g} ms.
  A very slow library gets fewer.
  A time is the median of the rounds, and a ratio is the median of each round's ratio. The bars in the charts run from
  the fastest round to the slowest.
- **Inputs** rotate through {ROTATION_BYTES >> 20} MiB of buffers, so that the GPU's cache cannot hold them. \
Small frames use at most
  {THOROUGH.most_inputs} buffers ({QUICK.most_inputs} in the shorter rounds).
- **Mixed pictures** are contiguous RGB arrays cut from one large photo, at thresholds \
{targets.MIXED.scene.low} and {targets.MIXED.scene.high}. Each call takes {dataset.PICTURES},
  with sides drawn from {dataset.SHORTEST_SIDE} to {dataset.LONGEST_SIDE:,} so that all calls have nearly the same \
number of pixels. After a warm-up on
  other sizes, every picture that we are timed or checked on has a size that is new to the process, though the length
  of one side does recur. The *repeated* calls take one such set of pictures again and again. So does OpenCV, as NumPy
  arrays, which lets it reuse its outputs. *OpenCV* alone means plain calls, which spread each picture over all cores.
  Its *thread pool* turns that off, and gives whole pictures to a thread for each core.
- **The CPU backend** runs on all cores, and again in a process that is pinned to {targets.FEW_CORES}. \
OpenCV runs in the same process.
- **Small frames and NumPy arrays** are limited by the host, not by the GPU. Their times, and OpenCV's, differ
  widely between machines with the same GPU.
- **Over floor** is our time divided by the time to move the input and the output once, at the device's measured copy
  speed. It does not count transfers from and to the host, which dominate the NumPy cases on a GPU.
- **Other libraries** get their best set-up: data where they want it, outputs allocated beforehand where they allow it,
  and no blur. OpenCV starts and ends on the host with no transfer counted, except in the loop over tensors. kornia and
  cuCIM define Canny differently, so their edges are not expected to equal OpenCV's. Where OpenCV or torch lacks a
  stage, we compose it from their calls and NumPy's: see `taichi_canny/bench/opencv_stages.py` and
  `benchmarks/torch_stages.py`.
- **Photos** are a mosaic of scikit-image's sample pictures, at thresholds 50 and 150: by NASA, Lav Varshney,
  Rachel Michetti, Stefan van der Walt, SpaceX and CC0Textures, and its picture of the moon.
- **Hard scenes** stress hysteresis, because nearly all of their edges are weak. They have paths across the frame
  (`snake`, `spiral`, `comb`, `diagonals`, `bars`), one component over three quarters of it (`mesh`), or very many small
  ones (`weak`, `specks`). `bars` is the slowest repeating pattern that we know.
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


def headline(report, folder=None):
    return "\n".join(filter(None, [_headline_calls(report), _headline_jobs(report, folder)]))


def _headline_calls(report):
    run = report.runs[0]
    found = {title: targets.find(report, run.backend, case.name)[1] for title, case in plan.HEADLINE.items()}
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


def _headline_jobs(report, folder):
    first = report.runs[0]
    rows = _job_rows(first, _GPU_JOBS) + (_folder_rows(folder) if folder else [])
    for run in report.runs:
        if run.backend == "cpu":
            rows += _job_rows(run, {f"No GPU, {run.cores} cores: {title}": case for title, case in _CPU_JOBS.items()})
    cells = [[title, f"{ours:,.0f}", f"{theirs:,.0f}", times(speed)] for title, ours, theirs, speed in rows]
    return rows and (
        table(["Pictures a second", OUR_NAME, OPENCV.name, "Our speed"], cells)
        + f"\nOpenCV has {first.cores} cores unless stated. On many pictures it runs in the faster of two ways: "
        "its own threads, or a worker for each core.\n"
    )


def _job_rows(run, jobs):
    """The title, our pictures a second, OpenCV's and our speed, for each job that the run holds."""
    rows = []
    for title, case in jobs.items():
        if (result := _sound_result(run, case)) and (opencv := _faster_opencv(result)):
            rates = (1e6 * max(1, case.batch) / entry.back_to_back.median for entry in (result.ours, opencv))
            rows.append((title, *rates, opencv.speedup))
    return rows


def _folder_rows(folder):
    rows = []
    for job in folder["jobs"].values():
        if job["opencv_processes"] > 1:  # the note below the table does not describe a plain loop
            ours, theirs = median_seconds(job)
            rows.append(
                (f"The command, on {job['title']}", job["pictures"] / ours, job["pictures"] / theirs, theirs / ours)
            )
    return rows


def _sound_result(run, case):
    return next((result for result in run.results if result.case == case.name and not result.failure), None)


def _faster_opencv(result):
    entries = {peer.name: result.entries.get(peer.name) for peer in targets.MIXED_PEERS}
    return entries.get(_fastest(entries))


def _always_exact(name, results):
    counts = [result.entries[name].differing for result in results if name in result.times]
    return "-" if None in counts else "no" if any(counts) else "yes"


def page(report, charts, folder=None, in_torch=None, programs=None, large=None):
    """`charts` maps a caption to its file, and the others are what the scripts of their names measured."""
    sections = [
        "# Benchmarks\n\n<!-- Written by `python -m benchmarks.publish`, from benchmarks/results. -->\n",
        headline(report, folder),
        _exactness(report),
        *(f"![{caption}]({path})\n" for caption, path in charts.items()),
        _against_peers(report),
        _beside_plain_canny(report),
        _overheads(report),
        _mixed(report),
        _startup(report),
        in_torch and _pairs("Inside a torch program", "in_torch", in_torch),
        programs and _pairs("Whole programs", "programs", programs),
        large and _pairs("Large images", "large", large),
        _losses(report),
        folder and _folder(folder),
        _faults(report),
        _hardware(report),
        f"## Method\n\n{_METHOD}",
        "```sh\n"
        "python -m benchmarks.run benchmarks/results/machine.json        # every case, on every backend\n"
        "python -m benchmarks.publish                                    # this page, and the README's table\n"
        "taichi-canny bench --compare benchmarks/results/machine.json    # every figure of every case\n"
        "```\n\nThe [development notes](../notes/development.md#the-full-benchmark) describe these commands.\n",
    ]
    return "\n".join(filter(None, sections))


def _results(report):
    return [(run, result) for run in report.runs for result in run.results]


def _exactness(report):
    counts = [result.ours.differing for _, result in _results(report) if result.ours.differing is not None]
    return f"Our output equals OpenCV's in {counts.count(0)} of the {len(counts)} cases that were checked.\n"


def _measured(report, wanted):
    """The targets whose races are `wanted` and in the report. They choose the page's cases, and are not shown."""
    standings = [(target, targets.standing(target, report)) for target in targets.TARGETS if target.specs]
    return [(target, standing) for target, standing in standings if standing.ratio and wanted(target.specs[0])]


def _against_peers(report):
    rows = []
    for target, standing in _measured(report, lambda spec: spec.peers and COPIES not in spec.peers):
        result, peers = standing.result, target.specs[0].peers
        name = _fastest({peer.name: result.entries.get(peer.name) for peer in peers})
        rival = name if len(peers) > 1 else target.rival
        theirs = microseconds(result.entries[name].back_to_back)
        rows.append([target.title, rival, times(standing.ratio), theirs, *our_cells(standing.run, result)])
    headers = ["Case", "Library", "Our speed", "Theirs", "Ours", "Ours, one call", "Over floor"]
    return rows and (
        "## Against other libraries\n\nTimes are microseconds a call, back to back, on CUDA unless the row names "
        "another backend. *Our speed* is their time divided by ours, so above 1x we are faster. A row that covers "
        "several cases shows the one in which we do worst, and a filter is shown beside the fastest GPU library. "
        f"[Method](#method) explains the other columns.\n\n{table(headers, rows, labels=2)}"
    )


def _fastest(entries):
    speedups = {name: entry.speedup for name, entry in entries.items() if entry and entry.back_to_back}
    return min(filter(speedups.get, speedups), key=speedups.get, default=None)


def _beside_plain_canny(report):
    rows = [
        [target.title, times(1 / standing.ratio), *our_cells(standing.run, standing.result)]
        for target, standing in _measured(
            report, lambda spec: spec.baseline == targets.FRAME and not spec.weigh_scratch
        )
    ]
    scratch = [
        f"{standing.result.ours.scratch_bytes / (case := target.specs[0].case).pixels:.2f} bytes a pixel at "
        f"{case.size[0]}x{case.size[1]}"
        for target, standing in _measured(report, lambda spec: spec.weigh_scratch)
    ]
    return rows and (
        "## Other inputs and results\n\n*Relative time* is the time per pixel, divided by that of `canny` on a "
        "resident 4K photo. The times are microseconds a call on CUDA.\n\n"
        + table(["Case", "Relative time", "Back to back", "One call", "Over floor"], rows)
        + (f"\nBesides its input and result, `canny` needs {' and '.join(scratch)}.\n" if scratch else "")
    )


def _overheads(report):
    rows = []
    for target, standing in _measured(report, lambda s: COPIES in s.peers or s.baseline not in (None, targets.FRAME)):
        entries = standing.result.entries
        simpler = entries[BASELINE if target.specs[0].baseline else COPIES.name]
        figures = (microseconds(entry.back_to_back) for entry in (entries[OUR_NAME], simpler))
        rows.append([target.title, target.rival, times(standing.ratio), *figures])
    return rows and (
        "## What transfers, new sizes and floats cost\n\nMicroseconds a call on CUDA, beside a simpler job. The copies "
        "take the same bytes up to the GPU and then down, and compute nothing. Hints have three channels, while "
        "`canny` on uint8 takes the same frames as `BHWC` and gives one.\n\n"
        + table(["Case", "Beside", "Relative speed", "The case", "Beside it"], rows, labels=2)
    )


def _mixed(report):
    names, rows = (OUR_NAME, *(peer.name for peer in targets.MIXED_PEERS)), []
    for run in report.runs:
        for case in plan.mixed_cases(run.backend):
            if (result := _sound_result(run, case)) and (opencv := _faster_opencv(result)):
                job = "`canny`" if case.stage == "canny" else "`resize` and `canny`"
                labels = [text(run.label), case.interface, f"{job}, {'as a list' if case.listed else 'one by one'}"]
                rows.append([*labels, *(microseconds(result.times.get(name)) for name in names), times(opencv.speedup)])
    return rows and (
        f"## A dataset of mixed sizes\n\nMicroseconds for {dataset.PICTURES} RGB photos, each of a new size. `resize` "
        "makes them 512x512, by area. Tensors stay on the GPU, and NumPy arrays start and end on the host.\n\n"
        + table(["Backend", "Arrays", "Job", *names, "Our speed, over the faster"], rows, labels=3)
    )


def _pairs(title, script, results):
    rows = []
    for row in results["rows"]:
        own, other = row["microseconds"], row["its_microseconds"]
        rows.append([text(row["case"]), text(row["beside"]), f"{own:,.1f}", f"{other:,.1f}", times(other / own)])
    return (
        f"## {title}\n\nMicroseconds a call on {text(results['device'])}, side by side in one run, "
        f"by `python -m benchmarks.{script} benchmarks/results/{script}.json`.\n\n"
        + table(["Case", "Beside", "The case", "Beside it", "Speed"], rows, labels=2)
    )


def _seconds(entry):
    return f"{entry.one_call.median / 1e6:.2f}"


def _startup(report):
    caches = {startup.COLD: "empty", startup.WARM: "warm"}
    rows = [
        [text(run.label), caches[result.case], text(name), _seconds(result.ours), _seconds(bare)]
        for run, result in _results(report)
        if result.case in caches
        for name, bare in result.peers.items()
    ]
    return rows and (
        "## Start-up\n\nSeconds from the start of Python to the first edges of a 512x512 frame. With an empty kernel "
        "cache this includes compilation. The reference is a process that starts only what it names, and computes "
        f"nothing.\n\n{table(['Backend', 'Cache', 'Reference', 'Ours', 'Reference alone'], rows, labels=3)}"
    )


def _losses(report):
    parts = ["## Where we lose\n\nEvery case in which another library is faster, in microseconds, back to back.\n"]
    for run in report.runs:
        raced, rows = 0, []
        for result in run.results:
            name = _fastest(result.peers)
            raced += bool(name)
            if name and (best := result.peers[name]).speedup < 1:
                figures = [microseconds(entry.back_to_back) for entry in (result.ours, best)]
                cells = [text(result.case), text(name), *figures, times(best.speedup), exactness(best)]
                rows.append((best.speedup, cells))
        summary = f"{text(run.label)}: {len(rows)} of {raced} cases"
        headers = ["Case", "Fastest library", "Ours", "Theirs", "Our speed", "Theirs equals cv2"]
        lost = table(headers, [row for _, row in sorted(rows)], labels=2)
        parts.append(f"<details><summary>{summary}</summary>\n\n{lost}\n</details>\n" if rows else f"{summary}.\n")
    return "\n".join(parts)


def _folder(folder):
    races, costs = [], []
    for job in folder["jobs"].values():
        ours, theirs = median_seconds(job)
        seconds = [f"{value:.2f}" for value in (ours, theirs)]
        is_equal = "yes" if job["equals_opencv"] else "**no**"
        races.append([job["title"], *seconds, str(job["opencv_processes"]), times(theirs / ours), is_equal])
        last = job["command"][-1]
        spent = last["report"]["worker_seconds"] | last["report"]["seconds"]
        milliseconds = [
            f"{1e3 * spent.get(phase, 0) / job['pictures']:.1f}" for phase in ("read", "wait", "write", "detect")
        ]
        size = times(last["output_bytes"] / job["opencv"][-1]["output_bytes"])
        costs.append([job["title"], *milliseconds, f"{job['peak_bytes'] / 1e6:,.0f}", size])
    race_headers = ["Seconds", "Ours", "OpenCV", "Its processes", "Our speed", "Equals cv2"]
    cost_headers = ["Milliseconds a picture", "Read", "Wait", "Write", "Detect", "Peak MB", "Output size over OpenCV's"]
    return (
        f"## The command\n\nFrom file to file, start-up included but not compilation, on "
        f"{text(folder['machine']['device'])} with {folder['machine']['cores']} cores, "
        "by `python -m benchmarks.folder benchmarks/results/folder.json`. "
        "Where the command enlarges by Lanczos, OpenCV is timed with area.\n\n"
        f"{table(race_headers, races)}\n"
        "The phases are those of [`--report`](command-line.md#speed-and-memory). Memory is that of all processes.\n\n"
        f"{table(cost_headers, costs)}"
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
    facts = "; ".join(f"{text(name)} {text(value)}" for name, value in (report.machine | versions).items())
    devices = table(["Backend", "Device", "Copy, GB/s"], rows, labels=2)
    return f"## Hardware\n\n{devices}\nMeasured on {text(report.created[:10])}: {facts}.\n"
