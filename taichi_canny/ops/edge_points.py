"""Sub-pixel edge points, in two operations: one finds and counts the edge pixels, and one fills arrays of that size."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from taichi_canny.image import IMAGE, Image
from taichi_canny.interop.kind import Place
from taichi_canny.interop.placeholder import Counted, Placeholder
from taichi_canny.kernels.common.pixel_index import index_passes, index_shape
from taichi_canny.kernels.edge_points.components import find_first_points, number_components
from taichi_canny.kernels.edge_points.index import build_index
from taichi_canny.kernels.edge_points.place import place_points
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import CannyInput
from taichi_canny.ops.canny_passes import forest_bytes, forest_passes, launch_fused
from taichi_canny.ops.checks import flag
from taichi_canny.ops.deep_pictures import TO_SIXTEEN_BITS
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import MISSING, with_missing
from taichi_canny.ops.lists import takes_lists
from taichi_canny.ops.prefix_sums import room_for_sums, sum_in_place
from taichi_canny.planning import counted, transfers
from taichi_canny.planning.builder import Builder, starts
from taichi_canny.planning.frames import Frames, as_frames, is_interleaved, samples_of
from taichi_canny.planning.overlap import never
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.templates import Sizes
from taichi_canny.planning.view import View
from taichi_canny.transforms.routing import transformable

_FIELDS: counted.Fields = {
    "xy": ((2,), "float32"),
    "normal": ((2,), "float32"),
    "magnitude": ((), "float32"),
    "image_index": ((), "int32"),
}
_COMPONENT: counted.Fields = {"component": ((), "int32")}


class Points(NamedTuple):
    """A row for each edge pixel, ordered by image, row and column."""

    xy: Any  # (n, 2) float32: column and row, with pixel centres at whole numbers
    normal: Any  # (n, 2) float32: the unit gradient, from dark to bright, in the same axes
    magnitude: Any  # (n,) float32: the pixel's gradient magnitude, in the units of the thresholds
    image_index: Any  # (n,) int32: the image's place in the flattened batch axes


class ComponentPoints(NamedTuple):
    """`Points`, and which of them are connected."""

    xy: Any
    normal: Any
    magnitude: Any
    image_index: Any
    component: Any  # (n,) int32: the pixel's 8-connected component, numbered in each image from 0 by its first pixel


@takes_lists()
@transformable
def edge_points(
    image: Any,
    low: Any,
    high: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    sigma: float | None = None,
    mask: Any = None,
    components: bool = False,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Points | ComponentPoints:
    """Locate the edge inside each pixel that `canny` finds with the same arguments.

    A point is the top of a parabola through the gradient magnitudes along the axis nearest the gradient (Devernay's
    correction). If that lies beyond the pixel, the point slides back along the edge, so it is never more than 0.5
    from the pixel's centre along either axis. The edge should be blurred by about a pixel, as a lens blurs it.

    Returns the arrays `xy`, `normal`, `magnitude` and `image_index`, of the image's kind and on its device. With
    `components`, `component` follows them, and tells which points lie on one connected edge. The arrays' length depends
    on the image, so the call waits for the device and reads back the count.

    >>> points = edge_points(np.array([[0, 0, 50, 200, 200]], np.uint8), 100, 200)
    >>> points.xy, points.normal, points.magnitude
    (array([[2.25, 0.  ]], dtype=float32), array([[1., 0.]], dtype=float32), array([800.], dtype=float32))
    """
    result = ComponentPoints if flag("components", components) else Points
    if type(image) is Placeholder:
        return result(*counted.placeholders({**_FIELDS, **_COMPONENT} if components else _FIELDS, Counted("points")))
    options: dict[str, Any] = {"aperture": aperture, "l2": l2, "sigma": sigma, "mask": mask, "components": components}
    return result(*_find(image, low, high, False, layout=layout, value_range=value_range, **options))


def edges_and_points(image: Any, low: Any, high: Any, **options: Any) -> tuple[Image, Points]:
    """`canny`'s map too, from the same run. It stays on the device, as uint8 with the batch axes and then HW."""
    edges, *points = _find(image, low, high, True, **options)
    return edges, Points(*points)


