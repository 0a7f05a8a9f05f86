"""What decides which ridge pixels count: thresholds, converted as cv2 converts them, and the mask."""

import functools
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_canny.interop.masked import MASKED
from taichi_canny.interop.tracers import stop_if_torch_is_watching
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.canny.threshold_table import tabulate
from taichi_canny.ops.deep_pictures import picture_gain
from taichi_canny.ops.masks import mask_of
from taichi_canny.planning import levels
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames
from taichi_canny.planning.step_list import unused
from taichi_canny.runtime.kernel import Late

NAMES = ("mask", "low", "high")  # as a stage's last inputs
NO_RULES = {"masked": False, "per_frame": False, **unused("mask", "table", "thresholds")}  # as kernel arguments


def split(low: Any, high: Any, mask: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A call's rules as further inputs and as numbers: thresholds are either both numbers or both arrays."""
    if type(low) not in (int, float) or type(high) not in (int, float):
        low, high = _number_or_array("low", low), _number_or_array("high", high)
        if not (isinstance(low, float) and isinstance(high, float)):
            arrays = [np.array(value) if isinstance(value, float) else value for value in (low, high)]
            on_host = [value if isinstance(value, np.ndarray) else None for value in arrays]
            return (mask, *arrays), (*on_host,)
    return () if mask is None else (mask,), (low, high)


def _number_or_array(name: str, value: Any) -> Any:
    """A float, a float64 NumPy array for anything else on the host, or the array as it came."""
    if isinstance(value, numbers.Real):
        return levels.as_float(value)
    if MASKED.accepts(value) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked samples, but every image needs a threshold. Pass its .filled(value).")
    if getattr(value, "is_cpu", False) and not value.is_complex():
        stop_if_torch_is_watching()
        value = value.detach().double().numpy()
    if value is None or isinstance(value, list | tuple | range | str | bytes | np.ndarray | np.generic | complex):
        try:
            array = np.asarray(value)
            if array.dtype == object and all(isinstance(item, numbers.Real) for item in array.flat):
                array = np.reshape([levels.as_float(item) for item in array.flat], array.shape)
            array = array.astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise TypeError(f"{name} is {value!r}, but must be a number, or an array of one per image.") from None
        return array if array.ndim else float(array)
    return value


def check_thresholds(low: Any, high: Any, float_dtype: str | None) -> None:
    for name, value in (("low", low), ("high", high)):
        if value is not None and np.isnan(value).any():
            raise ValueError(f"{name} is NaN, but a threshold must be a number.")
    if float_dtype and low is not None and high is not None and np.size(low) and np.size(high):
        least, most = min(np.min(low), np.min(high)), max(np.max(low), np.max(high))
        if 0 < most < 1:
            raise ValueError(
                f"The thresholds {least:g} to {most:g} look like fractions, but thresholds are on the 0-255 scale "
                f"even for a {float_dtype} image. Did you mean low={least * 255:g}, high={most * 255:g}?"
            )


def _check_arrays(float_dtype: str | None, low: Any, high: Any) -> int:
    check_thresholds(low, high, float_dtype)
    return 0


@functools.lru_cache(maxsize=1024)
def _integers(aperture: int, l2: bool, wide: bool, gain: int, float_dtype: str | None, *given: float) -> int:
    """A `Thresholds`, as `Late` takes it."""
    pair = [levels.as_float(value) for value in given]
    if not all(value >= 1 for value in pair):
        check_thresholds(pair[0], pair[1], float_dtype)
    converted = []
    for value in sorted(pair):
        value = max(value * gain / (16 if aperture == 7 else 1), 0)
        if l2:
            value = min(value, 2.0**32 if wide else 32767.0)
            converted.append(min(math.floor(value * value), 2**64 - 1))
        else:
            converted.append(math.floor(min(value, 2**32 - 1 if wide else 2**31 - 1)))
    words = [value & 0xFFFFFFFF for value in converted] + [value >> 32 for value in converted]
    return sum(word << 32 * place for place, word in enumerate(words))


@dataclass(frozen=True)
class EdgeRules:
    """A call's mask and thresholds, checked against its images."""

    builder: Builder
    maths: Arithmetic
    gain: int
    arrays: tuple[Frames | None, ...]  # mask, low and high, shaped to be cut into parts with the images

    @classmethod
    def of(cls, builder: Builder, images: Frames, maths: Arithmetic, gain: int = 1) -> "EdgeRules":
        """The thresholds are multiplied by `gain`, which is 1 or `TO_SIXTEEN_BITS`."""
        first, mask = builder.like, mask_of(builder, images)
        # Smoothed floats have 65,536 levels, among which thresholds under 1 are no mistake.
        float_dtype = first.dtype if first.dtype in levels.FLOATS and not maths.wide else None
        if "low" in builder.specs:
            if picture_gain(first.kind, first.dtype) != 1:
                raise TypeError("low and high must be numbers for a PIL image, which is one image.")
            builder.convert_numbers = functools.partial(_check_arrays, float_dtype)
            low, high = (_per_frame(builder, name, images) for name in ("low", "high"))
            return cls(builder, maths, gain, (mask, low, high))
        builder.convert_numbers = functools.partial(_integers, maths.aperture, maths.l2, maths.wide, gain, float_dtype)
        return cls(builder, maths, gain, (mask, None, None))

    def arguments(self, mask: Frames | None, low: Frames | None, high: Frames | None) -> dict[str, Any]:
        """The kernel arguments for one part."""
        builder = self.builder
        arguments: dict[str, Any] = NO_RULES | {"masked": mask is not None, "per_frame": low is not None}
        if mask:
            arguments["mask"] = builder.read(mask)
        if low and high:
            first, second = (builder.read_numbers(part.view) for part in (low, high))
            table = arguments["table"] = builder.scratch((math.prod(low.batch), 4), "uint32")
            types = tuple((view.dtype, view.itemsize) for view in (first, second))
            given = {"first": first, "second": second, "size": first, "types": types, "maths": self.maths}
            builder.launch(tabulate, {"thresholds": table.nbytes}, table=table, deepens=self.gain != 1, **given)
        else:
            arguments["thresholds"] = Late(2 * self.maths.words)
        return arguments


def _per_frame(builder: Builder, name: str, images: Frames) -> Frames:
    shape, batch = builder.specs[name].shape, images.batch
    if shape != batch[: len(shape)]:
        allowed = "".join(f" or an array of shape {batch[: count + 1]}" for count in range(len(batch)))
        hint = "" if batch else " To give each image of a batch its own, pass the batch's layout."
        raise ValueError(f"{name} has shape {shape}, but must be a number{allowed}.{hint}")
    missing = len(batch) - len(shape) + 3
    view = builder.array(name).splice(len(shape), len(shape), [1] * missing, [0] * missing)
    return Frames(view.broadcast((*batch, 1, 1, 1)), images.layout, view.dtype)
