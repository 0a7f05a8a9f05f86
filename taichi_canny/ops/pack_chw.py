"""From images to a model's input."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from taichi_canny.interop.kind import dtype_name
from taichi_canny.kernels.common.runs import SPAN
from taichi_canny.kernels.pack_chw import look_up
from taichi_canny.ops.deep_pictures import picture_gain
from taichi_canny.ops.define import operation
from taichi_canny.ops.lists import takes_lists
from taichi_canny.planning import levels, strip_grid, transfers
from taichi_canny.planning.builder import FILTERED, Builder
from taichi_canny.planning.conversion import convert
from taichi_canny.planning.frames import Frames, as_frames, is_interleaved, is_packed, samples_of
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.view import View
from taichi_canny.transforms.routing import transformable

DTYPES = ("float32", "float16")


@takes_lists()
@transformable
def pack_chw(
    image: Any,
    *,
    scale: float | Sequence[float] = 1,
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    dtype: Any = "float32",
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Normalise and put channels first: `(level * scale - mean) / std`, bit for bit as NumPy computes it in float32.

    Parameters
    ----------
    image, layout, value_range, out
        As in `canny`. `level` is on the scale of its thresholds: 0 to 65,535 for a uint16 array, and otherwise 0 to
        255, for floats and 16-bit PIL images too.
    scale, mean, std
        One number, or one for each channel. Each must be finite as a float32, and `std` not 0. Results too large
        for the dtype are infinite.
    dtype
        "float32", or "float16" to round the float32 results once more. NumPy's and torch's dtypes also serve.

    Returns
    -------
    The batch axes in their order, then C, H and W. A gray image gives `(1, H, W)`.

    >>> pack_chw(np.array([[0, 51, 255]], np.uint8), scale=1 / 255, mean=0.5, std=0.5).round(3)
    array([[[-1. , -0.6,  1. ]]], dtype=float32)
    """
    keys = _as_key("scale", scale), _as_key("mean", mean), _as_key("std", std)
    options = (layout, value_range, _checked_dtype(dtype), *keys)
    return _pack_chw.run((image,), options, () if out is None else (out,))[0]


def _as_key(name: str, given: Any) -> bytes:
    """Numbers as the bytes of float64s. As floats, 0.0 and -0.0 would share a plan, though their results differ."""
    values = given.tolist() if hasattr(given, "tolist") else given
    try:
        return array.array("d", values if isinstance(values, tuple | list) else (values,)).tobytes()
    except TypeError:
        raise TypeError(f"{name} is {given!r}, but must be a number, or one for each channel.") from None
    except OverflowError:
        raise ValueError(f"{name} is an integer beyond float64, but must be finite as a float32.") from None


def _per_channel(name: str, key: bytes, channels: int) -> np.ndarray:
    given = np.frombuffer(key)
    shown = given.item() if given.size == 1 else tuple(given.tolist())
    if given.size not in (1, channels):
        raise ValueError(f"{name} is {shown}, but must be one number, or one for each channel: image has {channels}.")
    values = given.astype(np.float32)
    if not np.isfinite(values).all() or (name == "std" and not values.all()):
        raise ValueError(f"{name} is {shown}, but must be finite{' and not 0' * (name == 'std')} as a float32.")
    return values[:, None]


def _checked_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", dtype_name(dtype))
    if name not in DTYPES:
        raise ValueError(f"dtype is {dtype!r}, but must be 'float32' or 'float16'.")
    return name


@operation("pack_chw", "image")
def _pack_chw(builder: Builder, layout: Any, value_range: Any, dtype: str, *keys: bytes) -> None:
    images = builder.image("image", layout, value_range, FILTERED)
    every_level = np.arange(256**images.depth, dtype=np.float32) / picture_gain(builder.like.kind, images.samples)
    # The device only looks results up, since its own float arithmetic need not round as NumPy's does.
    with np.errstate(all="ignore"):
        named = zip(("scale", "mean", "std"), keys, strict=True)
        scale, mean, std = (_per_channel(name, key, images.channels) for name, key in named)
        table = levels.as_bits((every_level * scale - mean) / std, dtype)
    packed_layout = "".join(letter for letter in images.layout if letter not in "CHW") + "CHW"
    packed = builder.output("out", images.shape_as(packed_layout), dtype, packed_layout)
    for source, target in builder.parts(images, Frames(as_frames(packed, packed_layout), packed_layout, dtype)):
        src = builder.read(source)
        with transfers.outbound(builder, target.view) as dst:
            in_planes = is_packed(dst, interleaved=False) and not is_interleaved(dst)
            if builder.device.grid.contiguous and in_planes and dst.span <= builder.device.max_buffer:
                _look_up_in_runs(builder, src, dst, table)
            else:
                convert(builder, src, dst, "lookup", table=table)


def _look_up_in_runs(builder: Builder, src: View, dst: View, table: np.ndarray) -> None:
    arguments = {
        **strip_grid.cut(builder, dst.narrow(4, 0, 1), SPAN),  # a strip has every channel
        **unused("dst", "dst_words"),
        "dst_words" if dst.itemsize == 4 else "dst": dst,
        "table": builder.table(np.broadcast_to(table, (src.shape[-1], table.shape[-1]))),
        "samples": samples_of(src),
        "depth": dst.itemsize,
    }
    builder.launch(look_up, {"lookup": dst.nbytes}, src=src, size=src, **arguments)
