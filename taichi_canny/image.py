"""The resident image."""

import copy
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from taichi_canny.interop import dlpack
from taichi_canny.interop.kind import STALE, Kind, Operand, Spec, register
from taichi_canny.ops.edge_rules import refuse_deep_picture
from taichi_canny.planning import levels, transfers
from taichi_canny.planning.builder import LEVELS, Builder
from taichi_canny.planning.operation import operation
from taichi_canny.runtime import session
from taichi_canny.runtime.compiler import containers
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.cuda.driver import LEGACY_STREAM
from taichi_canny.runtime.device import Device
from taichi_canny.runtime.pool import Lease

_STALE = f"{STALE}. Upload it again"


class Image:
    """An image or batch that lives on the device. Get one from `upload`, or from a stage given an `Image`.

    `image[y0:y1, x0:x1]` is a view of rows and columns, in any layout. On CUDA and the CPU, other libraries
    can share its memory through DLPack, such as `torch.from_dlpack(image)`.
    """

    __slots__ = ("__weakref__", "_device", "_lease", "_spec", "metadata")

    def __init__(self, spec: Spec, lease: Lease, device: Device, metadata: dict[str, Any]) -> None:
        self._spec, self._lease, self._device = spec, lease, device
        self.metadata = metadata  # the caller's own; every result gets a shallow copy

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    @property
    def dtype(self) -> Any:
        """A NumPy dtype, or the string "bfloat16", which NumPy lacks."""
        containers.refuse_as_kernel_argument()
        return self._spec.dtype if self._spec.dtype == "bfloat16" else np.dtype(self._spec.dtype)

    @property
    def layout(self) -> str | None:
        """None for results that are not images, such as thresholds."""
        return self._spec.layout

    @property
    def value_range(self) -> tuple[float, float] | None:
        return self._spec.value_range

    def __repr__(self) -> str:
        return f"Image(shape={self.shape}, dtype={self.dtype}, layout={self.layout!r}, on {self._device.backend})"

    def _refuse_comparison(self, other: object = None) -> NoReturn:
        raise TypeError("A tc.Image is on the device, and has no comparisons or truth value. Test its .numpy().")

    # Python's defaults would answer for the object, so that `edges == 255` would be False whatever the pixels.
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __bool__ = _refuse_comparison

    def __hash__(self) -> int:
        containers.refuse_as_kernel_argument()
        return id(self)

    def __getitem__(self, region: slice | tuple[slice, ...]) -> "Image":
        cuts, spec = region if isinstance(region, tuple) else (region,), self._spec
        if spec.layout is None or len(cuts) > 2 or not all(isinstance(cut, slice) for cut in cuts):
            raise TypeError(f"An image takes one slice of rows and one of columns, as in [8:24, :], not {region!r}.")
        shape, strides, offset = list(spec.shape), list(spec.strides), spec.offset
        for letter, cut in zip("HW", cuts, strict=False):
            axis = spec.layout.index(letter)
            kept = range(shape[axis])[cut]
            if not kept:
                raise ValueError(f"The region is empty: {cut} selects none of the {shape[axis]} along {letter}.")
            offset += kept.start * strides[axis]
            shape[axis], strides[axis] = len(kept), strides[axis] * (kept.step if len(kept) > 1 else 1)
        spec = spec._replace(shape=tuple(shape), strides=tuple(strides), offset=offset)
        return Image(spec, self._lease, self._device, dict(self.metadata))

    def numpy(self) -> np.ndarray:
        """A copy on the host. bfloat16 comes back as float32."""
        return _download.run((self,), ())[0]

    def to_taichi(self) -> Any:
        """A copy on the device, as a `ti.ndarray` of `ti.f32` for floats and of `ti.i32` otherwise."""
        return _widen.run((self,), ())[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A tc.Image reaches NumPy as a copy. On the CPU backend, np.from_dlpack(image) shares it.")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise TypeError("A tc.Image lives on this process's device and cannot be pickled. Send its .numpy().")

    def __copy__(self) -> "Image":
        return Image(self._spec, self._lease, self._device, dict(self.metadata))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Image":
        duplicate = _duplicate.run((self,), (self.layout, self.value_range))[0]
        duplicate.metadata = copy.deepcopy(self.metadata, memo)
        return duplicate

    def __dlpack_device__(self) -> tuple[int, int]:
        if self._device.backend not in ("cuda", "cpu"):
            raise BufferError(f"Memory on {self._device.backend} cannot be shared. Use .numpy() or .to_taichi().")
        return dlpack.CUDA if self._device.backend == "cuda" else dlpack.CPU, 0

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        where = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != where:
            raise BufferError(f"The image is on DLPack device {where}, not {tuple(dl_device)}. Use .numpy().")
        # torch aborts the process on a negative stride, so a flipped view is exported as a copy.
        flipped = any(stride < 0 for stride in self._spec.strides)
        if flipped and copy is False:
            raise BufferError("A flipped view can be exported only as a copy.")
        image = self.__deepcopy__({}) if copy or flipped else self
        with session.active() as device:
            image._require(device)
            if isinstance(device, CudaDevice):
                image._lease.buffer.exported = True
                if stream not in (None, -1, 0, dlpack.LEGACY_STREAM):
                    device.order(LEGACY_STREAM, stream)
        return dlpack.export(image._spec, image._lease.buffer.handle, image._lease, where[0], max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.backend != "cuda" or self._spec.dtype == "bfloat16":
            raise AttributeError("Only a CUDA image that is not bfloat16 has this interface. Use DLPack or .numpy().")
        self._require(self._device)
        self._lease.buffer.exported = True
        return dlpack.array_interface(self._spec, self._lease.buffer.handle) | {"stream": dlpack.LEGACY_STREAM}

    def _require(self, device: Device) -> None:
        if self._device is not device or device.has_ended:
            raise ValueError(f"The image cannot be used: {_STALE}.")


@register
class _Resident(Kind):
    name = "Image"

    def accepts(self, array: Any) -> bool:
        return isinstance(array, Image)

    def open(self, array: Image, device: Device) -> Operand:
        if array._device is not device:
            raise ValueError(_STALE)
        spec, base = array._spec, array._lease.buffer.handle
        if spec.offset > 3 and isinstance(base, int):  # so that regions of one size share a plan
            return spec._replace(offset=spec.offset & 3), base + (spec.offset & ~3), array, 0
        return spec, base, array, 0

    def check_writable(self, array: Any) -> None:
        """They all are."""

    def new(self, spec: Spec, like: Any, device: Device) -> tuple[Any, Any]:
        lease = Lease(device.pool, device.buffer_size(spec.nbytes))
        return Image(spec, lease, device, like.metadata.copy() if type(like) is Image else {}), lease.buffer.handle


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
    target = builder.output("out", spec.shape, dtype, layout, value_range or spec.value_range, kind="Image")
    transfers.copy(builder.plan, builder.array("array"), target)


@operation("copy", "image")
def _duplicate(builder: Builder, layout: Any, value_range: Any) -> None:
    source = builder.array("image")
    transfers.copy(builder.plan, source, builder.output("out", source.shape, source.dtype, layout, value_range))


@operation("numpy", "image")
def _download(builder: Builder) -> None:
    source = builder.array("image")
    dtype = "float32" if source.dtype == "bfloat16" else source.dtype
    transfers.copy(builder.plan, source, builder.output("out", source.shape, dtype, kind="NumPy"))


@operation("to_taichi", "image")
def _widen(builder: Builder) -> None:
    source = builder.array("image")
    if 0 in source.shape:
        raise ValueError(f"The image has shape {source.shape}, and a ti.ndarray cannot be empty.")
    builder.plan.require_room(source.nbytes // source.itemsize * 4, "a ti.ndarray of 32-bit samples")
    dtype = "float32" if "float" in source.dtype else "int32"
    transfers.copy(builder.plan, source, builder.output("out", source.shape, dtype, kind="Taichi"))
