"""The GPU and the stream that the calling thread has made current, for arrays that do not bring their own."""

import sys

from taichi_canny.runtime.device import DEFAULT_STREAM


def current_gpu() -> int | None:
    """torch's, which can differ from the driver's. None leaves it to the driver, which CuPy and others go by."""
    torch_cuda = sys.modules.get("torch.cuda")
    return torch_cuda.current_device() if torch_cuda and getattr(torch_cuda, "_initialized", False) else None


def current_stream(gpu: int) -> int:
    """torch's or else CuPy's, if either is not the default stream."""
    if "torch.cuda" in sys.modules and getattr(sys.modules["torch.cuda"], "_initialized", False):
        torch = sys.modules["torch"]
        # What torch's own compiler calls; `current_stream()` takes longer than our whole call should.
        if (stream := torch._C._cuda_getCurrentRawStream(gpu)) and torch.version.hip is None:
            return stream
    get_stream = "cupy.cuda" in sys.modules and getattr(sys.modules["cupy.cuda"], "get_current_stream", None)
    if get_stream and (stream := get_stream(gpu).ptr) and not sys.modules["cupy.cuda"].runtime.is_hip:
        return stream
    return DEFAULT_STREAM
