"""What a stage plans with: its images, in parts small enough to launch, as the packed rows that kernels take."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from taichi_canny.interop.kind import ITEM_BYTES, KINDS, Place, Spec, contiguous_strides
from taichi_canny.planning import layout as layouts
from taichi_canny.planning import levels, steps, transfers
from taichi_canny.planning.aliasing import DISJOINT, IDENTICAL, OVERLAPPING
from taichi_canny.planning.frames import Frames, as_frames, is_interleaved, is_packed, is_tidy
from taichi_canny.planning.plan import Plan, record_of
from taichi_canny.planning.view import View, merge_axes, packed_strides
from taichi_canny.runtime.device import Device, GraphicsDevice

MAX_ARRAY_BYTES = 2**38
LEVELS = ("uint8", *levels.RANGED)  # the dtypes of an 8-bit image


class Builder:
    def __init__(self, device: Device, label: str, names: Sequence[str], specs: Sequence[Any], aliasing: int) -> None:
        """`names` and `specs` list the inputs and then the `out`s. A spec is None where nothing was passed."""
        self.device = device
        self.plan = Plan(device, label, len(specs))
        self.specs: dict[str, Spec] = {name: spec for name, spec in zip(names, specs, strict=True) if spec}
        self._slots = {name: slot for slot, name in enumerate(names)}
        self._first = specs[0]
        self._layout = ""  # the first image's
        self._aliasing = aliasing
        self._endings = contextlib.ExitStack()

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
                f"{name} has dtype {spec.dtype}, but {self.plan.label} takes {allowed}. "
                f"Convert it to {'float32' if spec.dtype == 'float64' else next(iter(dtypes))}."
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
        kind: str | None = None,
    ) -> View:
        """The next result, in its own axes: the caller's `out` of this name, or else a new array.

        A new array is of the first input's kind and in its place, unless `kind` is "Image", "NumPy" or "Taichi".
        """
        if name in self.specs:
            return self._callers_output(name, shape, dtype, layout, value_range)
        kind = kind or KINDS[self._first.kind].result_kind or self._first.kind
        ndarrays = Place.OPAQUE if isinstance(self.device, GraphicsDevice) else Place.DEVICE
        place = {"Image": Place.DEVICE, "NumPy": Place.HOST, "Taichi": ndarrays}.get(kind, self._first.place)
        if dtype == "float64" and place is Place.DEVICE and value_range:
            dtype = "float32"
        spec = Spec(kind, place, dtype, shape, contiguous_strides(shape, ITEM_BYTES[dtype]), 0, layout, value_range)
        self._check_size("the result", spec)
        slot = self.plan.new_slot()
        self.plan.results.append((slot, KINDS[kind], spec))
        view = View.of(slot, spec)
        return self._through_buffer(view, store=True) if place is Place.OPAQUE else view

    def result(self, like: Frames, layout: str, *, name: str = "out", dtype: str | None = None, **sizes: int) -> Frames:
        """The next result, as images. Without a `dtype` it holds 8-bit levels, stored as `like` stores them."""
        limits = None if dtype else like.value_range
        stored = dtype or (like.view.dtype if limits else "uint8")
        view = self.output(name, like.shape_as(layout, **sizes), stored, layout, limits)
        return Frames(as_frames(view, layout), layout, dtype or "uint8", limits)

    def parts(self, *images: Frames | None, scratch_per_frame: int = 0) -> Iterator[Any]:
        """Cut images of one batch shape into parts with two batch axes, and yield each part's images in order.

        Scratch taken for one part is reused for the next.
        """
        present = [image for image in images if image]
        if 0 in present[0].batch:
            return
        frame_bytes = max(
            -(-image.width // 4) * 4 * image.height * image.channels * image.view.itemsize for image in present
        )
        self.plan.require_room(frame_bytes, "one frame")
        room = min(transfers.PART_BYTES, self.device.max_buffer // 2) // max(frame_bytes, scratch_per_frame)
        views = merge_axes([image.view for image in present], len(present[0].batch))
        missing = max(5 - len(views[0].shape), 0)
        views = [view.splice(0, 0, [1] * missing, [0] * missing) for view in views]
        *leading, outer, inner = views[0].shape[:-3]
        inner_step = min(inner, max(room, 1))
        outer_step = max(room // inner, 1)
        for *index, a, b in itertools.product(
            *map(range, leading), range(0, outer, outer_step), range(0, inner, inner_step)
        ):
            cuts = []
            for view in views:
                for start in index:
                    view = view.narrow(0, start, 1).splice(0, 1)
                cuts.append(view.narrow(0, a, min(outer_step, outer - a)).narrow(1, b, min(inner_step, inner - b)))
            mark = self.plan.mark()
            yield [image and replace(image, view=cuts.pop(0)) for image in images]
            self.plan.release(mark)

    def rows(self, shape: Sequence[int], dtype: str, interleaved: bool = False) -> View:
        """Scratch for a part's images, as tidy rows."""
        order = (0, 1, 2, 3, 4) if interleaved else (0, 1, 4, 2, 3)
        strides = packed_strides(shape, order, ITEM_BYTES[dtype], row_axis=2)
        return replace(self.plan.scratch(shape, dtype, strides), padded=True)

    def read(self, part: Frames, interleaved: bool | None = None) -> View:
        """A part's samples as packed rows, at any alignment. By default the channels lie as they came."""
        view = transfers.inbound(self.plan, part.view)
        interleaved = is_interleaved(view) if interleaved is None else interleaved
        if view.dtype == part.samples and self._suits(view, interleaved):
            return view
        rows = self.rows(view.shape, part.samples, interleaved)
        transfers.convert(self.plan, view, rows, "quantise" if part.value_range else "copy", limits=part.value_range)
        return rows

    def read_numbers(self, view: View) -> View:
        """A view of one number per frame, in its own dtype, where a kernel can read it."""
        view = transfers.inbound(self.plan, view, narrow_float64=False)
        self.plan.require_room(view.span, "the span of an array of numbers")
        return view

    @contextlib.contextmanager
    def write(
        self, part: Frames, channels: int = 1, *, interleaved: bool = False, tidy: bool = True, in_place: bool = False
    ) -> Iterator[View]:
        """Packed rows for a kernel to fill, which then reach the part. One channel is repeated to fill more.

        A kernel that can write rows that are not `tidy`, or that reads all before it writes (`in_place`), says so.
        """
        plan, shape = self.plan, (*part.view.shape[:-1], channels)
        if part.view.dtype == "float64":
            assert part.value_range
            on_host = plan.scratch(shape, "uint8", place=Place.HOST)
            stand_in = Frames(on_host, part.layout, "uint8")
            with self.write(stand_in, channels, interleaved=interleaved, tidy=tidy, in_place=True) as rows:
                yield rows
            plan.steps.append(steps.host_copy(on_host, part.view, levels.level_values(part.value_range)))
            return
        with transfers.outbound(plan, part.view) as target:
            safe = in_place or self._aliasing != IDENTICAL or target.slot != part.view.slot
            fits = (target.dtype, target.shape) == (part.samples, shape) and self._suits(target, interleaved)
            if safe and fits and (is_tidy(target) or not tidy):
                yield target
                return
            rows = self.rows(shape, part.samples, interleaved)
            yield rows
            table = part.value_range and levels.as_bits(levels.level_values(part.value_range), target.dtype)
            rule = "lookup" if part.value_range else "copy"
            transfers.convert(plan, rows.broadcast(target.shape), target, rule, table=table)

    def launch(self, kernel: Any, names: Mapping[str, int], written: Sequence[View], **arguments: Any) -> None:
        """Add a launch of the passes in `names`, which gives the bytes that each writes.

        A view of a part fills both its array and the `Rows` named after it. A view given as `size`, and
        any `band`, fill a `Size`.
        """
        if isinstance(part := arguments.get("size"), View):
            outer, inner, height, width, _ = part.shape
            arguments["size"] = {
                "frames": outer * inner,
                "inner": inner * (outer > 1),
                "height": height,
                "width": width,
                "band": arguments.pop("band", 0),
            }
        for name, view in list(arguments.items()):
            if isinstance(view, View) and len(view.shape) == 5:
                outer, inner, row, _, plane = view.strides
                strides = {"outer": outer, "inner": inner, "row": row, "plane": 0 if is_interleaved(view) else plane}
                arguments[record_of(name)] = strides
        self.plan.launch(kernel, {"grid": self.device.grid, **arguments}, names, written)

    def finish(self) -> Plan:
        self._endings.close()
        self.plan.seal()
        return self.plan

    def _suits(self, view: View, interleaved: bool) -> bool:
        agrees = view.shape[-1] == 1 or is_interleaved(view) == interleaved
        return agrees and is_packed(view, interleaved) and view.span <= self.device.max_buffer

    def _operand(self, name: str) -> View:
        spec = self.specs[name]
        self._check_size(name, spec)
        view = View.of(self._slots[name], spec)
        if spec.place is not Place.HOST and not view.aligned_to(min(view.itemsize, 4)):
            raise ValueError(
                f"{name} has {spec.dtype} samples at addresses that do not suit their size. Copy it first."
            )
        return view

    def _check_size(self, name: str, spec: Spec) -> None:
        if spec.nbytes > MAX_ARRAY_BYTES:
            raise ValueError(f"{name} is too large: shape {spec.shape} takes more than {MAX_ARRAY_BYTES:,} bytes.")
        if spec.place is not Place.HOST and isinstance(self.device, GraphicsDevice):  # it must be one buffer
            self.plan.require_room(spec.nbytes, name)

    def _callers_output(
        self, name: str, shape: tuple[int, ...], dtype: str, layout: str | None, value_range: tuple[float, float] | None
    ) -> View:
        spec = self.specs[name]
        if spec.shape != shape:
            raise ValueError(f"{name} has shape {spec.shape}, but the result has shape {shape}.")
        portable = spec.dtype == "int32" and "int" in dtype and (spec.kind == "Taichi" or dtype == "int16")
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
        self.plan.results.append((view.slot, None, spec))
        if view.place is Place.OPAQUE:
            if self._aliasing == IDENTICAL:  # it is read into one buffer, and filled from another
                self._aliasing = DISJOINT
            return self._through_buffer(view, store=True)
        if self._aliasing == IDENTICAL and layout and layout.removesuffix("C") != self._layout.removesuffix("C"):
            self._aliasing = OVERLAPPING  # the same bytes, but as other frames
        if self._aliasing == OVERLAPPING and view.nbytes:  # no input may change until all of it has been read
            whole = self.plan.scratch(shape, spec.dtype, place=view.place)
            self._endings.callback(transfers.copy, self.plan, whole, view)
            return whole
        return view

    def _through_buffer(self, container: View, store: bool) -> View:
        flat = self.plan.scratch(container.shape, container.dtype)
        memory = self.plan.memory(flat)[0]._replace(dtype=container.dtype)
        step = steps.ContainerCopy(self.device, container, memory, store, self.plan.label)
        if store:
            self._endings.callback(self.plan.steps.append, step)
        else:
            self.plan.steps.append(step)
        return flat
