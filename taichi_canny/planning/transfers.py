"""Bringing views within a kernel's reach: from and to the host, and through the conversion pass."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from taichi_canny.interop.kind import ITEM_BYTES, Place
from taichi_canny.planning import steps
from taichi_canny.planning.plan import Plan
from taichi_canny.planning.view import View, merge_axes, packed_strides
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.vulkan.device import DirectVulkanDevice

PART_BYTES = 2**28  # of any one array that a launch works on, unless a single frame is larger


def _compact_on_host(plan: Plan, view: View, dtype: str) -> View:
    strides = packed_strides(view.shape, view.memory_order, ITEM_BYTES[dtype])
    return plan.scratch(view.shape, dtype, strides, Place.HOST)


def _has_few_gaps(view: View) -> bool:
    return view.span <= view.nbytes * 3 // 2


def inbound(plan: Plan, view: View, *, narrow_float64: bool = True) -> View:
    """The same samples where a kernel can read them."""
    device, shape = plan.device, view.shape
    if view.place is not Place.HOST:
        return view
    view = view.unbroadcast()
    dtype = "float32" if view.dtype == "float64" and narrow_float64 else view.dtype
    movable = device.backend == "cpu" or (_has_few_gaps(view) and view.span + 8 <= device.max_buffer)
    if dtype != view.dtype or not movable or not view.aligned_to(min(view.itemsize, 4)):
        source, view = view, _compact_on_host(plan, view, dtype)
        plan.steps.append(steps.host_copy(source, view))
    if isinstance(device, CudaDevice):
        source, view = view, plan.scratch(view.shape, dtype, view.strides)
        plan.steps.append(steps.upload(device, source, view))
    elif isinstance(device, DirectVulkanDevice):
        source, view = view, plan.staging(view)
        plan.steps.append(steps.stage(device, source, view.slot))
    if view.place is Place.DEVICE:
        plan.uploaded_bytes += view.span
    return view.broadcast(shape)


@contextlib.contextmanager
def outbound(plan: Plan, view: View) -> Iterator[View]:
    """A view that a kernel can write, whose samples then reach `view`."""
    device, staged = plan.device, view
    if view.place is not Place.HOST:
        yield view
        return
    # Transfers overwrite all that a view spans, and Taichi's own whole words.
    fits = isinstance(device, steps.Transfers) or all(bound % 4 == 0 for bound in view.bounds)
    movable = device.backend == "cpu" or (view.span == view.nbytes and fits)
    if not movable or not view.aligned_to(view.itemsize):
        staged = _compact_on_host(plan, view, view.dtype)
    if isinstance(device, steps.Transfers):
        target = plan.scratch(staged.shape, staged.dtype, staged.strides)
        yield target
        plan.steps.append(steps.download(device, target, staged))
        plan.downloaded_bytes += staged.span
    else:
        yield staged
    if staged is not view:
        plan.steps.append(steps.host_copy(staged, view))


def _halves(views: Sequence[View], axis: int) -> Iterator[list[View]]:
    size = views[0].shape[axis]
    for start, length in ((0, size // 2), (size // 2, size - size // 2)):
        yield [view.narrow(axis, start, length) for view in views]


def copy(plan: Plan, source: View, target: View) -> None:
    """Copy between views of one shape, wherever they are. The target may be int32 or float32 if it is wider."""
    device, same_type = plan.device, source.dtype == target.dtype
    alike = same_type and source.strides == target.strides and target.span == target.nbytes
    if source.nbytes == 0:
        return
    if (same_type or source.dtype == "float64") and (
        device.backend == "cpu" or source.place is target.place is Place.HOST
    ):
        plan.steps.append(steps.host_copy(source, target))
    elif alike and source.place < target.place and isinstance(device, CudaDevice):
        plan.steps.append(steps.upload(device, source, target))
    elif alike and source.place > target.place and isinstance(device, steps.Transfers):
        plan.steps.append(steps.download(device, source, target))
    else:
        _copy_in_parts(plan, source, target)
        return
    plan.uploaded_bytes += source.nbytes * (source.place < target.place)
    plan.downloaded_bytes += source.nbytes * (source.place > target.place)


def _copy_in_parts(plan: Plan, source: View, target: View) -> None:
    if target.nbytes > min(PART_BYTES, plan.device.max_buffer // 2):
        for pair in _halves([source, target], max(target.memory_order, key=lambda axis: abs(target.strides[axis]))):
            _copy_in_parts(plan, *pair)
        return
    mark = plan.mark()
    with outbound(plan, target) as reachable:
        source = inbound(plan, source)
        convert(
            plan, source, reachable, "widen" if "float" in source.dtype and source.dtype != target.dtype else "copy"
        )
    plan.release(mark)


def convert(
    plan: Plan,
    source: View,
    target: View,
    rule: str = "copy",
    *,
    limits: tuple[float, float] | None = None,
    table: np.ndarray | None = None,
) -> None:
    """Launch the conversion pass between reachable views of one shape.

    "quantise" takes the `limits` of the range. "lookup" takes a `table` of the target's bits as uint32: 256
    entries, or 256 for each index of the views' last axis.
    """
    from taichi_canny.kernels.conversion import Conversion, convert

    entries = replace(target, offset=0, strides=(0,) * len(target.shape))
    arguments: dict[str, object] = {"grid": plan.device.grid}
    if table is not None:
        arguments["table"] = plan.table(table)
        if table.size > 256:
            entries = replace(entries, strides=(*entries.strides[:-1], 256))
    if limits:
        arguments["limits"] = {"low": limits[0], "high": limits[1], "scale": 255 / (limits[1] - limits[0])}
    views = [source, target, entries]
    for axis in range(len(target.shape)):
        views = [view.flip(axis) for view in views] if target.strides[axis] < 0 else views
    views = merge_axes([view.transpose(target.memory_order) for view in views], len(target.shape))
    if rule == "copy" and source.dtype == target.dtype:
        views = _as_words(views)
    for source, target, entries in _launchable(views, plan.device.max_buffer):
        group, depth = target.shape[-1], target.itemsize
        whole = target.aligned_to(4, slice(4)) and target.shape[4] * group * depth % 4 == 0
        walks = [
            dict(zip(("a", "b", "c", "d", "along", "within"), v.strides, strict=True))
            for v in (source, target, entries)
        ]
        arguments |= {
            "src": source,
            "src_at": walks[0],
            "dst": target,
            "dst_at": walks[1] | {"along": 0, "within": 0},
            "entries": walks[2] | {"offset": entries.offset},
            "extent": dict(zip(("a", "b", "c", "d", "length"), target.shape, strict=False)),
            "how": Conversion(source.dtype, source.itemsize, depth, rule, group, whole),
        }
        plan.launch(convert, arguments, {rule: target.nbytes}, [target])


def _as_words(views: list[View]) -> list[View]:
    """Copy whole words at a time where both sides allow it."""
    size = views[0].itemsize
    if views[0].shape and all(
        v.strides[-1] == size and v.shape[-1] * size % 4 == 0 and v.aligned_to(4, slice(-1)) for v in views[:2]
    ):
        last = len(views[0].shape) - 1
        words = [replace(v.splice(last, last + 1, [v.shape[-1] * size // 4], [4]), dtype="uint32") for v in views]
        return merge_axes(words, last + 1)  # a run of one word is no axis
    return views


def _launchable(views: list[View], max_span: int) -> Iterator[list[View]]:
    """Cut views until each fits 32-bit addresses, and shape them as four axes of runs, a run's groups, and a group."""
    target, rank = views[1], len(views[1].shape)
    run = int(rank > 0 and target.strides[-1] == target.itemsize)
    if run and rank > 1 and target.shape[-1] <= 4 and target.strides[-2] == target.itemsize * target.shape[-1]:
        run = 2
    widest = max(views[:2], key=lambda view: view.span)
    if widest.span > max_span or rank - run > 4:
        reaches = [abs(stride) * (size - 1) for size, stride in zip(widest.shape, widest.strides, strict=True)]
        axis = reaches.index(max(reaches)) if widest.span > max_span else target.shape.index(min(target.shape))
        for half in _halves(views, axis):
            yield from _launchable(merge_axes(half, rank), max_span)
    else:
        tail, head = 2 - run, 4 - (rank - run)
        yield [v.splice(rank, rank, [1] * tail, [0] * tail).splice(0, 0, [1] * head, [0] * head) for v in views]
