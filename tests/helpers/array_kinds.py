"""Test images in any layout and kind of array, and cv2's answer for them frame by frame."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import ml_dtypes
import numpy as np
import pytest

import taichi_canny as tc

LOW, HIGH = 150, 400  # `scene` then has weak edges both to keep and to drop
SIZES = {"B": 3, "T": 2, "N": 2, "C": 3, "H": 21, "W": 35}  # ragged against tiles and words
SLOW = 2 * 10**9  # clock cycles that keep an NVIDIA GPU busy for about a second


def scene(*shape, seed=0):
    """Dim noise with a few bright specks."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < 0.02, 255, rng.integers(0, 70, shape)).astype(np.uint8)


def scene_in(layout, seed=0, **sizes):
    return scene(*((SIZES | sizes)[letter] for letter in layout), seed=seed)


def opencv_edges(images, layout=None, low=LOW, high=HIGH, channels=None, **options):
    """The result that `tc.canny` promises, from one `cv2.Canny` per frame."""
    layout = layout or "HWC"[: images.ndim]
    if "C" not in layout:
        images, layout = images[..., None], layout + "C"
    axes = [layout.index(letter) for letter in "HWC"]
    frames = np.moveaxis(images, axes, (-3, -2, -1))
    edges = np.zeros((*frames.shape[:-1], channels or 1), np.uint8)
    for index in np.ndindex(frames.shape[:-3]):
        pair = [float(np.asarray(value)[index[: np.ndim(value)]]) for value in (low, high)]
        edges[index] = cv2.Canny(np.ascontiguousarray(frames[index]), *pair, **options)[..., None]
    edges = np.moveaxis(edges, (-3, -2, -1), axes)
    return edges[..., 0] if channels is None and layout.endswith("C") else edges


def as_floats(levels, dtype, value_range=(0, 1)):
    low, high = value_range
    return (low + levels.astype(np.float64) * (high - low) / 255).astype(dtype)


def to_torch(array, device="cpu"):
    import torch

    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16).to(device)
    return torch.from_numpy(array.copy()).to(device)


def to_jax(array, platform="cpu"):
    import jax

    return jax.device_put(array, jax.devices(platform)[0])


def to_cupy(array):
    cupy = pytest.importorskip("cupy")
    if array.dtype == ml_dtypes.bfloat16 and int(cupy.__version__.split(".")[0]) < 14:
        pytest.skip("CuPy has bfloat16 from version 14")
    return cupy.asarray(array)


def to_numpy(array):
    """Any kind of array on the host, in the same dtype."""
    if isinstance(array, tc.Image):
        return array.numpy().astype(array.dtype)
    if hasattr(array, "is_cuda"):
        array = array.detach().cpu()
        return array.float().numpy().astype(ml_dtypes.bfloat16) if "bfloat" in str(array.dtype) else array.numpy()
    if hasattr(array, "to_numpy"):
        return array.to_numpy()
    return array.get() if type(array).__module__.startswith("cupy") else np.asarray(array)


class ArrayKind(NamedTuple):
    make: Callable  # from a NumPy array and its layout
    on_gpu: bool = False


KINDS = {
    "numpy": ArrayKind(lambda array, layout: array.copy()),
    "image": ArrayKind(lambda array, layout: tc.upload(array, layout=layout)),
    "torch": ArrayKind(lambda array, layout: to_torch(array)),
    "jax": ArrayKind(lambda array, layout: to_jax(array)),
    "torch-gpu": ArrayKind(lambda array, layout: to_torch(array, "cuda"), True),
    "cupy": ArrayKind(lambda array, layout: to_cupy(array), True),
    "jax-gpu": ArrayKind(lambda array, layout: to_jax(array, "gpu"), True),
}
GPU_KINDS = [name for name, kind in KINDS.items() if kind.on_gpu]
WRITABLE_KINDS = [name for name in KINDS if "jax" not in name]


@functools.cache
def has_nvidia_gpu():
    import torch

    return torch.cuda.is_available()


def require_nvidia_gpu():
    if not has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU, and torch built for it")


def make(kind, array, layout=None):
    if KINDS[kind].on_gpu:
        require_nvidia_gpu()
    return KINDS[kind].make(array, layout)


def assert_same(result, expected, like=None, case=""):
    """Every element and the dtype agree, and so do the kind and device with `like`. A failure names `case`."""
    if like is not None:
        assert type(result) is type(like)
        assert getattr(result, "device", None) == getattr(like, "device", None)
    result = to_numpy(result)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case
    np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64), err_msg=str(case))


class OnlyDLPack:
    """An array of a library that the package does not know."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def assert_all_same(results, expected, likes=None):
    """`assert_same` for each item. A failure names its position."""
    for position, (result, answer) in enumerate(zip(results, expected, strict=True)):
        assert_same(result, answer, likes and likes[position], case=position)
