"""The converting command, from its arguments to its exit status."""

import hashlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from taichi_canny.bench.machine import usable_cores
from taichi_canny.bench.table import plain
from taichi_canny.cli import interrupts
from taichi_canny.cli.convert.arguments import Arguments, parse
from taichi_canny.cli.convert.conversion import Outcome, convert
from taichi_canny.cli.convert.detection import Detect, Detector
from taichi_canny.cli.convert.discovery import find_inputs, refuse_if_input
from taichi_canny.cli.convert.jobs import Job, plan
from taichi_canny.cli.convert.progress import Report, is_report
from taichi_canny.cli.convert.workers import Pool
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.cli.extras import ray_support
from taichi_canny.cli.files.mask import read_mask
from taichi_canny.cli.files.outputs import check_replaceable, remove_leftovers

_MOST_WORKERS = 24  # more would only queue for the device


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    report = Report()
    try:
        _run(arguments, report)
        report.summarise()
        if arguments.report:
            report.save(arguments.report, arguments.destination.overwrite)
    except (RunError, FileError, OSError) as error:
        interrupts.raise_if_interrupted()
        report.say("\n".join(map(plain, f"taichi-canny: {error}".split("\n"))))
        return 1
    return 1 if report.failures else 0


def _run(arguments: Arguments, report: Report) -> None:
    with report.timing("plan"):
        inputs = find_inputs(arguments.inputs, arguments.destination.output, arguments.mask)
        jobs, refused = plan(inputs, arguments.destination)
    if arguments.report:
        refuse_if_input(arguments.report, filter(None, (*inputs.files, arguments.mask)))
        check_replaceable(arguments.report, is_report, arguments.destination.overwrite)
    report.skipped = inputs.skipped
    for source, cause in (inputs.failures | refused).items():
        report.fail(source, cause)
    if not jobs:
        if report.failures:
            return
        raise RunError(f"found no picture or video to convert ({inputs.skipped:,} other files skipped)")

    folders = {folder for job in jobs for folder in job.folders}
    if arguments.report:
        folders.add(arguments.report.parent)
    remove_leftovers(folders)
    try:
        with report.progress(len(jobs)), closing(_convert_all(jobs, arguments, report)) as outcomes:
            for outcome in outcomes:
                interrupts.raise_if_interrupted()
                if outcome.ends_run:
                    raise RunError(f"{outcome.failure}. Finished files are kept; run the same command again to go on.")
                report.add(outcome)
    finally:
        remove_leftovers(folders)  # of workers that died or had to be killed


def _convert_all(jobs: list[Job], arguments: Arguments, report: Report) -> Generator[Outcome, None, None]:
    settings, mask = arguments.settings, None
    if arguments.mask:
        mask = read_mask(arguments.mask)
        digest = hashlib.sha256(repr(mask.shape).encode() + np.packbits(mask).tobytes())
        settings = replace(settings, mask_sha256=digest.hexdigest())
    detector = Detector(settings, mask, arguments.backend, finds_points=arguments.destination.points is not None)

    def start_device() -> Detect:
        with report.timing("start_device"):
            report.device = detector.start()
        return report.watching(detector)

    if arguments.ray:
        yield from ray_support().convert_on_cluster(arguments.ray, jobs, settings, detector, arguments.workers)
    elif len(jobs) == 1:
        yield convert(jobs[0], settings, start_device())
    else:
        cores = usable_cores()  # a quarter is left to this process, which feeds the device
        with Pool(jobs, settings, arguments.workers or min(cores - cores // 4, _MOST_WORKERS)) as pool:
            yield from pool.serve(start_device())
