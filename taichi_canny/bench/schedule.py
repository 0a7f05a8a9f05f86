"""Running races on several backends: processes compile side by side, then race one at a time on a quiet machine."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from taichi_canny.bench import machine
from taichi_canny.bench.measuring import RaceSpec, measure, rehearse
from taichi_canny.bench.report import OUR_NAME, Entry, Report, Result, Run
from taichi_canny.bench.workers import Answer, Worker, WorkerError
from taichi_canny.runtime.host import usable_cores


@dataclass(frozen=True)
class BackendSchedule:
    """A backend and the races to run on it."""

    backend: str
    specs: Sequence[RaceSpec]
    cores: int | None = None  # None is all of them
    processes: int = 1  # more of them shorten compilation, and change no figure


class WorkerGroup:
    """The workers of one schedule. Races that need the same kernels go to the same worker."""

    def __init__(self, schedule: BackendSchedule, stack: ExitStack, timeout: float) -> None:
        self.schedule = schedule
        kernels = list(dict.fromkeys(map(_kernels_of, schedule.specs)))
        count = max(1, min(schedule.processes, len(kernels)))
        self.workers = [
            stack.enter_context(Worker(schedule.backend, schedule.cores, timeout)) for _ in range(count + 1)
        ]
        self._worker_for = {key: self.workers[index % count] for index, key in enumerate(kernels)}
        self._gauge = self.workers[-1]  # has no races: it measures the copy speed, and leaves
        self._fatal_peers: dict[tuple[str, object], str] = {}
        self.device = ""

    def rehearse(self, worker: Worker) -> str | None:
        """Returns why the backend does not start, if it does not."""
        try:
            self.device = worker.start_backend()
        except WorkerError as error:
            return str(error)
        for spec in self.schedule.specs:
            if self._worker_for[_kernels_of(spec)] is worker:
                with suppress(WorkerError):  # it will be named when it is measured
                    self._call_with_sound_peers(rehearse, spec)
        return None

    def describe(self) -> Run:
        try:
            return self._gauge.call(machine.run_with_bandwidth)
        except WorkerError as error:
            return replace(self.run_of(), missing={"the memory floor": str(error)})
        finally:
            self._gauge.close()

    def measure(self, spec: RaceSpec) -> Run:
        try:
            run = self._call_with_sound_peers(measure, spec)
        except WorkerError as error:
            run = self.run_of(Result(spec.case.name, {OUR_NAME: Entry(error=str(error))}))
        for peer in spec.peers:
            if (fault := self._fatal_peers.get((peer.name, _kernels_of(spec)))) and peer.enters(spec.case, run.backend):
                run.results[0].entries[peer.name] = Entry(error=fault)
        return run

    def _call_with_sound_peers(self, function: Callable[[RaceSpec], Answer], spec: RaceSpec) -> Answer:
        """A peer that brings down the process or its device is left out, and the race is run again without it."""
        kernels = _kernels_of(spec)
        worker = self._worker_for[kernels]
        while True:
            peers = tuple(peer for peer in spec.peers if (peer.name, kernels) not in self._fatal_peers)
            try:
                return worker.call(function, replace(spec, peers=peers))
            except WorkerError as error:
                culprit = worker.activity
                worker.restart()
                if culprit not in (peer.name for peer in peers):
                    raise
                self._fatal_peers[culprit, kernels] = str(error)

    def run_of(self, *results: Result) -> Run:
        return Run(self.schedule.backend, self.device, self.schedule.cores or usable_cores(), results=list(results))


@contextmanager
def worker_groups_for(
    schedules: Sequence[BackendSchedule], report: Report, timeout: float = 300
) -> Iterator[list[WorkerGroup]]:
    """Groups that are ready to race. The report gets a run for each, and the reason for each that is left out."""
    with ExitStack() as stack:
        groups = [WorkerGroup(schedule, stack, timeout) for schedule in schedules]
        members = [(group, worker) for group in groups for worker in group.workers]
        threads = ThreadPoolExecutor(len(members) or 1)
        try:
            refusals = list(threads.map(lambda member: member[0].rehearse(member[1]), members))
        finally:
            threads.shutdown(wait=False)  # on Ctrl-C, the threads end when their workers are stopped
        for (group, worker), refusal in zip(members, refusals, strict=True):
            if refusal:
                report.unavailable[group.schedule.backend] = refusal
                worker.dismiss()
        ready = [group for group in groups if group.schedule.backend not in report.unavailable]
        for group in ready:
            report.add(group.describe())
        yield ready
        for _, worker in members:
            worker.dismiss()


def _kernels_of(spec: RaceSpec) -> tuple[object, ...]:
    case = spec.case
    return case.stage, case.channels, case.dtype, case.aperture, case.l2, case.method, case.window
