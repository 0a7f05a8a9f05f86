"""The few methods of Taichi's Vulkan layer, its "RHI", that its Python interface lacks: mappable memory and copies."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_bool, c_int, c_uint64, c_void_p
from typing import Any

from taichi_canny.runtime.compiler import symbols
from taichi_canny.runtime.compiler.taichi_runtime import TaichiRuntime

_STORAGE = 1  # an AllocUsage


class _Allocation(ctypes.Structure):
    _fields_ = (("device", c_void_p), ("number", c_uint64))


class _Pointer(ctypes.Structure):
    _fields_ = (("allocation", _Allocation), ("offset", c_uint64))


class _AllocationRequest(ctypes.Structure):
    _fields_ = (("size", c_uint64), ("host_write", c_bool), ("host_read", c_bool), ("shared", c_bool), ("usage", c_int))


_DEVICE = "_ZN6taichi4lang6vulkan12VulkanDevice"
_SEMAPHORE = "_ZNSt12__shared_ptrIN6taichi4lang6vulkan27VulkanStreamSemaphoreObjectELN9__gnu_cxx12_Lock_policyE2EE"
# Each one's mangled name, and its parameters after the first, which is a pointer.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "allocate": (f"{_DEVICE}15allocate_memoryERKNS0_6Device11AllocParamsEPNS0_16DeviceAllocationE", c_void_p, c_void_p),
    "free": (f"{_DEVICE}14dealloc_memoryENS0_16DeviceAllocationE", _Allocation),
    "map": (f"{_DEVICE}3mapENS0_16DeviceAllocationEPPv", _Allocation, c_void_p),
    "unmap": (f"{_DEVICE}5unmapENS0_16DeviceAllocationE", _Allocation),
    "copy": (f"{_DEVICE}15memcpy_internalENS0_9DevicePtrES3_m", _Pointer, _Pointer, c_uint64),
    "flush": ("_ZN6taichi4lang7Program5flushEv", c_void_p),  # the first points to room for its result
    "drop_semaphore": (f"{_SEMAPHORE}D2Ev",),
}
_NAMES = ("vkCreateFence", *(name for name, *_ in _FUNCTIONS.values()))


def is_reachable() -> bool:
    return bool(symbols.addresses(*_NAMES))


def _allocation_of(array: Any) -> _Allocation:
    return _Allocation.from_address(array.device_allocation_ptr())


class Rhi:
    """For the live Vulkan runtime. Buffers are given as Taichi's native ndarrays."""

    def __init__(self, runtime: TaichiRuntime, any_array: Any) -> None:
        variable, *addresses = symbols.addresses(*_NAMES)
        self.create_fence = c_void_p.from_address(variable)  # the pointer through which Taichi calls the driver
        self.real_fence = self.create_fence.value or 0
        # In glibc this only returns 0: success, with the handle left null. Unlike a Python callback, it is safe at exit
        # if Ctrl-C has left it in place.
        self.no_fence = symbols.pointer_to(ctypes.CDLL(None).pthread_condattr_destroy)
        self._device = _allocation_of(any_array).device
        self._program = c_void_p.from_address(id(runtime.owner.prog) + object.__basicsize__).value  # pybind11's
        self._call = {
            name: ctypes.PYFUNCTYPE(c_int, c_void_p, *parameters)(address)
            for (name, (_, *parameters)), address in zip(_FUNCTIONS.items(), addresses, strict=True)
        }

    def make_mappable(self, array: Any, nbytes: int, for_upload: bool) -> bool:
        """Give an unused ndarray other memory, which it then owns. False if there is no room."""
        own, mappable = _allocation_of(array), _Allocation()
        request = byref(_AllocationRequest(nbytes, for_upload, not for_upload, False, _STORAGE))
        if self._call["allocate"](self._device, request, byref(mappable)):
            return False
        own.number, mappable.number = mappable.number, own.number
        self._call["free"](self._device, mappable)
        return True

    def while_mapped(self, array: Any, work: Callable[[int], None]) -> None:
        """Give `work` the array's address. No mapping is kept, since Taichi aborts if its runtime ends with one."""
        allocation, address = _allocation_of(array), c_void_p()
        try:
            self._call["map"](self._device, allocation, byref(address))
            if not address.value:
                raise MemoryError("The host has no room to map the Vulkan device's memory")
            work(address.value)
        finally:  # no Python function is entered here, so Ctrl-C cannot come first
            if address.value:
                self._call["unmap"](self._device, allocation)

    def submit(self) -> None:
        """Start the work that has been launched, without waiting."""
        semaphore = (c_void_p * 2)()
        self._call["flush"](semaphore, self._program)
        self._call["drop_semaphore"](semaphore)

    def copy_and_wait(self, target: Any, target_start: int, source: Any, source_start: int, nbytes: int) -> None:
        """Copy after all launched work."""
        self.submit()
        ends = _Pointer(_allocation_of(target), target_start), _Pointer(_allocation_of(source), source_start)
        self._call["copy"](self._device, *ends, nbytes)
