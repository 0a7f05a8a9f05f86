"""The few calls of NVIDIA's driver API that Taichi does not expose. They release the GIL."""

import ctypes
import functools
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OUT_OF_MEMORY = 2
NOT_READY = 600
LEGACY_STREAM = None  # where Taichi launches everything

_Handle = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_Handle, c_int),
    "cuDeviceGetDefaultMemPool": (_Handle, c_int),
    "cuMemPoolGetAttribute": (c_void_p, c_int, POINTER(c_uint64)),
    "cuMemPoolSetAttribute": (c_void_p, c_int, POINTER(c_uint64)),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (_Handle, c_size_t),
    "cuMemFree_v2": (c_void_p,),
    "cuMemHostAlloc": (_Handle, c_size_t, c_uint),
    "cuMemHostRegister_v2": (c_void_p, c_size_t, c_uint),
    "cuMemHostUnregister": (c_void_p,),
    "cuMemcpyHtoDAsync_v2": (c_void_p, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoH_v2": (c_void_p, c_void_p, c_size_t),
    "cuPointerGetAttribute": (POINTER(c_int), c_int, c_void_p),
    "cuModuleLoadData": (_Handle, c_char_p),
    "cuModuleGetFunction": (_Handle, c_void_p, c_char_p),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuStreamIsCapturing": (c_void_p, POINTER(c_int)),
    "cuEventCreate": (_Handle, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventQuery": (c_void_p,),
    "cuEventSynchronize": (c_void_p,),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}


class Driver:
    """The driver's functions as attributes, less any `_v2`. They raise on failure."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL(LIBRARY)
            functions = {name: getattr(library, name) for name in _SIGNATURES}
        except (OSError, AttributeError) as error:
            raise RuntimeError(f"no NVIDIA driver of version 460 or later was found ({error})") from error
        for name, function in functions.items():
            function.argtypes = _SIGNATURES[name]
            function.errcheck = self.check
            setattr(self, name.removesuffix("_v2"), function)
        # This is on every call's path. It never blocks and cannot fail, so it needs neither a check nor the GIL freed.
        self.cuCtxGetCurrent = ctypes.PyDLL(LIBRARY).cuCtxGetCurrent
        self.cuInit(0)
        self.device = self.get(c_int, self.cuDeviceGet, 0)  # Taichi always takes the first visible one
        self.context = self.get(c_void_p, self.cuDevicePrimaryCtxRetain, self.device)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def get(kind: Any, function: Any, *arguments: Any) -> Any:
        """Call a function whose first parameter receives the result."""
        result = kind()
        function(byref(result), *arguments)
        return result.value

    def attribute(self, number: int) -> int:
        return self.get(c_int, self.cuDeviceGetAttribute, number, self.device)

    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.cuDeviceGetName(name, len(name), self.device)
        return name.value.decode()

    def new_event(self, timed: bool = False) -> int:
        return self.get(c_void_p, self.cuEventCreate, 0 if timed else 2)  # CU_EVENT_DISABLE_TIMING

    def check(self, status: int, function: Any, arguments: Any = ()) -> int:
        if status in (0, NOT_READY):
            return status
        text = c_char_p(b"unknown error")
        if function.__name__ != "cuGetErrorString":
            self.cuGetErrorString(status, byref(text))
        error = MemoryError if status == OUT_OF_MEMORY else RuntimeError
        raise error(f"{function.__name__} failed: {(text.value or b'').decode()} (CUDA error {status})")


@functools.cache
def driver() -> Driver:
    return Driver()