def _find(
    image: Any,
    low: Any,
    high: Any,
    draws: bool,
    *,
    aperture: int = 3,
    l2: bool = False,
    sigma: float | None = None,
    mask: Any = None,
    components: bool = False,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> list[Any]:
    """The edge map, if it `draws` one, and then the points' arrays."""
    rules, numbers = edge_rules.split(low, high, mask)
    image, *arrays = with_missing(image, rules, 3, fill=0)  # a point's parabola can reach one pixel further than Canny
    form = (layout, value_range, sigma)
    index, counts, *kept = _count.run((image, *arrays), (*form, aperture, l2, draws), (), numbers)
    drawn = [kept.pop(0)] if draws else []
    inputs, form = ((kept[0], index, kept[1]), (None,) * 3) if kept else ((image, index, None, *arrays[3:]), form)
    options = (*form, aperture, l2, bool(arrays) or draws, bool(components))
    return drawn + counted.fill_counted(counts, lambda rows: _place.run(inputs, (*options, rows)), image, index.shape)


class _Part(NamedTuple):
    images: Frames
    missing: Frames | None
    others: list[Frames | None]
    index_at: dict[str, int]
    first_word: int  # in the whole batch's index
    words: int


def _parts(given: CannyInput, has_arrays: bool, *arrays: Frames | None) -> Iterator[_Part]:
    """The same parts in both operations, although only the first has the edge map, mask and thresholds."""
    builder, images = given.builder, given.images
    # Those arrays decide which batch axes can be joined. With these strides none can, whatever the arrays are.
    apart = replace(images.view, shape=(*images.batch, 1, 1, 1), strides=(1,) * len(images.view.shape))
    spacer, end = replace(images, view=apart) if has_arrays else None, 0
    scratch = max(forest_bytes(images), given.scratch_per_frame)
    parts = builder.parts(images, spacer, given.missing, *arrays, scratch_per_frame=scratch, overlap=never)
    for part, _, missing, *rest in parts:
        index_at, words = index_shape(math.prod(part.batch), part.height, part.width)
        yield _Part(part, missing, rest, index_at, end, words)
        end += words


def _index_arguments(index: View, part: _Part) -> dict[str, Any]:
    return {"index": index.narrow(0, part.first_word, part.words), "index_at": part.index_at}


def _room_to_keep(given: CannyInput, part: Frames) -> View:
    """A result on the device for a whole batch's samples, so that they are sent, converted or smoothed only once.

    An empty result comes first. It stands in for the image, since opening that again could convert or fetch it.
    16-bit samples whose thresholds are on the 0-255 scale have that as their range.
    """
    builder, batch, scale = given.builder, given.images.batch, None if given.gain == 1 else (0, 255)
    builder.output("like", (0,), "float32")
    axes = "HWC" if is_interleaved(part.view) else "CHW"
    shape = (*batch, *part.shape_as(axes))
    layout = "B" * len(batch) + axes
    whole = as_frames(builder.output("kept", shape, given.samples, layout, scale, kind=IMAGE), layout)
    frame = math.prod(shape[-3:]) * whole.itemsize
    return whole.splice(0, len(batch), part.batch, (part.batch[1] * frame, frame))


def _room_for_edges(builder: Builder, images: Frames) -> Frames:
    layout = "B" * len(images.batch) + "HW"
    view = builder.output("edges", (*images.batch, images.height, images.width), "uint8", layout, kind=IMAGE)
    return Frames(as_frames(view, layout), layout, "uint8")


@operation("edge_points", "image", *edge_rules.NAMES, MISSING, outs=())
def _count(builder: Builder, layout: Any, value_range: Any, sigma: Any, aperture: Any, l2: Any, draws: bool) -> None:
    """The results are the index; each part's count; the edge map, if it `draws` one; and any from `_room_to_keep`."""
    given = CannyInput.of(builder, layout, value_range, sigma)
    images, maths = given.images, given.arithmetic(aperture, l2)
    rules = edge_rules.EdgeRules.of(builder, images, maths, given.gain)
    has_arrays, place = len(builder.specs) > 1 or draws, builder.specs["image"].place
    ends = [part.first_word + part.words for part in _parts(given, has_arrays)]
    index = builder.output("index", (max(ends, default=0),), "uint32", kind=IMAGE)
    counts = counted.counts(builder, len(ends))
    edges = _room_for_edges(builder, images) if draws else None
    in_reach = place is Place.DEVICE or (place is Place.HOST and builder.device.works_in_host_memory)
    # A batch of several parts is read twice, which keeps memory bounded.
    keeps = len(ends) == 1 and (not in_reach or images.value_range is not None or given.blur is not None)
    for number, part in enumerate(_parts(given, has_arrays, edges, *rules.arrays)):
        src, holes = given.read(part.images, part.missing, _room_to_keep(given, part.images) if keeps else None)
        target, *arrays = part.others
        with builder.write(target, tidy=False) if target else contextlib.nullcontext() as dst:
            state = launch_fused(builder, part.images, src, maths, rules.arguments(*arrays) | holes, dst)
        arguments = _index_arguments(index, part)
        passes = {"flag": forest_passes(state.nbytes)["flag"], **index_passes(part.index_at)}
        with transfers.outbound(builder, counts.narrow(0, number, 1)) as count:
            builder.launch(build_index, passes, state=state, count=count, size=src, **arguments)


@operation("edge_points", "image", "index", "kept", MISSING, outs=())
def _place(
    builder: Builder,
    layout: Any,
    value_range: Any,
    sigma: Any,
    aperture: int,
    l2: bool,
    has_arrays: bool,
    has_components: bool,
    rows: Sizes,
) -> None:
    """`rows` has the room for each part's points, which may be more or less than the index holds."""
    kept = builder.specs.get("kept")
    given = CannyInput.of(builder, layout, value_range, sigma, "kept" if kept else "image")
    maths, index = given.arithmetic(aperture, l2), builder.array("index")
    fields = counted.outputs(builder, _FIELDS, sum(rows))
    numbers = counted.outputs(builder, _COMPONENT, sum(rows))["component"] if has_components else None
    factor = (16 if aperture == 7 else 1) / (TO_SIXTEEN_BITS if kept and kept.value_range else given.gain)
    most = min(transfers.PART_BYTES, builder.device.max_buffer // 2) // 8
    written = frame = 0
    for part, count in zip(_parts(given, has_arrays), rows, strict=True):
        src = given.read(part.images, part.missing)[0] if count else part.images.view
        for first in starts(count, most):
            length, mark = min(most, count - first), builder.mark()
            arguments = _index_arguments(index, part) | {"samples": samples_of(src), "maths": maths}
            arguments |= unused("xy", "xy_pairs", "normal", "normal_pairs")
            arguments["wanted"] = {"first": first, "count": length, "frame": frame, "gain": factor}
            with counted.filling(builder, fields, written + first, length) as targets:
                for name, view in targets.items():
                    # The results are new, so each row of two numbers starts on 8 bytes.
                    in_pairs = builder.device.grid.wide_stores and view.shape[1:] == (2,)
                    arguments[f"{name}_pairs" if in_pairs else name] = view
                passes = {"place": sum(view.nbytes for view in targets.values())}
                builder.launch(place_points, passes, src=src, size=src, **arguments)
            builder.release(mark)
        if numbers and count:
            _number_components(builder, _index_arguments(index, part), src, numbers.narrow(0, written, count))
        written, frame = written + count, frame + math.prod(part.images.batch)


def _number_components(builder: Builder, index: dict[str, Any], part: View, numbers: View) -> None:
    (room,) = numbers.shape
    given = index | {name: builder.scratch((room,), "uint32") for name in ("parents", "firsts")}
    given |= {"size": part, "room": {"points": room}}
    flags = builder.scratch((room_for_sums(room),), "uint32")
    passes = {"plant": 12 * room, "unite": 4 * room, "roots": 4 * room, "firsts": 4 * room}
    builder.launch(find_first_points, passes, flags=flags, **given)
    sum_in_place(builder, flags, room)
    with transfers.outbound(builder, numbers) as target:
        builder.launch(number_components, {"components": target.nbytes}, sums=flags, component=target, **given)
