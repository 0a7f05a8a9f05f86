"""Page-locked host memory, and uploads through it.

The driver's own copy from ordinary memory runs on one core and waits for the stream. Ours copies into a ring of
page-locked pieces on several cores, and the GPU fetches each piece as soon as it is full.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
from queue import SimpleQueue

from taichi_canny.runtime import receipt
from taichi_canny.runtime.cuda_driver import LEGACY_STREAM, driver
from taichi_canny.runtime.device import host_buffer
from taichi_canny.runtime.pool import Buffer, Pool

PINNED_RESULT_BYTES = 2**28
PIECE_BYTES = 2**21
PIECES = 16
WRITE_COMBINED = 4  # such memory bypasses the caches, from which the GPU would fetch at a third of the speed
SMALLEST_SHARE = 2**19  # below this, waking a thread costs more than it saves
COPIERS = 4


def _pin(nbytes: int) -> Buffer:
    # Our own pages rather than the driver's, so that an array over them is ordinary memory to a forked child.
    buffer = host_buffer(-(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE, mmap.PAGESIZE)
    try:
        driver().cuMemHostRegister(buffer.handle, buffer.nbytes, 0)
    except RuntimeError as error:
        raise MemoryError(f"The host cannot lock another {nbytes:,} bytes for the GPU") from error
    buffer.nbytes = nbytes
    return buffer


def _unpin(buffers: list[Buffer]) -> None:
    for buffer in buffers:
        driver().cuMemHostUnregister(buffer.handle)


def pinned_pool() -> Pool:
    return Pool(_pin, _unpin, lambda: None)


class Uploader:
    def __init__(self) -> None:
        self._ring: list[tuple[int, int]] = []  # a piece's address, and the event that marks the end of its last fetch
        self._turn = 0
        self._copiers = min(COPIERS, os.cpu_count() or 1)
        self._threads = 0
        self._work: SimpleQueue[tuple[int, int, int, threading.Lock]] = SimpleQueue()

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Returns once the host bytes have been read."""
        share = min(max(-(-nbytes // self._copiers), SMALLEST_SHARE), PIECE_BYTES)
        for first in range(0, nbytes, share * self._copiers):
            starts = range(first, min(first + share * self._copiers, nbytes), share)
            self._round([(target + start, source + start, min(share, nbytes - start)) for start in starts])

    def _round(self, shares: list[tuple[int, int, int]]) -> None:
        cuda, pieces = driver(), [self._next_piece() for _ in shares]
        copies = [(piece, source, size) for (piece, _), (_, source, size) in zip(pieces, shares, strict=True)]
        pending = [self._delegate(*copy) for copy in copies[1:]]
        try:
            ctypes.memmove(*copies[0])
            for index, ((piece, fetched), (target, _, size)) in enumerate(zip(pieces, shares, strict=True)):
                if index:
                    pending[0].acquire()
                    del pending[0]
                cuda.cuMemcpyHtoDAsync(target, piece, size, LEGACY_STREAM)
                cuda.cuEventRecord(fetched, LEGACY_STREAM)
        finally:  # even after Ctrl-C, no thread may go on reading the caller's array
            for done in pending:
                done.acquire(timeout=1)

    def _next_piece(self) -> tuple[int, int]:
        if self._turn == len(self._ring):
            piece = driver().get(ctypes.c_void_p, driver().cuMemHostAlloc, PIECE_BYTES, WRITE_COMBINED)
            self._ring.append((piece, driver().new_event()))
        piece, fetched = self._ring[self._turn]
        self._turn = (self._turn + 1) % PIECES
        if driver().cuEventQuery(fetched):
            driver().cuEventSynchronize(fetched)
            receipt.count(waits=1)
        return piece, fetched

    def _delegate(self, target: int, source: int, nbytes: int) -> threading.Lock:
        while self._threads < self._copiers - 1:
            threading.Thread(target=self._serve, name="taichi_canny upload", daemon=True).start()
            self._threads += 1
        done = threading.Lock()
        done.acquire()
        self._work.put((target, source, nbytes, done))
        return done

    def _serve(self) -> None:
        while True:
            target, source, nbytes, done = self._work.get()
            ctypes.memmove(target, source, nbytes)
            done.release()
