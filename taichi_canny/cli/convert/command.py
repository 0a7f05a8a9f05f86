"""The converting command, from its arguments to its exit status.

A GPU takes longer to start than many pictures do to convert. So it starts first, and the workers next. Only then does
this process import NumPy and the library, which nothing that is imported here at the top may need.
"""

import os
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import replace

from taichi_canny.bench.text import plain
from taichi_canny.cli import interrupts
from taichi_canny.cli.convert.arguments import Arguments, parse
from taichi_canny.cli.convert.destinations import PlannedFile, folders_of, plan
from taichi_canny.cli.convert.discovery import find_inputs, refuse_if_input
from taichi_canny.cli.convert.outcome import Finished, timing
from taichi_canny.cli.convert.progress import Tally
from taichi_canny.cli.convert.report import is_report, save_report
from taichi_canny.cli.convert.workers import FileWorkers
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.cli.extras import ray_support
from taichi_canny.cli.files.outputs import check_replaceable, remove_leftovers
from taichi_canny.runtime import head_start
from taichi_canny.runtime.host import usable_cores
from taichi_canny.runtime.interrupts import postponed

_MOST_WORKERS = 24  # more would only queue for the device


def main(argv: list[str]) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts a thread for each core, in every process
    arguments = parse(argv)
    if not arguments.ray:
        head_start.begin(arguments.backend)
    tally = Tally()
    try:
        _run(arguments, tally)
        tally.summarise()
        if arguments.report:
            save_report(tally, arguments.report, arguments.destination.overwrite)
    except (RunError, FileError, OSError) as error:
        interrupts.raise_if_interrupted()
        tally.say("\n".join(map(plain, f"taichi-canny: {error}".split("\n"))))
        return 1
    return 1 if tally.failures else 0


def _run(arguments: Arguments, tally: Tally) -> None:
    with timing(tally.seconds, "plan"):
        inputs = find_inputs(arguments.inputs, arguments.destination.output, arguments.mask)
        files, refused = plan(inputs, arguments.destination)
    if arguments.report:
        refuse_if_input(arguments.report, filter(None, (*inputs.files, arguments.mask)))
        if any(arguments.report in planned.side_files for planned in files):
            raise RunError(f"--report and --contours would both write {arguments.report}")
        check_replaceable(arguments.report, is_report, arguments.destination.overwrite)
    tally.skipped = inputs.skipped
    for source, cause in (inputs.failures | refused).items():
        tally.fail(source, cause)
    if not files:
        if tally.failures:
            return
        raise RunError(f"found no picture or video to convert ({inputs.skipped:,} other files skipped)")

    folders = folders_of(files)
    if arguments.report:
        folders.add(os.path.dirname(arguments.report))
    remove_leftovers(folders)
    try:
        with tally.progress(len(files)), closing(_convert_all(files, arguments, tally)) as outcomes:
            for source, outcome in outcomes:
                interrupts.raise_if_interrupted()
                if outcome.ends_run:
                    raise RunError(f"{outcome.failure}. Finished files are kept; run the same command again to go on.")
                tally.add(source, outcome)
    finally:
        remove_leftovers(folders)  # of workers that died or had to be killed


def _convert_all(files: list[PlannedFile], arguments: Arguments, tally: Tally) -> Generator[Finished, None, None]:
    settings, mask = arguments.settings, None
    if arguments.mask:
        with postponed():
            from taichi_canny.cli.files.mask import digest_of, read_mask

        mask = read_mask(arguments.mask)
        settings = replace(settings, mask_sha256=digest_of(mask))

    cores = usable_cores()  # a worker leaves its core idle while it waits for the device
    size = arguments.workers or min(cores + cores // 2, _MOST_WORKERS)
    with nullcontext() if arguments.ray or len(files) == 1 else FileWorkers(files, settings, size) as workers:
        with postponed():
            from taichi_canny.cli.convert.detection import Detector

        findings = {each.finding for each in arguments.destination.side_files}
        detector = Detector(settings, mask, arguments.backend, findings)
        if arguments.ray:
            yield from ray_support().convert_on_cluster(arguments.ray, files, settings, detector, arguments.workers)
            return
        with timing(tally.seconds, "start_device"):
            tally.device = detector.start()
        detector.watch = tally.add_detection
        too_large = set()
        for source, outcome in workers.serve(detector) if workers else ():
            if outcome.needs_device:
                too_large.add(source)
            else:
                yield source, outcome

    for planned in files:
        if not workers or planned.source in too_large:
            with postponed():
                from taichi_canny.cli.convert.conversion import convert

            yield planned.source, convert(planned, settings, detector)
