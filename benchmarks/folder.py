"""Race the command against OpenCV on a folder of 1080p JPEGs, start-up included.

    python benchmarks/folder.py results.json [--files 1000] [--backend cuda]

Needs OpenCV, scikit-image and psutil, on Linux. Every contestant is a fresh process that writes to an empty folder.
"""

import argparse
import json
import os
import platform
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil
from skimage import data

FORMAT_VERSION = 1
LOW, HIGH = 100, 200
PLAIN_LOOP_SHARE = 0.1  # of the files: the whole loop would take longer than all the rest together

OPENCV_LOOP = f"""
import multiprocessing, pathlib, sys
import cv2

source, output, processes, count = *map(pathlib.Path, sys.argv[1:3]), *map(int, sys.argv[3:])

def convert(path):
    cv2.imwrite(str(output / (path.stem + ".png")), cv2.Canny(cv2.imread(str(path)), {LOW}, {HIGH}))

output.mkdir()
paths = sorted(source.iterdir())[:count]
if processes == 1:
    for path in paths:
        convert(path)
else:
    with multiprocessing.get_context("fork").Pool(processes, cv2.setNumThreads, (1,)) as pool:
        pool.map(convert, paths, chunksize=4)
"""


def make_photos(folder, count):
    """Each is a different window on a mosaic of one photograph."""
    mosaic = np.tile(data.astronaut()[..., ::-1], (4, 5, 1))

    def write(index):
        top, left = index * 37 % 509, index * 101 % 512
        window = mosaic[top : top + 1080, left : left + 1920]
        cv2.imwrite(str(folder / f"{index:05}.jpg"), window, [cv2.IMWRITE_JPEG_QUALITY, 90])

    folder.mkdir()
    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(count)))


def link_a_tenth(source, folder):
    folder.mkdir()
    for path in sorted(source.iterdir())[::10]:
        os.link(path, folder / path.name)


def tree_memory(process):
    """Proportional set size, which counts shared pages once."""
    try:
        return sum(member.memory_full_info().pss for member in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


class Race:
    def __init__(self, scratch, backend):
        self.scratch = scratch
        self.backend = backend
        self.output = scratch / "edges"

    def timed(self, arguments, watch_memory=False):
        shutil.rmtree(self.output, ignore_errors=True)
        # A cache of its own makes the first run of the command compile, and the later ones not.
        environment = {**os.environ, "XDG_CACHE_HOME": str(self.scratch / "cache")}
        started = time.perf_counter()
        process = psutil.Popen([sys.executable, *map(str, arguments)], env=environment)
        peak = 0
        while watch_memory and process.poll() is None:
            peak = max(peak, tree_memory(process))
            time.sleep(0.1)
        if process.wait():
            raise SystemExit(f"a contestant failed with status {process.returncode}")
        return {"seconds": time.perf_counter() - started} | ({"peak_bytes": peak} if watch_memory else {})

    def opencv(self, source, processes, count):
        return self.timed(["-c", OPENCV_LOOP, source, self.output, processes, count])["seconds"]

    def command(self, source, watch_memory=False):
        report = self.scratch / "report.json"
        options = ["--low", LOW, "--high", HIGH, "--backend", self.backend, "--report", report]
        measured = self.timed(["-m", "taichi_canny", source, "-o", self.output, *options], watch_memory)
        return measured | {"report": json.loads(report.read_text())}

    def equals_opencv(self, source):
        """Whether every file of the command's last run is cv2's answer for the RGB picture."""

        def equal(path):
            expected = cv2.Canny(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB), LOW, HIGH)
            return np.array_equal(cv2.imread(str(self.output / f"{path.stem}.png"), cv2.IMREAD_UNCHANGED), expected)

        with ThreadPoolExecutor() as threads:
            return all(threads.map(equal, source.iterdir()))


def measure(scratch, files, rounds, processes, backend):
    photos, few = scratch / "photos", scratch / "a-tenth"
    make_photos(photos, files)
    link_a_tenth(photos, few)
    race = Race(scratch, backend)

    first = race.command(photos)
    is_exact = race.equals_opencv(photos)
    pairs = [(race.command(photos), race.opencv(photos, processes, files)) for _ in range(rounds)]
    sample = max(1, round(files * PLAIN_LOOP_SHARE))
    start_up = race.opencv(photos, 1, 0)
    plain = start_up + (race.opencv(photos, 1, sample) - start_up) * files / sample
    return {
        "version": FORMAT_VERSION,
        "machine": {
            "device": first["report"]["device"],
            "cores": len(os.sched_getaffinity(0)),
            "platform": platform.platform(),
            "opencv": cv2.__version__,
        },
        "files": files,
        "equals_opencv": is_exact,
        "command_first_run": first,
        "command": [command for command, _ in pairs],
        "opencv_pool": {"processes": processes, "seconds": [pool for _, pool in pairs]},
        "opencv_loop": {"seconds": plain, "extrapolated_from_files": sample},
        # Apart from the races, because watching memory takes processor time.
        "memory": {"once": race.command(few, True), "ten_times": race.command(photos, True)},
    }


def describe(results):
    command = statistics.median(run["seconds"] for run in results["command"])
    pool = statistics.median(results["opencv_pool"]["seconds"])
    loop = results["opencv_loop"]["seconds"]
    once, ten_times = results["memory"]["once"], results["memory"]["ten_times"]
    last = results["command"][-1]
    main, workers = dict(last["report"]["seconds"]), last["report"]["worker_seconds"]
    main["python_start_and_exit"] = last["seconds"] - main.pop("total")
    per_file = {phase: 1000 * seconds / results["files"] for phase, seconds in workers.items()}
    return "\n".join(
        [
            f"{results['files']} files on {results['machine']['device']}; equals cv2: {results['equals_opencv']}",
            f"command      {command:6.2f} s  (first run, compiling: {results['command_first_run']['seconds']:.2f} s)",
            f"OpenCV pool  {pool:6.2f} s  {pool / command:.2f} times the command's time",
            f"OpenCV loop  {loop:6.2f} s  {loop / command:.2f} times the command's time (extrapolated)",
            f"peak memory  {ten_times['peak_bytes'] / 1e6:.0f} MB; for a tenth {once['peak_bytes'] / 1e6:.0f} MB",
            "main process, s:    " + ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in main.items()),
            "workers, ms a file: " + ", ".join(f"{phase} {ms:.1f}" for phase, ms in per_file.items()),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="the JSON file to write")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--processes", type=int, default=16, help="in OpenCV's pool")
    parser.add_argument("--backend", default="auto")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(Path(scratch), given.files, given.rounds, given.processes, given.backend)
    given.results.write_text(json.dumps(results, indent=2) + "\n")
    print(describe(results))
    return 0 if results["equals_opencv"] else 1


if __name__ == "__main__":
    sys.exit(main())
