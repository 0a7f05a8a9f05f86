"""The converting command, from its arguments to its exit status."""

import hashlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from taichi_canny.bench.table import plain
from taichi_canny.cli import interrupts
from taichi_canny.cli.convert.arguments import Arguments, parse
from taichi_canny.cli.convert.conversion import Outcome, convert
from taichi_canny.cli.convert.destinations import PlannedFile, plan
from taichi_canny.cli.convert.detection import Detect, Detector
from taichi_canny.cli.convert.discovery import find_inputs, refuse_if_input
from taichi_canny.cli.convert.progress import Tally, is_report
from taichi_canny.cli.convert.workers import FileWorkers
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.cli.extras import ray_support
from taichi_canny.cli.files.mask import read_mask
from taichi_canny.cli.files.outputs import check_replaceable, remove_leftovers
from taichi_canny.runtime.host import usable_cores

_MOST_WORKERS = 24  # more would only queue for the device


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    tally = Tally()
    try:
        _run(arguments, tally)
        tally.summarise()
        if arguments.report:
            tally.save(arguments.report, arguments.destination.overwrite)
    except (RunError, FileError, OSError) as error:
        interrupts.raise_if_interrupted()
        tally.say("\n".join(map(plain, f"taichi-canny: {error}".split("\n"))))
        return 1
    return 1 if tally.failures else 0


def _run(arguments: Arguments, tally: Tally) -> None:
    with tally.timing("plan"):
        inputs = find_inputs(arguments.inputs, arguments.destination.output, arguments.mask)
        files, refused = plan(inputs, arguments.destination)
    if arguments.report:
        refuse_if_input(arguments.report, filter(None, (*inputs.files, arguments.mask)))
        check_replaceable(arguments.report, is_report, arguments.destination.overwrite)
    tally.skipped = inputs.skipped
    for source, cause in (inputs.failures | refused).items():
        tally.fail(source, cause)
    if not files:
        if tally.failures:
            return
        raise RunError(f"found no picture or video to convert ({inputs.skipped:,} other files skipped)")

    folders = {folder for planned in files for folder in planned.folders}
    if arguments.report:
        folders.add(arguments.report.parent)
    remove_leftovers(folders)
    try:
        with tally.progress(len(files)), closing(_convert_all(files, arguments, tally)) as outcomes:
            for outcome in outcomes:
                interrupts.raise_if_interrupted()
                if outcome.ends_run:
                    raise RunError(f"{outcome.failure}. Finished files are kept; run the same command again to go on.")
                tally.add(outcome)
    finally:
        remove_leftovers(folders)  # of workers that died or had to be killed


def _convert_all(files: list[PlannedFile], arguments: Arguments, tally: Tally) -> Generator[Outcome, None, None]:
    settings, mask = arguments.settings, None
    if arguments.mask:
        mask = read_mask(arguments.mask)
        digest = hashlib.sha256(repr(mask.shape).encode() + np.packbits(mask).tobytes())
        settings = replace(settings, mask_sha256=digest.hexdigest())
    detector = Detector(settings, mask, arguments.backend, finds_points=arguments.destination.points is not None)

    def start_device() -> Detect:
        with tally.timing("start_device"):
            tally.device = detector.start()
        return tally.watching(detector)

    if arguments.ray:
        yield from ray_support().convert_on_cluster(arguments.ray, files, settings, detector, arguments.workers)
    elif len(files) == 1:
        yield convert(files[0], settings, start_device())
    else:
        cores = usable_cores()  # a quarter is left to this process, which feeds the device
        with FileWorkers(files, settings, arguments.workers or min(cores - cores // 4, _MOST_WORKERS)) as workers:
            yield from workers.serve(start_device())
