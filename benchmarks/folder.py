"""Race the command against OpenCV from file to file, start-up included: two folders of JPEGs, and a video.

    python -m benchmarks.folder results.json [--backend cuda] [--share 0.1]

Needs OpenCV, PyAV, scikit-image and psutil, on Linux. Every contestant is a fresh process that writes to an empty
folder.
"""

import argparse
import json
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
import psutil
from skimage import data

from benchmarks.pairs import median_seconds
from benchmarks.startup import compile_as_pip_does
from taichi_canny.runtime.host import usable_cores

FORMAT_VERSION = 2
LOW, HIGH = 100, 200

# It enlarges by area too, which costs less than the command's Lanczos.
OPENCV_POOL = f"""
import multiprocessing, pathlib, sys
import cv2

source, output, processes, side = *map(pathlib.Path, sys.argv[1:3]), *map(int, sys.argv[3:])

def convert(path):
    image = cv2.imread(str(path))
    if side:
        size = [round(length * side / min(image.shape[:2])) for length in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    cv2.imwrite(str(output / (path.stem + ".png")), cv2.Canny(image, {LOW}, {HIGH}))

output.mkdir()
with multiprocessing.get_context("fork").Pool(processes, cv2.setNumThreads, (1,)) as pool:
    pool.map(convert, sorted(source.iterdir()), chunksize=4)
"""

OPENCV_VIDEO_LOOP = f"""
import pathlib, sys
import cv2

source, output = map(pathlib.Path, sys.argv[1:3])
output.mkdir()
for path in source.iterdir():
    reader = cv2.VideoCapture(str(path))
    size = int(reader.get(cv2.CAP_PROP_FRAME_WIDTH)), int(reader.get(cv2.CAP_PROP_FRAME_HEIGHT))
    target, codec = str(output / (path.stem + ".mkv")), cv2.VideoWriter_fourcc(*"FFV1")
    writer = cv2.VideoWriter(target, codec, reader.get(cv2.CAP_PROP_FPS), size, isColor=False)
    assert writer.isOpened()
    while (frame := reader.read()[1]) is not None:
        writer.write(cv2.Canny(frame, {LOW}, {HIGH}))
    writer.release()
"""


@cache
def mosaic():
    return np.tile(data.astronaut()[..., ::-1], (4, 5, 1))


def window(top, left, height, width):
    """A BGR picture, cut from a mosaic of one photograph."""
    return mosaic()[top % 509 :, left % 512 :][:height, :width]


def write_photos(folder, sizes):
    def write(index, size):
        photo = window(index * 37, index * 101, *size)
        cv2.imwrite(str(folder / f"{index:05}.jpg"), photo, [cv2.IMWRITE_JPEG_QUALITY, 90])

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(len(sizes)), sizes))


def write_full_hd_photos(folder, count):
    write_photos(folder, [(1080, 1920)] * count)


def write_mixed_photos(folder, count):
    write_photos(folder, np.random.default_rng(0).integers(300, 1301, (count, 2)))


