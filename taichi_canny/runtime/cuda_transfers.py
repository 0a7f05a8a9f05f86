"""Page-locked host memory, and uploads through it.

The driver's own copy from ordinary memory runs on one core and waits for the stream. Ours copies into a
page-locked ring on several cores, and the GPU fetches each piece as soon as it is there.
"""

import ctypes
import mmap
import os
import threading
from collections import deque
from queue import SimpleQueue

from taichi_canny.runtime import receipt
from taichi_canny.runtime.cuda_driver import LEGACY_STREAM, driver
from taichi_canny.runtime.device import host_buffer
from taichi_canny.runtime.pool import Buffer, Pool

PINNED_RESULT_BYTES = 2**28
PINNED_QUARANTINE = 8, 2**26  # buffers and bytes
RING_BYTES = 2**25
SLAB_BYTES = 2**24
PIECE_BYTES = 2**19
HELPERS = min(4, (os.cpu_count() or 1) - 1)
WRITE_COMBINED = 4  # such memory bypasses the caches, from which the GPU would fetch at a third of the speed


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
    """For results. The call that takes a buffer waits for the device anyway, so settling counts as no further wait."""
    return Pool(_pin, _unpin, driver().cuCtxSynchronize, PINNED_QUARANTINE)


class _Slab:
    """One copy through the ring, in pieces that go to whichever thread is free. So a late helper delays nothing."""

    def __init__(self, target: int, staging: int, source: int, size: int) -> None:
        self._ends, self._size = (target, staging, source), size
        self._pieces = iter(range(0, size, PIECE_BYTES))
        self._helping: list[threading.Lock] = []
        self._errors: list[Exception] = []

    def send(self) -> None:
        target, staging, source = self._ends
        for first in self._pieces:
            size = min(PIECE_BYTES, self._size - first)
            ctypes.memmove(staging + first, source + first, size)
            driver().cuMemcpyHtoDAsync(target + first, staging + first, size, LEGACY_STREAM)

    def help(self) -> None:
        with (busy := threading.Lock()):
            self._helping.append(busy)
            try:
                self.send()
            except Exception as error:
                self._errors.append(error)

    def finish(self) -> None:
        deque(self._pieces, maxlen=0)  # drops those that an interrupt left
        for busy in self._helping:
            with busy:
                pass
        if self._errors:
            raise self._errors[0]


class Uploader:
    def __init__(self) -> None:
        self._ring = 0  # its address, once there is one
        self._head = 0
        # The start and end in the ring of each slab, and an event after its fetch.
        self._in_flight: deque[tuple[int, int, int]] = deque()
        self._spare_events: list[int] = []
        self._helpers = 0
        self._work: SimpleQueue[_Slab] = SimpleQueue()

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Returns once the host bytes have been read."""
        cuda = driver()
        for first in range(0, nbytes, SLAB_BYTES):
            size = min(SLAB_BYTES, nbytes - first)
            start = self._reserve(size)
            slab = _Slab(target + first, self._ring + start, source + first, size)
            try:
                for _ in range(min(size // PIECE_BYTES - 1, HELPERS)):
                    self._call_helper(slab)
                slab.send()
            finally:  # even after Ctrl-C, no thread may go on reading the caller's array
                slab.finish()
                fetched = self._spare_events.pop() if self._spare_events else cuda.new_event()
                cuda.cuEventRecord(fetched, LEGACY_STREAM)
                self._in_flight.append((start, start + size, fetched))

    def _reserve(self, size: int) -> int:
        cuda = driver()
        self._ring = self._ring or cuda.get(ctypes.c_void_p, cuda.cuMemHostAlloc, RING_BYTES, WRITE_COMBINED)
        start = self._head if self._head + size <= RING_BYTES else 0
        while self._in_flight:
            fetched = self._in_flight[0][2]
            if cuda.cuEventQuery(fetched):
                if not any(first < start + size and start < end for first, end, _ in self._in_flight):
                    break
                cuda.cuEventSynchronize(fetched)
                receipt.count(waits=1)
            self._spare_events.append(self._in_flight.popleft()[2])
        self._head = start + -(-size // 256) * 256
        return start

    def _call_helper(self, slab: _Slab) -> None:
        if self._helpers < HELPERS:
            try:
                threading.Thread(target=self._serve, name="taichi_canny upload", daemon=True).start()
            except RuntimeError:  # no more threads are allowed, and the caller can send every piece itself
                return
            self._helpers += 1
        self._work.put(slab)

    def _serve(self) -> None:
        driver().cuCtxSetCurrent(driver().context)
        while True:
            self._work.get().help()
