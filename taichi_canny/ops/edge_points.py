"""Sub-pixel edge points, in two stages: one finds and counts the edge pixels, and one fills arrays of that size."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.image import Image
from taichi_canny.interop.kind import Place, Spec, kind_of
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_passes import DEPTHS, arithmetic, forest_bytes, forest_passes, launch_fused, samples_of
from taichi_canny.planning import transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, as_frames, is_interleaved
from taichi_canny.planning.operation import operation
from taichi_canny.planning.view import View
from taichi_canny.runtime import receipt, session
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.cuda.launch import launches_directly
from taichi_canny.runtime.pool import size_class

_FIELDS = {
    "xy": ((2,), "float32"),
    "normal": ((2,), "float32"),
    "magnitude": ((), "float32"),
    "image_index": ((), "int32"),
}
_REMEMBERED_SIZES = 16
_UNTRIMMED = "JAX"  # the kind that would compile a slice for each count
_last_room: dict[tuple[int, ...], int] = {}  # by the shape of the index, and so by the image's size


class Points(NamedTuple):
    """A row for each edge pixel, ordered by image, row and column."""

    xy: Any  # (n, 2) float32: column and row, with pixel centres at whole numbers
    normal: Any  # (n, 2) float32: the unit gradient, from dark to bright, in the same axes
    magnitude: Any  # (n,) float32: the pixel's gradient magnitude, in the units of the thresholds
    image_index: Any  # (n,) int32: the image's place in the flattened batch axes


def edge_points(
    image: Any,
    low: Any,
    high: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    mask: Any = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Points:
    """Locate the edge inside each pixel that `canny` finds with the same arguments.

    A point is the top of a parabola through the gradient magnitudes along the axis nearest the gradient (Devernay's
    correction). If that lies beyond the pixel, the point slides back along the edge, so it is never more than 0.5
    from the pixel's centre along either axis. The edge should be blurred by about a pixel, as a lens blurs it.

    Returns the arrays `xy`, `normal`, `magnitude` and `image_index`, of the image's kind and on its device.
    Their length depends on the image, so the call waits for the device and reads back the count.

    >>> points = edge_points(np.array([[0, 0, 50, 200, 200]], np.uint8), 100, 200)
    >>> points.xy, points.normal, points.magnitude
    (array([[2.25, 0.  ]], dtype=float32), array([[1., 0.]], dtype=float32), array([800.], dtype=float32))
    """
    arrays, numbers = edge_rules.split(low, high, mask)
    with session.lock:  # the mailbox serves one call at a time
        may_guess = not receipt.recording  # a receipt should show each pass once
        index, *rest = _count.run((image, *arrays), (layout, value_range, aperture, l2, may_guess), (), numbers)
        kind = kind_of(image).name
        counts = rest.pop(0) if rest and type(rest[0]) is np.ndarray else None
        form = (None, None) if rest else (layout, value_range)
        inputs = (rest[0], index, rest[1]) if rest else (image, index)

        def place(*rows: int) -> list[Any]:
            return _place.run(inputs, (*form, aperture, l2, bool(arrays), rows, kind))

        if counts is None:
            fields, room, total = _place_ahead(place, session.device, index.shape)
        else:
            total = sum(rows := counts.tolist())
            # Rounding up lets images with similar counts share a plan.
            rows = [size_class(total)] if len(rows) == 1 and total and kind != _UNTRIMMED else rows
            fields, room = place(*rows), sum(rows)
    return Points(*(fields if room == total else [_first_rows(field, total) for field in fields]))


def _place_ahead(place: Callable[[int], list[Any]], device: Any, size: tuple[int, ...]) -> tuple[list[Any], int, int]:
    """Place the points in the last room for this size, so that the GPU works while the host waits for the count.

    Returns the fields, their room and the count.
    """
    room = _last_room.pop(size, 0)
    fields = place(room)
    total = device.mailbox.read()
    if not total <= room <= size_class(total * 3 // 2):
        room = total and size_class(total * 9 // 8)
        del fields  # so that the two need not fit together
        fields = place(room)
    _last_room[size] = room
    if len(_last_room) > _REMEMBERED_SIZES:
        del _last_room[next(iter(_last_room))]
    return fields, room, total


def _first_rows(array: Any, count: int) -> Any:
    if type(array) is not Image:
        return array[:count]
    kind, place, dtype, shape, strides = array._spec[:5]
    array._spec = Spec(kind, place, dtype, (count, *shape[1:]), strides)  # nobody else has seen it yet
    return array


class _Part(NamedTuple):
    images: Frames
    criteria: list[Frames | None]
    index_at: dict[str, int]
    words: range  # of the whole batch's index


def _parts(builder: Builder, images: Frames, has_arrays: bool, *arrays: Frames | None) -> Iterator[_Part]:
    """The same parts in both stages, although only the first has the mask and the thresholds."""
    from taichi_canny.kernels.edge_points.index import index_shape

    # Those arrays decide which batch axes can be joined. With these strides none can, whatever the arrays are.
    apart = replace(images.view, shape=(*images.batch, 1, 1, 1), strides=(1,) * len(images.view.shape))
    spacer, end = replace(images, view=apart) if has_arrays else None, 0
    for part, _, *rest in builder.parts(images, spacer, *arrays, scratch_per_frame=forest_bytes(images)):
        index_at, words = index_shape(math.prod(part.batch), part.height, part.width)
        yield _Part(part, rest, index_at, range(end, end + words))
        end += words


def _index_arguments(index: View, part: _Part) -> dict[str, Any]:
    return {"index": index.narrow(0, part.words.start, len(part.words)), "index_at": part.index_at}


def _keep(builder: Builder, part: Frames, batch: tuple[int, ...]) -> Frames:
    """Bring a whole batch's samples into a result on the device, so that they are sent or converted only once.

    An empty result comes first. It stands in for the image, since opening that again could convert or fetch it.
    """
    builder.output("like", (0,), "float32")
    axes = "HWC" if is_interleaved(part.view) else "CHW"
    shape = (*batch, *part.shape_as(axes))
    layout = "B" * len(batch) + axes
    whole = as_frames(builder.output("kept", shape, part.samples, layout, kind="Image"), layout)
    frame = math.prod(shape[-3:]) * whole.itemsize
    kept = whole.splice(0, len(batch), part.batch, (part.batch[1] * frame, frame))
    if part.value_range:
        transfers.convert(
            builder.plan, transfers.inbound(builder.plan, part.view), kept, "quantise", limits=part.value_range
        )
    else:
        transfers.copy(builder.plan, part.view, kept)
    return Frames(kept, layout, part.samples)


@operation("edge_points", "image", *edge_rules.NAMES, outs=())
def _count(builder: Builder, layout: Any, value_range: Any, aperture: Any, l2: Any, may_guess: bool) -> None:
    """The results are the index; each part's count, unless the one count goes to the mailbox; and any from `_keep`."""
    from taichi_canny.kernels.edge_points.index import build_index

    images = builder.image("image", layout, value_range, DEPTHS)
    maths = arithmetic(aperture, l2, images.samples == "uint16")
    rules = edge_rules.EdgeRules.of(builder, images, maths)
    has_arrays, place = len(builder.specs) > 1, builder.specs["image"].place
    ends = [part.words.stop for part in _parts(builder, images, has_arrays)]
    index, device = builder.output("index", (max(ends, default=0),), "uint32", kind="Image"), builder.device
    resident = may_guess and len(ends) == 1 and place is Place.DEVICE and builder.specs["image"].kind != _UNTRIMMED
    mailbox = device.mailbox if resident and isinstance(device, CudaDevice) and launches_directly(device) else None
    counts = (
        builder.plan.word_at(mailbox.address)
        if mailbox
        else builder.output("counts", (len(ends),), "int32", kind="NumPy")
    )
    in_reach = place is Place.DEVICE or (place is Place.HOST and builder.device.backend == "cpu")
    # A batch of several parts is read twice, which keeps memory bounded.
    keeps = len(ends) == 1 and (not in_reach or images.value_range is not None)
    for number, part in enumerate(_parts(builder, images, has_arrays, *rules.arrays)):
        src = builder.read(_keep(builder, part.images, images.batch) if keeps else part.images)
        state = launch_fused(builder, part.images, src, maths, rules.arguments(*part.criteria), None)
        arguments = _index_arguments(index, part)
        at = part.index_at
        bits_and_tree = 4 * (at["landmarks"] - at["segments"])
        passes = {"flag": forest_passes(state.nbytes)["flag"], "rows": bits_and_tree, "count": 4 * at["segments"]}
        with transfers.outbound(builder.plan, counts.narrow(0, number, 1)) as count:
            builder.launch(
                build_index, passes, [count], state=state, count=count, size=src, passes=tuple(passes), **arguments
            )
    if mailbox:
        builder.plan.steps.append(lambda slots, numbers: mailbox.close())