def write_video(folder, count):
    """A slow pan."""
    import av  # only this job needs it

    with av.open(str(folder / "clip.mp4"), "w") as video:
        stream = video.add_stream("libx264", 30, options={"preset": "veryfast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.thread_type = 1080, 1920, "AUTO"
        for index in range(count):
            pixels = np.ascontiguousarray(window(index, 3 * index, encoder.height, encoder.width))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        video.mux(stream.encode())


@dataclass(frozen=True)
class Job:
    title: str
    count: int  # of pictures or frames
    write_inputs: Callable[[Path, int], None]
    short_side: int = 0
    is_video: bool = False


JOBS = {
    "1080p": Job("JPEGs of 1080p", 2000, write_full_hd_photos),
    "mixed": Job("JPEGs with sides of 300 to 1,300", 4000, write_mixed_photos, short_side=512),
    "video": Job("frames of 1080p H.264, to FFV1", 240, write_video, is_video=True),
}


def opencv_edges(bgr, short_side):
    """What the command promises."""
    image = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
    if short_side:
        short = min(image.shape[:2])
        size = [int(length * short_side / short + 0.5) for length in image.shape[1::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA if short > short_side else cv2.INTER_LANCZOS4)
    return cv2.Canny(image, LOW, HIGH)


def frames_of(path):
    reader = cv2.VideoCapture(str(path))
    while (frame := reader.read()[1]) is not None:
        yield frame


def tree_memory(process):
    """Proportional set size, which counts shared pages once."""
    try:
        return sum(member.memory_full_info().pss for member in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


class Race:
    def __init__(self, job, scratch, backend, processes):
        self.job, self.scratch, self.backend, self.processes = job, scratch, backend, processes
        self.source, self.output = scratch / "inputs", scratch / "edges"

    def timed(self, arguments, watch_memory=False):
        shutil.rmtree(self.output, ignore_errors=True)
        started = time.perf_counter()
        process = psutil.Popen([sys.executable, *map(str, arguments)])
        peak = 0
        while watch_memory and process.poll() is None:
            peak = max(peak, tree_memory(process))
            time.sleep(0.1)
        if process.wait():
            raise SystemExit(f"a contestant failed with status {process.returncode}")
        seconds = time.perf_counter() - started
        written = sum(path.stat().st_size for path in self.output.iterdir())
        return {"seconds": seconds, "output_bytes": written} | ({"peak_bytes": peak} if watch_memory else {})

    def opencv(self):
        program = OPENCV_VIDEO_LOOP if self.job.is_video else OPENCV_POOL
        return self.timed(["-c", program, self.source, self.output, self.processes, self.job.short_side])

    def command(self, watch_memory=False):
        report = self.scratch / "report.json"
        options = ["--low", LOW, "--high", HIGH, "--backend", self.backend, "--report", report]
        options += ["--resize", self.job.short_side] if self.job.short_side else []
        measured = self.timed(["-m", "taichi_canny", self.source, "-o", self.output, *options], watch_memory)
        return measured | {"report": json.loads(report.read_text())}

    def equals_opencv(self):
        """Whether every picture of the command's last run is cv2's answer."""

        def is_equal(path):
            if self.job.is_video:
                pairs = zip_longest(frames_of(path), frames_of(self.output / f"{path.stem}.mkv"))
                return all(got is not None and np.array_equal(got[..., 0], opencv_edges(bgr, 0)) for bgr, got in pairs)
            got = cv2.imread(str(self.output / f"{path.stem}.png"), cv2.IMREAD_UNCHANGED)
            return np.array_equal(got, opencv_edges(cv2.imread(str(path)), self.job.short_side))

        with ThreadPoolExecutor() as threads:
            return all(threads.map(is_equal, self.source.iterdir()))


def measure(job, given):
    with tempfile.TemporaryDirectory() as scratch:
        race, count = Race(job, Path(scratch), given.backend, given.processes), max(2, round(job.count * given.share))
        race.source.mkdir()
        job.write_inputs(race.source, count)
        # This run also fills the caches. It is not timed, as watching memory takes processor time.
        peak_bytes = race.command(watch_memory=True)["peak_bytes"]
        opencv = [race.opencv() for _ in range(given.opencv_rounds)]
        command = [race.command() for _ in range(given.rounds)]
        return {
            "title": f"{count:,} {job.title}" + (f", `--resize {job.short_side}`" if job.short_side else ""),
            "pictures": count,
            "equals_opencv": race.equals_opencv(),
            "command": command,
            "opencv": opencv,
            "opencv_processes": 1 if job.is_video else given.processes,
            "peak_bytes": peak_bytes,
        }


def describe(result):
    command, opencv = median_seconds(result)
    last = result["command"][-1]
    main, workers = dict(last["report"]["seconds"]), last["report"]["worker_seconds"]
    main["python_start_and_exit"] = last["seconds"] - main.pop("total")
    per_picture = {phase: 1000 * seconds / result["pictures"] for phase, seconds in workers.items()}
    return "\n".join(
        [
            f"{result['title']}; equals cv2: {result['equals_opencv']}",
            f"  command {command:6.2f} s",
            f"  OpenCV  {opencv:6.2f} s  {opencv / command:.2f} times the command's time",
            f"  peak memory {result['peak_bytes'] / 1e6:.0f} MB",
            "  main process, s:       " + ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in main.items()),
            "  workers, ms a picture: " + ", ".join(f"{phase} {ms:.1f}" for phase, ms in per_picture.items()),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="the JSON file to write")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--share", type=float, default=1, help="of each job's pictures")
    parser.add_argument("--rounds", type=int, default=2, help="of the command")
    parser.add_argument("--opencv-rounds", type=int, default=1)
    parser.add_argument("--processes", type=int, default=16, help="in OpenCV's pool")
    parser.add_argument("--backend", default="auto")
    given = parser.parse_args()
    compile_as_pip_does()
    jobs = {}
    for name in given.jobs:
        jobs[name] = measure(JOBS[name], given)
        print(describe(jobs[name]))
        machine = {
            "device": jobs[name]["command"][0]["report"]["device"],
            "cores": usable_cores(),
            "platform": platform.platform(),
            "opencv": cv2.__version__,
        }
        results = {"version": FORMAT_VERSION, "machine": machine, "jobs": jobs}
        given.results.write_text(json.dumps(results, indent=2) + "\n")
    return 0 if all(result["equals_opencv"] for result in jobs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
