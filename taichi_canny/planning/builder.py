"""What a planner works with: its images, in parts small enough to launch, as the packed rows that kernels take."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from taichi_canny.interop.kind import ITEM_BYTES, Kind, Place, Spec, contiguous_strides
from taichi_canny.interop.kinds import IMAGE, JAX, NUMPY, TAICHI
from taichi_canny.kernels.taichi_containers import copy_field, copy_ndarray
from taichi_canny.planning import layout as layouts
from taichi_canny.planning import levels, transfers
from taichi_canny.planning.aliasing import DISJOINT, IDENTICAL, OVERLAPPING
from taichi_canny.planning.conversion import convert
from taichi_canny.planning.frames import Frames, as_frames, is_interleaved, is_packed, is_tidy, padded_bytes
from taichi_canny.planning.overlap import Overlap, of_transfers
from taichi_canny.planning.plan import Blueprint, Result
from taichi_canny.planning.step_list import StepList, TooLarge
from taichi_canny.planning.steps import ContainerCopy, HostCopy, Overlapped
from taichi_canny.planning.view import View, merge_axes, packed_strides
from taichi_canny.runtime.device import Device

MAX_ARRAY_BYTES = 2**38
LEVELS = ("uint8", *levels.RANGED)  # the dtypes of an 8-bit image
FILTERED = (*LEVELS, "uint16")  # the dtypes that the filters take


class ResultsPlanned(Exception):
    """Ends a planner that was asked only for its results' shapes."""


