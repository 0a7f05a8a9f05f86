"""Resizing a list of images into one batch, in a few launches."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from taichi_canny.interop.kind import Kind
from taichi_canny.interop.kinds import PIL
from taichi_canny.kernels.resize.items import Method
from taichi_canny.kernels.resize.tables import Mode, tabulate_list
from taichi_canny.ops import resize_lanczos, resize_large_areas, resize_walk
from taichi_canny.ops import resize_tables as tables
from taichi_canny.ops.checks import sides
from taichi_canny.ops.deep_pictures import refuse_deep_picture
from taichi_canny.ops.define import operation
from taichi_canny.ops.lists import Calls, fill
from taichi_canny.planning import list_call
from taichi_canny.planning.builder import FILTERED, Builder
from taichi_canny.planning.frames import Frames, as_frames, padded_bytes
from taichi_canny.planning.image_list import ImageList, all_alike, blaming
from taichi_canny.planning.list_call import Arrangement, ListCall, Listed, stand_in
from taichi_canny.planning.ordering import NotCapturable
from taichi_canny.planning.templates import Sizes
from taichi_canny.planning.view import View
from taichi_canny.runtime.device import Device

MAX_SIDE = 65536
GPU_BAND = 16  # rows. Strips of large images take longer, so each thread should get strips of several images


def resize_into_batch(calls: Calls) -> Any:
    named, size = calls.named, Sizes(sides(calls.named["size"], 1, MAX_SIDE, square=False))
    device = _resize_list.device_for(calls.images)
    images = all_alike("image", _resize_list.open_each(calls.images), named["layout"])
    depth = 2 if images.spec.dtype == "uint16" else 1
    mode, batch = tables.mode_of(named["interpolation"], images.channels, depth), None
    parts = list(_parts(images, device, mode, size))
    if parts and len(parts[0]) == len(images):
        batch = _resize_part(parts.pop(), device, named["value_range"], mode, size)
    if batch is None:
        with blaming(0):
            (batch,) = _new_batch.run((stand_in(images, len(images)),), (named["value_range"], size, images.holder))
        remaining = np.ones(len(images), bool)
        for part in parts:
            if (frames := _resize_part(part, device, named["value_range"], mode, size)) is not None:
                fill(_cut(calls, images, batch, part.positions[:1], len(part))[0], frames)
                remaining[part.positions] = False
        positions = np.flatnonzero(remaining)
        for position, frame in zip(positions.tolist(), _cut(calls, images, batch, positions), strict=True):
            if images.spec.dtype == "float64":  # its result on the device is float32, which an `out` cannot ask for
                fill(frame, calls.run(position))
            else:
                calls.run(position, out=frame)
    if named["out"] is not None:
        return fill(named["out"], batch)
    kind = images.spec.kind
    return kind.deliver(batch, calls.images[0]) if kind.converts(images.spec) and kind is not PIL else batch


def _parts(images: ImageList, device: Device, mode: Mode, size: Sizes) -> Iterator[ImageList]:
    """Neighbours in the list that one call can take."""
    result_bytes = padded_bytes(size[1], size[0], images.channels * images.itemsize)
    weights = np.full(len(images), max(result_bytes, 4 * sum(size) * mode.words))
    can_share = images.can_share_calls(device, weights)
    if mode.interpolation == "area":
        before = images.widths, images.heights
        can_share &= ~resize_large_areas.are_large(device.grid, before, (size[0], size[1]), mode.depth)
    stretches = [images]
    if not can_share.all():
        borders = np.flatnonzero(np.diff(can_share, prepend=False, append=False))
        stretches = [images[start:end] for start, end in borders.reshape(-1, 2).tolist()]
    for stretch in stretches:
        yield from (part for part in stretch.parts(device, weights[: len(stretch)]) if len(part) > 1)


def _cut(calls: Calls, images: ImageList, batch: Any, positions: np.ndarray, *frames: int) -> list[Any]:
    """Views of the batch: the frame at each position, or that many `frames` from there on."""
    shape, layout = tuple(batch.shape[1:]), "B" * len(frames) + images.layout
    shapes, likes = np.array([(*frames, *shape)] * len(positions)), [calls.images[k] for k in positions.tolist()]
    return images.holder.cut(batch, (positions * math.prod(shape)).tolist(), shapes, layout, likes) if likes else []


def _resize_part(part: ImageList, device: Device, value_range: Any, mode: Mode, size: Sizes) -> Any:
    """Its own batch, or None during the capture of a graph, which cannot hold the upload of a list's table."""
    call, first = ListCall(part, device), part.positions[0]
    images, host_tables = call.images, None
    before = np.array([images.widths, images.heights])
    averaging = tables.averaging(mode, images.channels, (before[0], before[1]), (size[0], size[1]))
    columns = [np.broadcast_to(averaging["rule"], len(images))]
    columns += [np.full(len(images), averaging[name], np.float32).view(np.int32) for name in ("share", "bias")]
    if mode.interpolation == "lanczos":
        host_tables = resize_lanczos.tables(before.T.tolist(), size[0], size[1], mode.depth).reshape(-1)
    else:
        _, _, *scales = tables.axis(before, np.array(size)[:, None]).values()
        columns += [words[axis] for axis in range(2) for words in scales]
    inputs = (stand_in(part, len(part)), host_tables, *call.inputs(images.positions - first, columns))
    with contextlib.suppress(NotCapturable), blaming(first):
        return _resize_list.run(inputs, (*call.options, value_range, size, images.holder, mode.interpolation))[0]
    return None


