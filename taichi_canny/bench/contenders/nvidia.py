"""Finding NVIDIA's CUDA 13 libraries, which pip installs off the loader's path."""

import ctypes
import sys
from functools import cache
from pathlib import Path


def pip_libraries(pattern: str) -> list[Path]:
    return [path for entry in sys.path for path in sorted(Path(entry, "nvidia/cu13/lib").glob(pattern))]


@cache
def load_library(name: str) -> ctypes.CDLL:
    """pip's copy, else the system's. It is loaded globally, since these libraries look for each other by name."""
    file_name = f"lib{name}.so.13"
    return ctypes.CDLL(str(next(iter(pip_libraries(file_name)), file_name)), ctypes.RTLD_GLOBAL)