class Builder(StepList):
    def __init__(self, device: Device, label: str, names: Sequence[str], specs: Sequence[Any], aliasing: int) -> None:
        """`names` and `specs` list the inputs and then the `out`s. A spec is None where nothing was passed."""
        super().__init__(device, label, len(specs))
        self.specs: dict[str, Spec] = {name: spec for name, spec in zip(names, specs, strict=True) if spec}
        self._slot_of = {name: slot for slot, name in enumerate(names)}
        self.like: Spec = specs[0]  # results are of its kind
        self.stop_after_results: int | None = None
        self.lanes = 1  # on which the current parts run
        self._layout = ""  # the first image's
        self._aliasing = aliasing
        self._endings = contextlib.ExitStack()
        self.at_the_end = self._endings.callback  # calls a function once all else is planned

    def array(self, name: str) -> View:
        """An input, in its own axes."""
        view = self._operand(name)
        return self._through_buffer(view, store=False) if view.place is Place.OPAQUE else view

    def layout_of(self, name: str, layout: Any, dtypes: Collection[str]) -> str:
        """Check that an input is an image of one of these dtypes, and return its layout."""
        spec = self.specs[name]
        if spec.dtype not in dtypes or (spec.dtype == "float64" and spec.place is not Place.HOST):
            allowed = ", ".join(f"{dtype} (on the host)" if dtype == "float64" else dtype for dtype in dtypes)
            raise TypeError(
                f"{name} has dtype {spec.dtype}, but {self.label} takes {allowed}. {_conversion(spec.dtype, dtypes)}"
            )
        resolved = layouts.resolve(name, spec.shape, layout, spec.layout)
        self._layout = self._layout or resolved
        return resolved

    def image(self, name: str, layout: Any, value_range: Any, dtypes: Collection[str] = LEVELS) -> Frames:
        """An input image. Floats and int32 are read as 256 levels of their range."""
        spec, layout = self.specs[name], self.layout_of(name, layout, dtypes)
        limits = levels.resolve_range(name, spec.dtype, value_range, spec.value_range)
        return Frames(as_frames(self.array(name), layout), layout, "uint8" if limits else spec.dtype, limits)

    def integers(self, name: str, layout: Any, dtypes: Collection[str]) -> Frames:
        """An input whose samples are taken as they are, such as gradients."""
        layout = self.layout_of(name, layout, dtypes)
        return Frames(as_frames(self.array(name), layout), layout, self.specs[name].dtype)

    def output(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: str,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
        kind: Kind | None = None,
    ) -> View:
        """The next result, in its own axes: the caller's `out` of this name, or else a new array.

        A new array is of the first input's kind and in its place, unless `kind` is IMAGE, NUMPY or TAICHI.
        """
        if name in self.specs:
            return self._callers_output(name, shape, dtype, layout, value_range)
        kind = kind or self.like.kind.result_kind or self.like.kind
        ndarrays = Place.DEVICE if self.device.has_addresses else Place.OPAQUE
        place = {IMAGE: Place.DEVICE, NUMPY: Place.HOST, TAICHI: ndarrays}.get(kind, self.like.place)
        if dtype == "float64" and place is Place.DEVICE and value_range:
            dtype = "float32"
        spec = Spec(kind, place, dtype, shape, contiguous_strides(shape, ITEM_BYTES[dtype]), 0, layout, value_range)
        self._check_size("the result", spec)
        view = self.new_result(spec)
        return self._through_buffer(view, store=True) if place is Place.OPAQUE else view

    def new_result(self, spec: Spec) -> View:
        self._add_result(Result(self.new_slot(), spec, is_new=True))
        return View.of(self.results[-1].slot, spec)

    def result(self, like: Frames, layout: str, *, name: str = "out", dtype: str | None = None, **sizes: int) -> Frames:
        """The next result, as images. Without a `dtype` it holds 8-bit levels, stored as `like` stores them."""
        limits = None if dtype else like.value_range
        stored = dtype or (like.view.dtype if limits else "uint8")
        view = self.output(name, like.shape_as(layout, **sizes), stored, layout, limits)
        return Frames(as_frames(view, layout), layout, dtype or "uint8", limits)

    def filtered(self, like: Frames, layout: str, **sizes: int) -> Frames:
        """The next result, with the samples of `like`: uint16 if those are, and otherwise 8-bit levels."""
        return self.result(like, layout, name="out", dtype="uint16" if like.samples == "uint16" else None, **sizes)

    def parts(
        self, *images: Frames | None, scratch_per_frame: int = 0, overlap: Overlap = of_transfers
    ) -> Iterator[Any]:
        """Cut images of one batch shape into parts with two batch axes, and yield each part's images in order.

        Scratch taken for one part is reused for later ones. As `overlap` decides, parts may run at the same time, so
        what they share must be planned before the first and only be read.
        """
        present = [image for image in images if image]
        if 0 in present[0].batch:
            return
        frame_bytes = max(
            padded_bytes(image.height, image.width, image.channels * image.view.itemsize) for image in present
        )
        self.require_room(frame_bytes, "one frame")
        room = transfers.part_bytes(self.device) // max(frame_bytes, scratch_per_frame)
        sharing = overlap(present, frame_bytes) if self.device.has_lanes and present[0].batch else None
        lanes = 1
        if sharing and room >= sharing.lanes:  # together they take no more memory than one part could
            lanes, room = sharing.lanes, min(sharing.frames, room // sharing.lanes)
        self.lanes = lanes
        first_step, parts = len(self.steps), []
        idle_scratch = [self._free, *([] for _ in range(lanes - 1))]  # of each lane
        for number, cuts in enumerate(_cut([image.view for image in present], room)):
            self._free, mark, start = idle_scratch[number % lanes], self.mark(), len(self.steps)
            yield [image and replace(image, view=cuts.pop(0)) for image in images]
            self.release(mark)
            idle_scratch[number % lanes] = self._free
            parts.append(tuple(self.steps[start:]))
        if lanes > 1:
            self.lanes, self._free = 1, list(itertools.chain(*idle_scratch))
            self.steps[first_step:] = [Overlapped(tuple(parts), min(lanes, len(parts)))]

    def rows(self, shape: Sequence[int], dtype: str, interleaved: bool = False) -> View:
        """Scratch for a part's images, as tidy rows."""
        order = (0, 1, 2, 3, 4) if interleaved else (0, 1, 4, 2, 3)
        strides = packed_strides(shape, order, ITEM_BYTES[dtype], row_axis=2)
        return replace(self.scratch(shape, dtype, strides), padded=True)

    def read(self, part: Frames, interleaved: bool | None = None) -> View:
        """A part's samples as packed rows, at any alignment. By default the channels lie as they came."""
        view = transfers.inbound(self, part.view)
        interleaved = is_interleaved(view) if interleaved is None else interleaved
        if view.dtype == part.samples and self._suits(view, interleaved):
            return view
        rows = self.rows(view.shape, part.samples, interleaved)
        convert(self, view, rows, "quantise" if part.value_range else "copy", limits=part.value_range)
        return rows

    def read_numbers(self, view: View) -> View:
        """A view of one number per frame, in its own dtype, where a kernel can read it."""
        view = transfers.inbound(self, view, narrow_float64=False)
        self.require_room(view.span, "the span of an array of numbers")
        return view

    @contextlib.contextmanager
    def write(
        self, part: Frames, channels: int = 1, *, interleaved: bool = False, tidy: bool = True, in_place: bool = False
    ) -> Iterator[View]:
        """Packed rows for a kernel to fill, which then reach the part. One channel is repeated to fill more.

        A kernel that can write rows that are not `tidy`, or that reads all before it writes (`in_place`), says so.
        """
        shape = (*part.view.shape[:-1], channels)
        if part.view.dtype == "float64":
            assert part.value_range
            on_host = self.scratch(shape, "uint8", place=Place.HOST)
            stand_in = Frames(on_host, part.layout, "uint8")
            with self.write(stand_in, channels, interleaved=interleaved, tidy=tidy, in_place=True) as rows:
                yield rows
            self.steps.append(HostCopy(on_host, part.view, levels.level_values(part.value_range).__getitem__))
            return
        with transfers.outbound(self, part.view) as target:
            safe = in_place or self._aliasing != IDENTICAL or target.slot != part.view.slot
            fits = (target.dtype, target.shape) == (part.samples, shape) and self._suits(target, interleaved)
            # Rows that are not tidy share words, which takes atomics.
            if safe and fits and (is_tidy(target) or (not tidy and self.device.grid.integer_atomics)):
                yield target
                return
            rows = self.rows(shape, part.samples, interleaved)
            yield rows
            table = part.value_range and levels.as_bits(levels.level_values(part.value_range), target.dtype)
            rule = "lookup" if part.value_range else "copy"
            convert(self, rows.broadcast(target.shape), target, rule, table=table)

    def finish(self) -> Blueprint:
        self._endings.close()
        inputs = [spec.kind for spec in self.specs.values() if spec.place is Place.DEVICE]
        results = [spec.kind for _, spec, _ in self.results if spec.place is Place.DEVICE]
        borrows = not all(kind.stream_ordered for kind in inputs)
        return self.blueprint(borrows, has_images=any(kind in (IMAGE, JAX) for kind in inputs + results))

    def _add_result(self, result: Result) -> None:
        self.results.append(result)
        if len(self.results) == self.stop_after_results:
            raise ResultsPlanned

    def _suits(self, view: View, interleaved: bool) -> bool:
        agrees = view.shape[-1] == 1 or is_interleaved(view) == interleaved
        return agrees and is_packed(view, interleaved) and view.span <= self.device.max_buffer

    def _operand(self, name: str) -> View:
        spec = self.specs[name]
        self._check_size(name, spec)
        view = View.of(self._slot_of[name], spec)
        if spec.place is not Place.HOST and not view.aligned_to(min(view.itemsize, 4)):
            raise ValueError(
                f"{name} has {spec.dtype} samples at addresses that do not suit their size. Copy it first."
            )
        return view

    def _check_size(self, name: str, spec: Spec) -> None:
        if spec.nbytes > MAX_ARRAY_BYTES and not self.stop_after_results:
            raise TooLarge(f"{name} is too large: shape {spec.shape} takes more than {MAX_ARRAY_BYTES:,} bytes.")
        if spec.place is not Place.HOST and not self.device.has_addresses:  # it must be one buffer
            self.require_room(spec.nbytes, name)

    def _callers_output(
        self, name: str, shape: tuple[int, ...], dtype: str, layout: str | None, value_range: tuple[float, float] | None
    ) -> View:
        spec = self.specs[name]
        if spec.shape != shape:
            raise ValueError(f"{name} has shape {spec.shape}, but the result has shape {shape}.")
        portable = spec.dtype == "int32" and "int" in dtype and (spec.kind is TAICHI or dtype == "int16")
        if spec.dtype != dtype and not portable:
            raise TypeError(f"{name} has dtype {spec.dtype}, but the result has dtype {dtype}.")
        for what, its, results in (("layout", spec.layout, layout), ("value_range", spec.value_range, value_range)):
            if its and results and its != results:  # later stages would misread it
                raise ValueError(f"{name} has {what} {its!r}, but the result has {what} {results!r}.")
        if dtype == "float64" and spec.place is not Place.HOST:
            raise TypeError(f"{name} is float64 on the device, but float64 results exist only on the host.")
        view = self._operand(name)
        if view.nbytes and view.overlaps_itself:
            raise ValueError(f"{name} has strides {spec.strides}, by which its elements overlap. Pass a plain array.")
        self._add_result(Result(view.slot, spec, is_new=False))
        if view.place is Place.OPAQUE:
            if self._aliasing == IDENTICAL:  # it is read into one buffer, and filled from another
                self._aliasing = DISJOINT
            return self._through_buffer(view, store=True)
        if self._aliasing == IDENTICAL and layout and layout.removesuffix("C") != self._layout.removesuffix("C"):
            self._aliasing = OVERLAPPING  # the same bytes, but as other frames
        if self._aliasing == OVERLAPPING and view.nbytes:  # no input may change until all of it has been read
            whole = self.scratch(shape, spec.dtype, place=view.place)
            self.at_the_end(transfers.copy, self, whole, view)
            return whole
        return view

    def _through_buffer(self, container: View, store: bool) -> View:
        flat = self.scratch(container.shape, container.dtype)
        step = ContainerCopy((copy_field, copy_ndarray), container, flat.slot, store)
        if store:
            self.at_the_end(self.steps.append, step)
        else:
            self.steps.append(step)
        return flat


def _conversion(dtype: str, allowed: Collection[str]) -> str:
    """The advice for an image of the wrong dtype that loses the least."""
    if dtype in ("int16", "uint32", "int64", "uint64") and "uint16" in allowed:
        return "Bring its values into 0 to 65535, and convert it to uint16."
    return f"Convert it to {'float32' if dtype == 'float64' else next(iter(allowed))}."


def _cut(views: list[View], room: int) -> Iterator[list[View]]:
    """Parts of views of images, with two batch axes and at most `room` frames, or else one."""
    views = merge_axes(views, len(views[0].shape) - 3)
    missing = max(5 - len(views[0].shape), 0)
    views = [view.splice(0, 0, [1] * missing, [0] * missing) for view in views]
    *leading, outer, inner = views[0].shape[:-3]
    inner_step, outer_step = max(room, 1), max(room // inner, 1)
    corners = *map(range, leading), starts(outer, outer_step), starts(inner, inner_step)
    for *index, a, b in itertools.product(*corners):
        cuts = []
        for view in views:
            for start in index:
                view = view.narrow(0, start, 1).splice(0, 1)
            cuts.append(view.narrow(0, a, min(outer_step, outer - a)).narrow(1, b, min(inner_step, inner - b)))
        yield cuts


def starts(length: int, step: int) -> list[int]:
    """A `range`, which unlike a real one leaves a template free to take other lengths with as many parts."""
    return list(itertools.takewhile(lambda start: start < length, (part * step for part in itertools.count())))
