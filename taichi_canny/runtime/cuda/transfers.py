"""Page-locked host memory, and uploads through it.

The driver's own copy from ordinary memory runs on one core and waits for the stream. Ours copies into a
page-locked ring on several cores, and the GPU fetches each piece as soon as it is there.
"""

import ctypes
import functools
import mmap
from collections import deque

from taichi_canny.runtime import receipt
from taichi_canny.runtime.copy_threads import Crew
from taichi_canny.runtime.cuda.driver import LEGACY_STREAM, driver
from taichi_canny.runtime.device import host_buffer
from taichi_canny.runtime.pool import Buffer, Pool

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


class Mailbox:
    """A word of host memory that a kernel writes, and that can be read while later launches still run."""

    @functools.cached_property
    def address(self) -> int:
        self._written = driver().new_event()
        return driver().get(ctypes.c_void_p, driver().cuMemHostAlloc, 4, 0)

    def close(self) -> None:
        """The word is written by what has been launched so far."""
        driver().cuEventRecord(self._written, LEGACY_STREAM)

    def read(self) -> int:
        driver().cuEventSynchronize(self._written)
        return ctypes.c_int.from_address(self.address).value


def _send(target: int, staging: int, source: int, first: int, size: int) -> None:
    ctypes.memmove(staging + first, source + first, size)
    driver().cuMemcpyHtoDAsync(target + first, staging + first, size, LEGACY_STREAM)


class Uploader:
    def __init__(self) -> None:
        self._ring = 0  # its address, once there is one
        self._head = 0
        # The start and end in the ring of each slab, and an event after its fetch.
        self._in_flight: deque[tuple[int, int, int]] = deque()
        self._spare_events: list[int] = []
        self._crew = Crew(lambda: driver().cuCtxSetCurrent(driver().context))

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Returns once the host bytes have been read."""
        cuda = driver()
        for first in range(0, nbytes, SLAB_BYTES):
            size = min(SLAB_BYTES, nbytes - first)
            start = self._reserve(size)
            try:
                self._crew.share(functools.partial(_send, target + first, self._ring + start, source + first), size)
            finally:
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
