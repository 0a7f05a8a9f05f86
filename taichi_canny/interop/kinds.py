"""Every kind of array, and how to tell which one an object is."""

import sys
from typing import Any

from taichi_canny.image import IMAGE
from taichi_canny.interop.gpu_arrays import CUPY, JAX, LENT, PROTOCOLS
from taichi_canny.interop.host import NUMPY, PIL
from taichi_canny.interop.kind import Kind
from taichi_canny.interop.masked import MASKED
from taichi_canny.interop.opened import OPENED
from taichi_canny.interop.placeholder import PLACEHOLDER
from taichi_canny.interop.taichi_arrays import TAICHI
from taichi_canny.interop.torch_tensors import TORCH

# The protocols come last: most other kinds speak them too.
KINDS = (IMAGE, MASKED, NUMPY, PIL, TORCH, CUPY, JAX, TAICHI, LENT, OPENED, PLACEHOLDER, PROTOCOLS)

KNOWN_TYPES: dict[type, Kind] = {}


class NotInMemory(TypeError):
    """An array that can only be read a slice at a time."""


def kind_of(array: Any) -> Kind:
    if found := KNOWN_TYPES.get(type(array)) or find_kind(array):
        return found
    if is_sliceable(array) or is_dask(array):  # or one number of Dask's
        library = type(array).__module__.partition(".")[0]
        mapped = ", or apply the stage to each chunk with map_overlap" if is_dask(array) else ""
        raise NotInMemory(
            f"it is a {library}.{type(array).__name__}, which only canny reads piece by piece, with a host image. "
            f"Pass np.asarray of it, or of a slice that fits in memory{mapped}"
        )
    raise TypeError(
        f"it is a {type(array).__name__}, and must be a NumPy, torch, CuPy, JAX or Taichi array, "
        "a PIL image or a tc.Image"
    )


def find_kind(array: Any) -> Kind | None:
    found = next((kind for kind in KINDS if kind.accepts(array)), None)
    if found and found is not PROTOCOLS:  # which may depend on the instance, such as on its device
        KNOWN_TYPES[type(array)] = found
    return found


def is_sliceable(array: Any) -> bool:
    """Whether it is of no kind, but has a shape, a dtype and slices, as Zarr's, HDF5's and Dask's arrays do."""
    has_all = all(hasattr(array, name) for name in ("shape", "dtype", "__getitem__"))
    return has_all and len(array.shape) > 0 and not find_kind(array)


def lacks_indexing(array: Any) -> bool:
    """Whether it is of a kind that cannot be indexed along every axis, as NumPy's arrays can."""
    return find_kind(array) in (IMAGE, TAICHI, PROTOCOLS)


def is_dask(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))
