"""Vulkan with transfers of our own, through the device that Taichi made. Its Python interface has no mapped memory."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import Any

from taichi_canny.runtime import symbols
from taichi_canny.runtime.crew import Crew
from taichi_canny.runtime.device import GraphicsDevice
from taichi_canny.runtime.pool import Buffer, Lease, Pool

READBACK_BYTES = 2**25
IDLE_STAGING_BYTES = 2**28
_STORAGE = 1  # an AllocUsage


class _Allocation(ctypes.Structure):
    _fields_ = (("device", c_void_p), ("number", c_uint64))


class _Pointer(ctypes.Structure):
    _fields_ = (("allocation", _Allocation), ("offset", c_uint64))


# Methods of Taichi's VulkanDevice: each one's mangled name, and its parameters after the device.
_METHODS: dict[str, tuple[Any, ...]] = {
    "15allocate_memoryERKNS0_6Device11AllocParamsEPNS0_16DeviceAllocationE": (c_void_p, c_void_p),
    "14dealloc_memoryENS0_16DeviceAllocationE": (_Allocation,),
    "3mapENS0_16DeviceAllocationEPPv": (_Allocation, c_void_p),
    "5unmapENS0_16DeviceAllocationE": (_Allocation,),
    "15memcpy_internalENS0_9DevicePtrES3_m": (_Pointer, _Pointer, c_uint64),
}
_NAMES = ("vkCreateFence", *(f"_ZN6taichi4lang6vulkan12VulkanDevice{name}" for name in _METHODS))
_NO_FENCE = ctypes.CFUNCTYPE(c_void_p)(type(None))  # leaves the handle null, and returns 0: success
_crew = Crew()


def is_possible() -> bool:
    return bool(symbols.addresses(*_NAMES))


def _allocation_of(array: Any) -> _Allocation:
    return _Allocation.from_address(array.device_allocation_ptr())


class DirectVulkanDevice(GraphicsDevice):
    def __init__(self, owner: Any, name: str, max_buffer: int) -> None:
        super().__init__(owner, "vulkan", name, max_buffer)
        fence_variable, *methods = symbols.addresses(*_NAMES)
        self._create_fence = c_void_p.from_address(fence_variable)
        self._no_fence = symbols.pointer_to(_NO_FENCE)
        self._native = _allocation_of(self.placeholder).device
        self._allocate_memory, self._free_memory, self._map, self._unmap, self._copy_and_wait = (
            ctypes.PYFUNCTYPE(c_int, c_void_p, *parameters)(address)
            for address, parameters in zip(methods, _METHODS.values(), strict=True)
        )
        self._uploads = Pool(self._mappable(for_upload=True), self._free, self.wait, (self.DRAIN_LAUNCHES, 2**62))
        self._readbacks = Pool(self._mappable(for_upload=False), self._free, self.wait)

    def enter(self) -> int | None:
        """Taichi makes a fence for each submission and never waits on it. One costs NVIDIA's driver a millisecond."""
        previous, self._create_fence.value = self._create_fence.value, self._no_fence
        return previous

    def leave(self, entered: int) -> None:
        self._create_fence.value = entered

    def wait(self) -> None:
        super().wait()
        self._uploads.lift_quarantine()

    def empty_cache(self) -> None:
        super().empty_cache()
        self._uploads.empty()
        self._readbacks.empty()

    def stage(self, source: int, nbytes: int) -> Lease:
        """Copy host bytes to a buffer that kernels can read. It is reused only after the lease's end and a wait."""
        lease = self._lease(self._uploads, nbytes)
        lease.buffer.exported = True
        self._host_bytes += nbytes
        self._through_mapping(lease.buffer, nbytes, lambda mapped: (mapped, source))
        return lease

    def download(self, target: int, source: Any, start: int, nbytes: int) -> None:
        lease = self._lease(self._readbacks, min(nbytes, READBACK_BYTES))
        self.wait()
        staging = _Pointer(_allocation_of(lease.buffer.handle), 0)
        for first in range(0, nbytes, READBACK_BYTES):
            size, to = min(READBACK_BYTES, nbytes - first), target + first
            self._copy_and_wait(self._native, staging, _Pointer(_allocation_of(source), start + first), size)
            self._through_mapping(lease.buffer, size, lambda mapped, to=to: (to, mapped))  # type: ignore[misc]

    def _lease(self, pool: Pool, nbytes: int) -> Lease:
        try:
            lease = Lease(pool, self.buffer_size(nbytes))
        except MemoryError:  # the other pools may hold the memory
            self.empty_cache()
            lease = Lease(pool, self.buffer_size(nbytes))
        pool.trim(IDLE_STAGING_BYTES)
        return lease

    def _through_mapping(self, buffer: Buffer, nbytes: int, ends: Callable[[int], tuple[int, int]]) -> None:
        """Copy between the (target, source) that `ends` makes of the buffer's address.

        No mapping is kept, since Taichi aborts if a runtime ends with one.
        """
        allocation, mapped = _allocation_of(buffer.handle), c_void_p()
        try:
            if self._map(self._native, allocation, byref(mapped)):
                raise MemoryError(f"{self.name} cannot map another {buffer.nbytes:,} bytes")
            target, source = ends(mapped.value or 0)
            _crew.share(lambda first, size: ctypes.memmove(target + first, source + first, size), nbytes)
        finally:
            if mapped:
                self._unmap(self._native, allocation)

    def _mappable(self, for_upload: bool) -> Callable[[int], Buffer]:
        def allocate(nbytes: int) -> Buffer:
            """An ndarray is the only buffer that a launch takes, so a tiny one is given other memory."""
            array, mappable = self._allocate(4).handle, _Allocation()
            request = struct.pack("Q???i", nbytes, for_upload, not for_upload, False, _STORAGE)
            if self._allocate_memory(self._native, request, byref(mappable)):
                self.owner.prog.delete_ndarray(array)
                raise MemoryError(f"{self.name} has no room to transfer {nbytes:,} bytes")
            own = _allocation_of(array)
            tiny, own.number = _Allocation(own.device, own.number), mappable.number
            self._free_memory(self._native, tiny)
            return Buffer(array, nbytes)

        return allocate
