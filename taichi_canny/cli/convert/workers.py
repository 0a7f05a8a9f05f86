"""Spread files over this machine's cores: workers decode and encode, and this process runs the device for all.

They are processes, not threads, because Pillow's copies and Taichi's launches hold the GIL, and so that a decoder's
crash costs one file. Each holds one batch at a time, which bounds memory.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.heap import Arena
from typing import Any

from taichi_canny.cli import interrupts
from taichi_canny.cli.convert.conversion import Outcome, convert
from taichi_canny.cli.convert.destinations import PlannedFile
from taichi_canny.cli.convert.detection import Detect, Detection
from taichi_canny.cli.convert.settings import Settings
from taichi_canny.cli.convert.shared_memory_pipe import MAILBOX_BYTES, SharedMemoryPipe
from taichi_canny.cli.errors import FileError, cause_of
from taichi_canny.cli.files.pictures import Batch
from taichi_canny.runtime.interrupts import postponed
from taichi_canny.worker_signals import leave_to_parent, starting_workers

_SECONDS_TO_FINISH = 3


@dataclass
class _Worker:
    seat: int
    process: Any
    pipe: SharedMemoryPipe
    planned: PlannedFile


class FileWorkers:
    """Workers that begin on `files` at once, so that they load and decode while the device starts."""

    def __init__(self, files: list[PlannedFile], settings: Settings, size: int) -> None:
        self._waiting = iter(files)
        self._settings = settings
        self._size = min(size, len(files))
        self._busy: dict[Any, _Worker] = {}
        self._started: list[_Worker] = []
        # Unlike SharedMemory, an Arena has no name to leak after a kill, and avoids a /dev/shm that is too small.
        self._arena = Arena(self._size * 2 * MAILBOX_BYTES)

    def __enter__(self) -> "FileWorkers":
        # NumPy would start a BLAS thread per core in every worker.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            for seat in range(self._size):
                self._start_worker(seat)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with postponed():
            # A worker takes a closed pipe as the sign to remove its partial file and leave.
            for worker in self._started:
                worker.pipe.connection.close()
            deadline = time.monotonic() + _SECONDS_TO_FINISH
            for worker in self._started:
                worker.process.join(max(0, deadline - time.monotonic()))
                worker.process.kill()
                worker.process.join()

    def serve(self, detect: Detect) -> Iterator[Outcome]:
        """Answer the workers until every file has an outcome."""
        while self._busy:
            for connection in wait(list(self._busy)):
                worker = self._busy[connection]
                try:
                    message = worker.pipe.receive()
                except (EOFError, OSError):
                    yield self._replace(worker)
                    continue
                if isinstance(message, Batch):
                    _tell(worker, _answer(detect, message))
                    continue
                if planned := next(self._waiting, None):
                    worker.planned = planned
                    _tell(worker, planned)
                else:
                    self._busy.pop(connection).pipe.connection.close()
                yield message

    def _start_worker(self, seat: int) -> None:
        if (planned := next(self._waiting, None)) is None:
            return
        # Spawned, because a child forked after Taichi has started hangs.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, self._arena, seat, planned, self._settings))
        requests, replies = _mailboxes(self._arena, seat)
        with starting_workers(), theirs:
            process.start()
            self._busy[ours] = _Worker(seat, process, SharedMemoryPipe(ours, replies, requests), planned)
            self._started.append(self._busy[ours])

    def _replace(self, dead: _Worker) -> Outcome:
        self._busy.pop(dead.pipe.connection).pipe.connection.close()
        dead.process.join()
        self._start_worker(dead.seat)
        return Outcome(
            dead.planned.source,
            f"the process reading it died with status {dead.process.exitcode}; if memory ran out, pass fewer --workers",
        )


def _answer(detect: Detect, batch: Batch) -> Detection | FileError:
    try:
        return detect(batch)
    except Exception as error:
        interrupts.raise_if_interrupted()
        return FileError(cause_of(error))


def _tell(worker: _Worker, message: object) -> None:
    with suppress(OSError):  # a dead worker is noticed at the next read
        worker.pipe.send(message)


def _mailboxes(arena: Arena, seat: int) -> tuple[memoryview, memoryview]:
    both = memoryview(arena.buffer)[seat * 2 * MAILBOX_BYTES :]
    return both[:MAILBOX_BYTES], both[MAILBOX_BYTES : 2 * MAILBOX_BYTES]


def _work(connection: Connection, arena: Arena, seat: int, planned: PlannedFile, settings: Settings) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a kill of the whole group must leave it time to tidy up
    leave_to_parent()
    pipe = SharedMemoryPipe(connection, *_mailboxes(arena, seat))

    def ask(message: object) -> Any:
        try:
            pipe.send(message)
            reply = pipe.receive()
        except (EOFError, OSError):
            raise SystemExit from None  # the parent has finished, or was killed
        if isinstance(reply, FileError):
            raise reply
        return reply

    while True:
        planned = ask(convert(planned, settings, ask))