@operation("edge_points", "image", "index", "kept", outs=())
def _place(
    builder: Builder,
    layout: Any,
    value_range: Any,
    aperture: int,
    l2: bool,
    has_arrays: bool,
    rows: tuple[int, ...],
    kind: str,
) -> None:
    """`rows` has the room for each part's points, which may be more or less than the index holds.

    `kind` is that of the caller's image.
    """
    from taichi_canny.kernels.edge_points.place import place_points

    images = builder.image("kept" if "kept" in builder.specs else "image", layout, value_range, DEPTHS)
    maths, index = arithmetic(aperture, l2, images.samples == "uint16"), builder.array("index")
    fields = {name: builder.output(name, (sum(rows), *shape), dtype) for name, (shape, dtype) in _FIELDS.items()}
    factor = (16 if aperture == 7 else 1) / edge_rules.picture_gain(kind, images.samples)
    most = min(transfers.PART_BYTES, builder.device.max_buffer // 2) // 8
    written = frame = 0
    for part, count in zip(_parts(builder, images, has_arrays), rows, strict=True):
        src = builder.read(part.images) if count else part.images.view
        for first in range(0, count, most):
            length, mark = min(most, count - first), builder.plan.mark()
            arguments = _index_arguments(index, part) | {"samples": samples_of(src), "maths": maths}
            arguments["wanted"] = {"first": first, "count": length, "frame": frame, "gain": factor}
            with contextlib.ExitStack() as stack:
                targets = []
                for name, view in fields.items():
                    target = transfers.outbound(builder.plan, view.narrow(0, written + first, length))
                    targets.append(stack.enter_context(target))
                    # The results are new, so each row of two numbers starts on 8 bytes.
                    in_pairs = builder.device.grid.wide_stores and view.shape[1:] == (2,)
                    arguments |= {f"{name}_pairs" if in_pairs else name: targets[-1], f"{name}_at": {}}
                passes = {"place": sum(view.nbytes for view in targets)}
                builder.launch(place_points, passes, targets, src=src, size=src, **arguments)
            builder.plan.release(mark)
        written, frame = written + count, frame + math.prod(part.images.batch)
