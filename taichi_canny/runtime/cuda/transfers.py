"""Page-locked host memory, and uploads through it.

The driver's own copy from ordinary memory runs on one core and waits for the stream. Ours copies into a
page-locked ring on several cores, and the GPU fetches each piece as soon as it is there.
"""

import ctypes
import functools
import mmap
import weakref
from collections import deque

from taichi_canny.runtime import receipt
from taichi_canny.runtime.copy_threads import CopyThreads, Ring
from taichi_canny.runtime.cuda.driver import Gpu, driver
from taichi_canny.runtime.pool import Buffer, Pool, host_buffer

PINNED_RESULT_BYTES = 2**28
PINNED_QUARANTINE = 8, 2**26  # buffers and bytes
RING_BYTES = 2**25
SLAB_BYTES = 2**24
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


class PinnedMailbox:
    """Its word and its event join `idle` when it is dropped."""

    def __init__(self, idle: list[tuple[int, int]]) -> None:
        cuda = driver()
        parts = idle.pop() if idle else (cuda.get(ctypes.c_void_p, cuda.cuMemHostAlloc, 4, 0), cuda.new_event())
        self.address: int = parts[0]
        self._written = parts[1]
        weakref.finalize(self, idle.append, parts)

    def close(self, stream: int) -> None:
        driver().cuEventRecord(self._written, stream)

    def read(self) -> int:
        driver().cuEventSynchronize(self._written)
        receipt.count(downloaded=4, waits=1)
        return ctypes.c_int.from_address(self.address).value


def _send(target: int, staging: int, source: int, stream: int, first: int, size: int) -> None:
    ctypes.memmove(staging + first, source + first, size)
    driver().cuMemcpyHtoDAsync(target + first, staging + first, size, stream)


class Uploader:
    def __init__(self, gpu: Gpu) -> None:
        self._ring, self._ring_address = Ring(RING_BYTES), 0  # it is allocated at the first upload
        # The start and end in the ring of each slab, and an event after its fetch.
        self._in_flight: deque[tuple[int, int, int]] = deque()
        self._spare_events: list[int] = []
        self._threads = CopyThreads(lambda: driver().cuCtxSetCurrent(gpu.context))

    def upload(self, target: int, source: int, nbytes: int, stream: int) -> None:
        """Returns once the host bytes have been read."""
        cuda = driver()
        for first in range(0, nbytes, SLAB_BYTES):
            size = min(SLAB_BYTES, nbytes - first)
            start = self._reserve(size)
            try:
                send = functools.partial(_send, target + first, self._ring_address + start, source + first, stream)
                self._threads.share(send, size)
            finally:
                fetched = self._spare_events.pop() if self._spare_events else cuda.new_event()
                cuda.cuEventRecord(fetched, stream)
                self._in_flight.append((start, start + size, fetched))

    def _reserve(self, size: int) -> int:
        cuda = driver()
        if not self._ring_address:
            self._ring_address = cuda.get(ctypes.c_void_p, cuda.cuMemHostAlloc, RING_BYTES, WRITE_COMBINED)
        start = self._ring.reserve(size)
        while self._in_flight:
            fetched = self._in_flight[0][2]
            if cuda.cuEventQuery(fetched):
                if not any(first < start + size and start < end for first, end, _ in self._in_flight):
                    break
                cuda.cuEventSynchronize(fetched)
                receipt.count(waits=1)
            self._spare_events.append(self._in_flight.popleft()[2])
        return start
