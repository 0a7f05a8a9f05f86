"""Every kind of array, and how to tell which one an object is."""

from typing import Any

from taichi_canny.image import IMAGE
from taichi_canny.interop.gpu_arrays import CUPY, JAX, PROTOCOLS
from taichi_canny.interop.host import NUMPY, PIL
from taichi_canny.interop.kind import Kind
from taichi_canny.interop.taichi_arrays import TAICHI
from taichi_canny.interop.torch_tensors import TORCH

KINDS = (IMAGE, NUMPY, PIL, TORCH, CUPY, JAX, TAICHI, PROTOCOLS)  # the protocols come last: most others speak them too

_by_type: dict[type, Kind] = {}


def kind_of(array: Any) -> Kind:
    found = _by_type.get(type(array))
    if found is None:
        found = next((kind for kind in KINDS if kind.accepts(array)), None)
        if found is None:
            raise TypeError(
                f"it is a {type(array).__name__}, and must be a NumPy, torch, CuPy, JAX or Taichi array, "
                "a PIL image or a tc.Image"
            )
        if found is not PROTOCOLS:  # which may depend on the instance, such as on its device
            _by_type[type(array)] = found
    return found
