"""The Vulkan backend with transfers of its own, through mapped memory and on several cores."""

import ctypes
import functools
from typing import Any

from taichi_canny.runtime.compiler.rhi import Rhi
from taichi_canny.runtime.copy_threads import Crew
from taichi_canny.runtime.device import GraphicsDevice
from taichi_canny.runtime.pool import Buffer, Lease, Pool

# Downloads go round it, because the GPU is half as fast at writing memory that is still in the cores' caches.
RING_BYTES = 2**24

_crew = Crew()


class DirectVulkanDevice(GraphicsDevice):
    def __init__(self, owner: Any, name: str, max_buffer: int) -> None:
        allocate = functools.partial(self._allocate_mappable, for_upload=True)
        self.uploads = Pool(allocate, self._free, self.wait, (self.DRAIN_LAUNCHES, self.DRAIN_BYTES))
        super().__init__(owner, "vulkan", name, max_buffer)
        self._rhi, self._unswept_launches = Rhi(owner.prog, self.placeholder), 0
        self._ring, self._head = self._allocate_mappable(RING_BYTES, for_upload=False), 0

    def enter(self) -> int | None:
        """Taichi makes a fence for each submission and never waits on it. One costs NVIDIA's driver a millisecond."""
        self._rhi.create_fence.value = self._rhi.no_fence
        return self._rhi.real_fence

    def leave(self, entered: int) -> None:
        self._rhi.create_fence.value = entered

    def launched(self, host_bytes_in: int, host_bytes_out: int) -> None:
        """Taichi submits only every 2 ms, which would leave the GPU idle that long after each wait."""
        super().launched(host_bytes_in, host_bytes_out)
        if self._launches > 1 and self._launches.bit_count() == 1:
            self._rhi.submit()

    def waited(self) -> None:
        super().waited()
        self.uploads.lift_quarantine()
        self.uploads.trim(self.DRAIN_BYTES)

    def empty_cache(self) -> None:
        super().empty_cache()
        self.uploads.empty()

    def stage(self, source: int, nbytes: int) -> Lease:
        """Copy host bytes to a buffer that kernels can read. It is reused only after the lease's end and a wait."""
        lease = Lease(self.uploads, self.buffer_size(nbytes))
        lease.buffer.exported = True
        self._copy(lease.buffer, 0, source, nbytes, inward=True)
        return lease

    def download(self, target: int, source: Any, start: int, nbytes: int) -> None:
        ring = self._ring
        self._unswept_launches += self._launches
        for first in range(0, nbytes, ring.nbytes):
            size = min(ring.nbytes, nbytes - first)
            at = self._head if self._head + size <= ring.nbytes else 0
            self._head = at + -(-size // 256) * 256
            self._rhi.copy_and_wait(ring.handle, at, source, start + first, size)
            self._copy(ring, at, target + first, size, inward=False)
            self.waited()
        if self._unswept_launches >= self.DRAIN_LAUNCHES:  # a copy's wait frees only this thread's command buffers
            self.owner.prog.synchronize()
            self._unswept_launches = 0

    def _copy(self, buffer: Buffer, start: int, host: int, nbytes: int, *, inward: bool) -> None:
        def copy(mapped: int) -> None:
            target, source = (mapped + start, host) if inward else (host, mapped + start)
            _crew.share(lambda first, size: ctypes.memmove(target + first, source + first, size), nbytes)

        self._rhi.while_mapped(buffer.handle, copy)

    def _allocate(self, nbytes: int) -> Buffer:
        try:
            return super()._allocate(nbytes)
        except MemoryError:
            self.uploads.empty()  # for the second try
            raise

    def _allocate_mappable(self, nbytes: int, for_upload: bool) -> Buffer:
        array = self._allocate(4).handle  # a launch takes no other kind of buffer
        if not self._rhi.make_mappable(array, nbytes, for_upload):
            self.owner.prog.delete_ndarray(array)
            self.pool.empty()  # for the second try
            raise MemoryError(f"{self.name} has no room to transfer {nbytes:,} bytes")
        return Buffer(array, nbytes)
