"""The resident image."""

import copy
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from taichi_canny.interop import dlpack
from taichi_canny.interop.kind import (
    ITEM_BYTES,
    STALE,
    Allocate,
    Kind,
    Operand,
    Place,
    Spec,
    contiguous_steps,
    quick_operand,
)
from taichi_canny.interop.tracers import hidden_from_dynamo
from taichi_canny.runtime import session
from taichi_canny.runtime.compiler import containers
from taichi_canny.runtime.device import DEFAULT_STREAM, Device, Stream
from taichi_canny.runtime.locking import lock
from taichi_canny.runtime.pool import Buffer, Lease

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

    @hidden_from_dynamo
    def numpy(self) -> np.ndarray:
        """A copy on the host. bfloat16 comes back as float32."""
        return _copies().download.run((self,), ())[0]

    @hidden_from_dynamo
    def to_taichi(self) -> Any:
        """A copy on the device, as a `ti.ndarray` of `ti.f32` for floats and of `ti.i32` otherwise."""
        session.refuse_after_fork()
        is_live = session.steady() and not self._device.has_ended  # or else the call reconnects, and may refuse it
        return _copies().to_taichi.run((self,), (), on=self._device if is_live else None)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A tc.Image reaches NumPy as a copy. On the CPU backend, np.from_dlpack(image) shares it.")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise TypeError("A tc.Image lives on this process's device and cannot be pickled. Send its .numpy().")

    def __copy__(self) -> "Image":
        return Image(self._spec, self._lease, self._device, dict(self.metadata))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Image":
        duplicate = self._copy_of_pixels()
        duplicate.metadata = copy.deepcopy(self.metadata, memo)
        return duplicate

    @hidden_from_dynamo
    def _copy_of_pixels(self) -> "Image":
        return _copies().duplicate.run((self,), (self.layout, self.value_range))[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        if not self._device.has_addresses:
            raise BufferError(f"Memory on {self._device.backend} cannot be shared. Use .numpy() or .to_taichi().")
        ordinal = self._device.cuda_ordinal
        return (dlpack.CPU, 0) if ordinal is None else (dlpack.CUDA, ordinal)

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
        image = self._copy_of_pixels() if copy or flipped else self
        image._share(stream)
        return dlpack.export(image._spec, image._lease.buffer.handle, image._lease, where, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.cuda_ordinal is None or self._spec.dtype == "bfloat16":
            raise AttributeError("Only a CUDA image that is not bfloat16 has this interface. Use DLPack or .numpy().")
        self._share(DEFAULT_STREAM)
        spec, address = self._spec, self._lease.buffer.handle + self._spec.offset
        return dlpack.array_interface(spec.dtype, spec.shape, spec.strides, address) | {"stream": DEFAULT_STREAM}

    def _share(self, stream: int | None) -> None:
        """Get ready for another library to use the memory, on a stream as DLPack numbers it."""
        device = self._device
        session.refuse_after_fork()
        if device.has_ended:
            raise ValueError(f"The image cannot be used: {_STALE}.")
        if device.cuda_ordinal is not None:
            self._lease.buffer.exported = True
            if stream != -1:  # which asks for no ordering
                with lock, device.entered():
                    device.wait_for_buffer(self._lease.buffer, stream or DEFAULT_STREAM)


class _ImageKind(Kind):
    name = "Image"

    def accepts(self, array: Any) -> bool:
        return isinstance(array, Image)

    def gpu_of(self, array: Image) -> int | None:
        return array._device.cuda_ordinal

    def open(self, array: Image, device: Device) -> Operand:
        if array._device is not device and array._device.has_ended:
            raise ValueError(_STALE)
        spec, base, gpu = array._spec, array._lease.buffer.handle, array._device.cuda_ordinal
        if spec.offset > 3 and isinstance(base, int):  # so that regions of one size share a plan
            return Operand(spec._replace(offset=spec.offset & 3), base + (spec.offset & ~3), array, gpu)
        return quick_operand((spec, base, array, gpu, None))

    def check_writable(self, array: Any) -> None:
        """They all are."""

    def allocator(self, spec: Spec, device: Device) -> Allocate:
        nbytes = device.buffer_size(spec.nbytes)

        def allocate(like: Any, stream: Stream) -> tuple[Any, Any]:
            lease = Lease(stream.pool, nbytes)
            return Image(spec, lease, device, _metadata_after(like)), lease.buffer.handle

        return allocate

    def first_rows(self, result: Image, count: int) -> Image:
        kind, place, dtype, shape, strides = result._spec[:5]
        result._spec = Spec(kind, place, dtype, (count, *shape[1:]), strides)  # nobody else has seen it yet
        return result

    def cut(self, whole: Image, starts: list[int], shapes: np.ndarray, layout: str, likes: list[Any]) -> list[Image]:
        dtype, limits, itemsize = whole._spec.dtype, whole.value_range, ITEM_BYTES[whole._spec.dtype]
        return [
            Image(
                Spec(self, Place.DEVICE, dtype, tuple(shape), tuple(strides), start * itemsize, layout, limits),
                whole._lease,
                whole._device,
                _metadata_after(like),
            )
            for start, shape, strides, like in zip(
                starts, shapes.tolist(), (contiguous_steps(shapes) * itemsize).tolist(), likes, strict=True
            )
        ]


def _metadata_after(like: Any) -> dict[str, Any]:
    return like.metadata.copy() if type(like) is Image else {}


IMAGE = _ImageKind()


def buffer_of(array: Any) -> Buffer | None:
    """The pool's buffer behind an array, if it is an image."""
    return array._lease.buffer if type(array) is Image else None


def _copies() -> ModuleType:
    """The one import against the layers: operations return images, and an image's copies are operations."""
    from taichi_canny.ops import copies

    return copies
