"""Copies to, from and of a `tc.Image`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from taichi_canny.image import IMAGE, Image
from taichi_canny.interop.kinds import NUMPY, TAICHI
from taichi_canny.ops.deep_pictures import refuse_deep_picture
from taichi_canny.ops.define import operation
from taichi_canny.ops.lists import takes_lists
from taichi_canny.planning import levels, transfers
from taichi_canny.planning.builder import LEVELS, Builder
from taichi_canny.runtime.device import Device, Run
from taichi_canny.transforms.routing import transformable


@takes_lists()
@transformable
def upload(
    array: Any,
    *,
    metadata: Mapping[str, Any] | None = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Image:
    """Copy an array of any supported kind to the device. Changing `array` afterwards changes nothing.

    The image remembers its `layout`, and a float image its `value_range` if one is given. float64 becomes float32.

    >>> upload(np.zeros((4, 6, 3), np.uint8), metadata={"camera": 2})[1:3, :4].shape
    (2, 4, 3)
    """
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a {type(metadata).__name__}, but must be a mapping such as a dict.")
    image = _upload.run((array,), (layout, value_range))[0]
    if metadata is not None:
        image.metadata = dict(metadata)
    return image


@operation("upload", "array")
def _upload(builder: Builder, layout: Any, value_range: Any) -> None:
    spec = builder.specs["array"]
    refuse_deep_picture(builder, "array")
    layout = builder.layout_of("array", layout, (*LEVELS, "uint16", "int16", "bool"))
    if value_range is not None:
        value_range = levels.resolve_range("array", spec.dtype, value_range, spec.value_range)
    dtype = "float32" if spec.dtype == "float64" else spec.dtype
    target = builder.output("out", spec.shape, dtype, layout, value_range or spec.value_range, kind=IMAGE)
    transfers.copy(builder, builder.array("array"), target)


@operation("copy", "image")
def duplicate(builder: Builder, layout: Any, value_range: Any) -> None:
    source = builder.array("image")
    transfers.copy(builder, source, builder.output("out", source.shape, source.dtype, layout, value_range))


@operation("numpy", "image")
def download(builder: Builder) -> None:
    source = builder.array("image")
    dtype = "float32" if source.dtype == "bfloat16" else source.dtype
    transfers.copy(builder, source, builder.output("out", source.shape, dtype, kind=NUMPY))


class _ConfirmWork(NamedTuple):
    def bind(self, device: Device) -> Run:
        return lambda slots, numbers, stream: device.confirm_work(stream)


@operation("to_taichi", "image")
def to_taichi(builder: Builder) -> None:
    source = builder.array("image")
    if 0 in source.shape:
        raise ValueError(f"The image has shape {source.shape}, and a ti.ndarray cannot be empty.")
    builder.require_room(source.nbytes // source.itemsize * 4, "a ti.ndarray of 32-bit samples")
    dtype = "float32" if "float" in source.dtype else "int32"
    builder.at_the_end(builder.steps.append, _ConfirmWork())  # the first to be registered is the last to run
    transfers.copy(builder, source, builder.output("out", source.shape, dtype, kind=TAICHI))
