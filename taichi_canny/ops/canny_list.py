"""Canny on a list of images, in a few launches for all that differ only in size."""

import contextlib
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from taichi_canny.interop.kind import ITEM_BYTES, Kind
from taichi_canny.interop.kinds import is_sliceable
from taichi_canny.interop.masked import MASKED
from taichi_canny.kernels.canny.holes import Marks
from taichi_canny.kernels.canny.listed import EDGES, canny_list
from taichi_canny.kernels.conversion import Conversion
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import CannyInput, smoothing
from taichi_canny.ops.canny_passes import (
    TILE_BYTES,
    band_for,
    check_channels,
    forest_passes,
    fused_form,
    tiles_of,
)
from taichi_canny.ops.deep_pictures import picture_gain
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import NO_HOLES, new_alarm
from taichi_canny.ops.lists import Calls, one_by_one
from taichi_canny.planning import levels, list_call, transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.image_list import ImageList, blaming, sort_out
from taichi_canny.planning.layout import with_channels
from taichi_canny.planning.list_call import Arrangement, ListCall, Listed, stand_in, totals
from taichi_canny.planning.ordering import NotCapturable
from taichi_canny.planning.templates import Sizes
from taichi_canny.runtime.device import Device
from taichi_canny.transforms.signature import LISTS

TILE_PIXELS = 4 * 8


def canny_of_each(calls: Calls) -> list[Any]:
    named = calls.named
    if named["mask"] is not None or not all(_is_one_input(named[name]) for name in ("low", "high")):
        return one_by_one(calls)
    one_of_each_type = dict(zip(map(type, calls.images), calls.images, strict=True)).values()
    if smoothing(named["sigma"]) or any(map(MASKED.accepts, one_of_each_type)):
        return one_by_one(calls)
    check_channels(named["channels"])
    thresholds = edge_rules.split(named["low"], named["high"], None)
    device, results = _canny_list.device_for(calls.images), [None] * len(calls.images)
    try:
        opened = _canny_list.open_each(calls.images)
    except TypeError:
        if not any(map(is_sliceable, calls.images)):
            raise
        return one_by_one(calls)
    for alike in sort_out("image", opened, named["layout"]):
        if thresholds[0] and picture_gain(alike.spec.kind, alike.spec.dtype) != 1:
            continue  # its thresholds must be scaled, one by one
        weights = _weights(alike, named["channels"])
        if not (can_share := alike.can_share_calls(device, weights)).all():
            if not can_share.any():
                continue
            alike, weights = alike[can_share], weights[can_share]
        for part in alike.parts(device, weights):
            if len(part) > 1:
                with contextlib.suppress(NotCapturable):  # a graph cannot hold the table's upload
                    for position, edges in _run(calls, part, device, *thresholds):
                        results[position] = edges
    return [calls.run(position) if edges is None else edges for position, edges in enumerate(results)]


def _is_one_input(threshold: Any) -> bool:
    """Whether it is a number for all images, or a row of one for each, and not a list of arrays."""
    if isinstance(threshold, LISTS):
        return all(item.ndim == 0 if type(item) is np.ndarray else isinstance(item, numbers.Real) for item in threshold)
    return len(getattr(threshold, "shape", ())) < 2


def _weights(images: ImageList, channels: int | None) -> np.ndarray:
    down, across = tiles_of(images.heights, images.widths)
    return np.maximum(TILE_BYTES * down * across, images.pixels_in_blocks * (images.itemsize * int(channels or 1)))


def _run(calls: Calls, part: ImageList, device: Device, arrays: tuple[Any, ...], thresholds: tuple[Any, ...]) -> Any:
    """Each of a part's positions in the list, with its edges."""
    call = ListCall(part, device)
    images, named, channels = call.images, calls.named, int(calls.named["channels"] or 1)
    down, across = tiles_of(images.heights, images.widths)
    band = band_for(device, int((across * images.heights).sum()))
    first_strips, first_tiles = totals(-(-images.heights // band) * across), totals(down * across)
    # Rows that share a word need atomics. Without those, the edges go through rows of whole tiles.
    place = (
        (call.first_pixels, images.widths) if device.grid.integer_atomics else (TILE_PIXELS * first_tiles, 8 * across)
    )
    columns = first_strips, first_tiles, *place, np.zeros_like(down), np.ones_like(down)
    # Arrays of thresholds go whole, so the stand-in has a frame for each of the list's images.
    first = stand_in(part, len(calls.images) if arrays else 1)
    inputs = (first, *(arrays or (None,) * 3), *call.inputs(images.positions, columns))
    given = named["value_range"], named["aperture"], named["l2"], channels
    options = (*call.options, Sizes((int(first_tiles[-1]), band)), images.holder, *given)
    with blaming(images.positions.min()):
        (whole,) = _canny_list.run(inputs, options, (), thresholds)
    layout, positions = with_channels(images.layout, named["channels"]), images.positions.tolist()
    likes, starts = [calls.images[position] for position in positions], (call.first_pixels[:-1] * channels).tolist()
    edges = images.holder.cut(whole, starts, images.shapes_as(layout, channels), layout, likes)
    kind = images.spec.kind
    return zip(positions, map(kind.deliver, edges, likes) if kind.converts(images.spec) else edges, strict=True)


@operation("canny", "image", *edge_rules.NAMES, *list_call.INPUTS)
def _canny_list(
    builder: Builder,
    sizes: tuple[int, int],
    arrangement: Arrangement,
    strips: tuple[int, int],
    holder: Kind,
    value_range: Any,
    aperture: Any,
    l2: Any,
    channels: int,
) -> None:
    source, (tiles, band) = CannyInput.of(builder, None, value_range), strips
    images, maths, limits = source.images, source.arithmetic(aperture, l2), source.images.value_range
    rules = edge_rules.EdgeRules.of(builder, images, maths, source.gain)
    listed, dtype = Listed(builder, images, sizes, arrangement), images.view.dtype if limits else "uint8"
    whole = builder.output("out", (listed.pixels * channels,), dtype, None, limits, kind=holder)

    as_part = [each and replace(each, view=each.view.splice(1, -3).splice(0, 0, [1], [0])) for each in rules.arrays]
    given = {name: value for name, value in rules.arguments(*as_part).items() if "mask" not in name}
    maths, grid = fused_form(builder.device, maths, images.channels)
    state = builder.scratch((TILE_BYTES * tiles,))
    given |= {"state": state, "tiles": tiles, "band": band, "samples": listed.samples, "maths": maths, "grid": grid}
    passes = {"classify": state.nbytes, "union": forest_passes(state.nbytes)["union"], "output": listed.pixels}
    with transfers.outbound(builder, whole) as target:
        edges = target
        if limits or channels > 1 or not grid.integer_atomics:
            edges = builder.scratch((listed.pixels if grid.integer_atomics else TILE_PIXELS * tiles,))
        table = limits and builder.table(levels.as_bits(levels.level_values(limits), dtype))
        how = Conversion("uint8", 1, ITEM_BYTES[dtype], "lookup" if limits else "copy", channels, whole=True)
        alarm = new_alarm(builder) if dtype in levels.FLOATS else None
        for original, src, window in listed.windows_and_originals(alarm):
            marks = Marks(dtype, images.view.itemsize, images.channels)
            holes = {"holes": original, "alarm": alarm, "marks": marks} if alarm else NO_HOLES
            builder.launch(canny_list, passes, src=src, dst=edges, **window, **holes, **given)
            if edges is not target:
                listed.convert(edges, target, how, EDGES, listed.is_planar, table=table, **window)
