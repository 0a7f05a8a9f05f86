"""`taichi-canny doctor`: start each backend in a process of its own, and check every stage's answers on it."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.console import Console

from taichi_canny.bench import known_answers, machine
from taichi_canny.bench.text import plain
from taichi_canny.bench.workers import Worker, WorkerError
from taichi_canny.cli import bug_report, interrupts
from taichi_canny.cli.errors import FileError, RunError
from taichi_canny.runtime.cache import TAICHI_VERSION
from taichi_canny.runtime.session import BACKENDS, describe_gpus

_REMEDIES = {
    "cuda": "Needs an NVIDIA GPU and its driver; the CUDA toolkit is not needed. "
    "In a container, pass the GPU in (docker run --gpus all).",
    "metal": "Needs macOS on Apple silicon.",
    "vulkan": "Needs the GPU vendor's Vulkan driver and the loader. "
    "On Debian or Ubuntu: apt install libvulkan1, and mesa-vulkan-drivers for an AMD or Intel GPU.",
    "cpu": f"Needs only Taichi: pip install --force-reinstall taichi=={TAICHI_VERSION}",
}


@dataclass
class _Finding:
    backend: str
    device: str = ""
    refusal: str = ""  # why it did not start
    faults: dict[str, str] = field(default_factory=dict)  # by check
    gpus: object = None  # what the driver says of each, or why it does not
    output: str = ""  # the end of what Taichi and the driver printed


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="taichi-canny doctor",
        description="Check that each backend gives OpenCV's exact answers, and say what a missing one needs.",
    )
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="only this one, which must then work")
    parser.add_argument("--report", type=Path, metavar="FILE", help="also write what a bug report needs, as JSON")
    arguments = parser.parse_args(argv)
    named, report = arguments.backend, arguments.report
    try:
        if report:  # before the checks, which take a minute
            bug_report.check_path(report)
    except FileError as error:
        parser.error(f"--report: {error}")
    backends = list(dict.fromkeys(named or BACKENDS))
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(plain(", ".join(f"{name} {value}" for name, value in machine.description().items())), style="dim")
    try:
        with console.status("Compiling and checking every stage; the first run takes about a minute"):
            findings = _examine_all(backends, for_report=bool(report))
    except WorkerError as error:
        console.print(f"Taichi does not load, so no backend can start.\n{error}", style="red")
        findings = [_Finding(backend, refusal=str(error)) for backend in backends]
    else:
        for finding in findings:
            _print(finding, console)
    if report:
        try:
            bug_report.write(report, [asdict(finding) for finding in findings])
        except (FileError, RunError) as error:
            console.print(plain(f"--report: {error}"), style="red")
            return 1
        console.print(plain(f"Wrote {report}. Attach it to your bug report."))
    started = [finding for finding in findings if not finding.refusal]
    enough_started = len(started) == len(findings) if named else bool(started)
    return int(not enough_started or any(finding.faults for finding in started))


def _examine_all(backends: list[str], for_report: bool) -> list[_Finding]:
    """Raises WorkerError if Taichi cannot be imported."""
    # The workers are stopped before the threads are joined, so that Ctrl-C does not wait for the checks.
    with ThreadPoolExecutor(len(backends)) as threads, ExitStack() as stack:
        workers = [stack.enter_context(Worker(backend)) for backend in backends]
        interrupts.raise_if_interrupted()
        return list(threads.map(_examine_and_describe if for_report else _examine, workers))


def _examine_and_describe(worker: Worker) -> _Finding:
    finding = _examine(worker)
    finding.output = worker.output()[-4000:]
    try:
        finding.gpus = worker.call(describe_gpus, worker.backend)
    except WorkerError as error:
        finding.gpus = str(error)
    return finding


def _examine(worker: Worker) -> _Finding:
    finding = _Finding(worker.backend)
    try:
        finding.device = worker.start_backend()
    except WorkerError as error:
        if error.is_import_error:
            raise
        finding.refusal = str(error)
        return finding
    for check in known_answers.CHECKS:
        try:
            if not worker.call(known_answers.is_exact, check):
                finding.faults[check] = "wrong answer"
        except WorkerError as error:
            finding.faults[check] = str(error)
    return finding


def _print(finding: _Finding, console: Console) -> None:
    def say(verdict: str, style: str, *details: str) -> None:
        console.print(plain(f"{finding.backend}: {verdict}"), style=style)
        for detail in details:
            console.print(f"    {plain(detail)}")

    count = len(known_answers.CHECKS)
    if finding.refusal:
        say("not available", "yellow", finding.refusal, _REMEDIES[finding.backend])
    elif finding.faults:
        faults = (f"{check}: {fault}" for check, fault in finding.faults.items())
        advice = "Do not use it: name another with TAICHI_CANNY_BACKEND, update the driver, and send a --report."
        say(f"WRONG on {finding.device}: {len(finding.faults)} of {count} checks fail", "bold red", *faults, advice)
    else:
        say(f"exact on {finding.device}: all {count} checks pass", "green")
