"""The converting command, from its arguments to its exit status."""

import signal
from collections.abc import Generator
from contextlib import closing

from taichi_canny.bench.machine import usable_cores
from taichi_canny.cli.convert.arguments import Arguments, parse
from taichi_canny.cli.convert.conversion import Outcome, convert
from taichi_canny.cli.convert.detection import Detect, Detector
from taichi_canny.cli.convert.discovery import find_inputs
from taichi_canny.cli.convert.jobs import Job, plan
from taichi_canny.cli.convert.progress import Report
from taichi_canny.cli.convert.workers import Pool
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.cli.extras import ray_support

_INTERRUPTED = 130
_MOST_WORKERS = 24  # more would only queue for the device


def main(argv: list[str]) -> int:
    arguments = parse(argv)
    report = Report()
    # A polite kill then tidies up as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(arguments, report)
        report.summarise()
        if arguments.report:
            report.save(arguments.report)
    except (RunError, FileError, OSError) as error:
        report.say(f"taichi-canny: {error}")
        return 1
    except KeyboardInterrupt:
        report.say("Interrupted. Run the same command again to finish.")
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 1 if report.failures else 0


def _run(arguments: Arguments, report: Report) -> None:
    with report.timing("plan"):
        inputs = find_inputs(arguments.inputs, arguments.destination.output, arguments.settings.mask)
        jobs, refused = plan(inputs, arguments.destination)
    report.skipped = inputs.skipped
    for source, cause in (inputs.failures | refused).items():
        report.fail(source, cause)
    if not jobs:
        if report.failures:
            return
        raise RunError(f"found no picture or video to convert ({inputs.skipped:,} other files skipped)")

    with report.progress(len(jobs)), closing(_convert_all(jobs, arguments, report)) as outcomes:
        for outcome in outcomes:
            if outcome.ends_run:
                raise RunError(f"{outcome.failure}. Finished files are kept; run the same command again to go on.")
            report.add(outcome)


def _convert_all(jobs: list[Job], arguments: Arguments, report: Report) -> Generator[Outcome, None, None]:
    settings, backend = arguments.settings, arguments.backend
    # Made here even for Ray, so that a bad mask is refused before any work starts.
    detector = Detector(settings, backend, finds_points=arguments.destination.points is not None)

    def start_device() -> Detect:
        with report.timing("start_device"):
            report.device = detector.start()
        return report.watching(detector)

    if arguments.ray:
        yield from ray_support().convert_on_cluster(arguments.ray, jobs, settings, backend, arguments.workers)
    elif len(jobs) == 1:
        yield convert(jobs[0], settings, start_device())
    else:
        cores = usable_cores()  # a quarter is left to this process, which feeds the device
        with Pool(jobs, settings, arguments.workers or min(cores - cores // 4, _MOST_WORKERS)) as pool:
            yield from pool.serve(start_device())
