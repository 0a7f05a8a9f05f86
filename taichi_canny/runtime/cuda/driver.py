"""The calls of NVIDIA's driver API that this package makes. Those that can block release the GIL."""

import ctypes
import functools
import sys
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OUT_OF_MEMORY, NOT_READY = 2, 600  # results
MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR, MAJOR, MINOR, HAS_MEMORY_POOLS = 16, 39, 75, 76, 115  # device attributes

_Handle = POINTER(c_void_p)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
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
            functions = {name: getattr(library, name) for name in SIGNATURES}
        except (OSError, AttributeError) as error:
            raise RuntimeError(f"no NVIDIA driver of version 460 or later was found ({error})") from error
        for name, function in functions.items():
            function.argtypes = SIGNATURES[name]
            function.errcheck = self.check
            setattr(self, name.removesuffix("_v2"), function)
        # These are on every call's path, so they keep the GIL, and have neither argument types nor a check.
        bare = ctypes.PyDLL(LIBRARY)
        self.cuCtxGetCurrent = bare.cuCtxGetCurrent
        self.cuLaunchKernelEx: Any = getattr(bare, "cuLaunchKernelEx", None)  # from version 520
        self.cuInit(0)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @staticmethod
    def get(kind: Any, function: Any, *arguments: Any) -> Any:
        """Call a function whose first parameter receives the result."""
        result = kind()
        function(byref(result), *arguments)
        return result.value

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


class Gpu:
    """One of the visible GPUs. It gets a context only when `context` is read."""

    def __init__(self, ordinal: int) -> None:
        cuda, name = driver(), ctypes.create_string_buffer(256)
        self.ordinal, self.handle = ordinal, cuda.get(c_int, cuda.cuDeviceGet, ordinal)
        cuda.cuDeviceGetName(name, len(name), self.handle)
        self.name = name.value.decode()
        self.capability = 10 * self.attribute(MAJOR) + self.attribute(MINOR)

    def attribute(self, number: int) -> int:
        return driver().get(c_int, driver().cuDeviceGetAttribute, number, self.handle)

    @functools.cached_property
    def context(self) -> int:
        """The primary one, which torch, CuPy, JAX and Taichi use too."""
        return driver().get(c_void_p, driver().cuDevicePrimaryCtxRetain, self.handle)