def _batch(builder: Builder, images: Frames, size: tuple[int, int], holder: Kind) -> View:
    refuse_deep_picture(builder, "image")
    shape = images.shape_as(images.layout, W=size[0], H=size[1])
    return builder.output("out", shape, images.view.dtype, images.layout, images.value_range, kind=holder)


@operation("resize", "image")
def _new_batch(builder: Builder, value_range: Any, size: tuple[int, int], holder: Kind) -> None:
    _batch(builder, builder.image("image", None, value_range, FILTERED), size, holder)


@operation("resize", "image", "tables", *list_call.INPUTS)
def _resize_list(
    builder: Builder,
    sizes: tuple[int, int],
    arrangement: Arrangement,
    value_range: Any,
    size: tuple[int, int],
    holder: Kind,
    interpolation: str,
) -> None:
    images = builder.image("image", None, value_range, FILTERED)
    listed, mode = (
        Listed(builder, images, sizes, arrangement),
        tables.mode_of(interpolation, images.channels, images.depth),
    )
    batch = as_frames(_batch(builder, images, size, holder), images.layout).splice(1, -3).splice(0, 0, [1], [0])
    method = Method(mode.taps, mode.averages, listed.samples.step // mode.depth, mode.depth)
    results = Frames(batch, images.layout, images.samples, images.value_range)
    walk = resize_walk.walk_for(builder.device.grid)
    with builder.write(
        results, images.channels, interleaved=listed.samples.interleaved, tidy=walk.needs_tidy_rows
    ) as dst:
        work = resize_walk.arguments(builder, dst, method, mode.taps - 1, GPU_BAND)
        work["strips"]["count"] //= dst.shape[1]  # of one image
        for src, window in listed.windows():
            if "table" not in work:
                work["table"] = _tables(builder, dst, mode, window)
            builder.launch(walk.for_lists, {interpolation: dst.nbytes}, src=src, zero=0, **window, **work)


def _tables(builder: Builder, dst: View, mode: Mode, window: dict[str, Any]) -> View:
    if "tables" in builder.specs:
        return list_call.table_input(builder, "tables")
    _, frames, height, width, _ = dst.shape
    table, grid = (
        builder.scratch((frames * (height + width) * mode.words,), "uint32"),
        builder.device.grid.spread,
    )
    builder.launch(tabulate_list, {"tables": table.nbytes}, table=table, size=dst, mode=mode, grid=grid, **window)
    return table
