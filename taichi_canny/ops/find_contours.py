"""OpenCV's contours, in three operations. Each leaves counts, by which the host sizes the next one's memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.interop.kind import Kind
from taichi_canny.interop.kinds import IMAGE, NUMPY, kind_of
from taichi_canny.interop.placeholder import Counted, Placeholder
from taichi_canny.kernels.common.count_tree import FAN_SHIFT
from taichi_canny.kernels.common.pixel_index import index_passes, index_shape
from taichi_canny.kernels.find_contours import cracks, cycles, measure, order, stretches
from taichi_canny.ops import edge_maps
from taichi_canny.ops.checks import flag
from taichi_canny.ops.define import operation
from taichi_canny.ops.lists import takes_lists
from taichi_canny.ops.prefix_sums import room_for_sums, sum_in_place
from taichi_canny.ops.sorting import sort_keys
from taichi_canny.planning import counted, transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.step_list import TooLarge
from taichi_canny.planning.templates import Sizes
from taichi_canny.planning.view import View
from taichi_canny.runtime.pool import size_class
from taichi_canny.transforms.routing import transformable

# The kinds of contour whose parent each mode needs.
_NESTED = {
    "external": stretches.OUTLINES,
    "list": 0,
    "ccomp": stretches.HOLES,
    "tree": stretches.OUTLINES | stretches.HOLES,
}
_TREES = ("ccomp", "tree")
_POINT_FIELDS: counted.Fields = {"xy": ((2,), "int32")}
_OFFSET_FIELDS: counted.Fields = {"offsets": ((), "int32")}
_CONTOUR_FIELDS: counted.Fields = {
    "parent": ((), "int32"),
    "area": ((), "float32"),
    "box": ((4,), "int32"),
    "image_index": ((), "int32"),
}
# Windows that a round of ranking joins. More make fewer launches, but more work.
_GPU_JOIN_BITS, _CPU_JOIN_BITS = 4, 2
_MOST_TOP_SUMMARIES = 64  # one thread may have to read them all


class Contours(NamedTuple):
    """n points on m contours. Contour k is `xy[offsets[k] : offsets[k + 1]]`."""

    xy: Any  # (n, 2) int32: column and row
    offsets: Any  # (m + 1,) int32
    parent: Any  # (m,) int32: the contour around it, or -1
    area: Any  # (m,) float32, as `cv2.contourArea`
    box: Any  # (m, 4) int32: x, y, width and height, as `cv2.boundingRect`
    image_index: Any  # (m,) int32: the image's place in the flattened batch axes


@takes_lists()
@transformable
def find_contours(
    edges: Any,
    *,
    mode: str = "list",
    simple: bool = True,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Contours:
    """The contours of `cv2.findContours`, in its order, for one image after another.

    `edges` has one channel, in which any nonzero pixel is set. With a `value_range`, any pixel above black is.

    `mode` is "external" for the outermost outlines only, "list" for every outline and hole, "ccomp" to give each hole
    its outline as `parent`, or "tree" for all the nesting. With `simple`, a straight run keeps only its ends, as with
    `cv2.CHAIN_APPROX_SIMPLE`.

    Returns arrays of the map's kind, on its device. Their lengths depend on the map, so the call waits for the device
    and reads back counts.

    >>> contours = find_contours(np.ones((3, 5), np.uint8))
    >>> contours.xy.tolist(), contours.area, contours.box
    ([[0, 0], [0, 2], [4, 2], [4, 0]], array([8.], dtype=float32), array([[0, 0, 5, 3]], dtype=int32))
    """
    if type(edges) is Placeholder:
        return Contours(
            *counted.placeholders(_POINT_FIELDS, Counted("points")),
            *counted.placeholders(_OFFSET_FIELDS, Counted("contours", plus=1)),
            *counted.placeholders(_CONTOUR_FIELDS, Counted("contours")),
        )
    return contours_as(None, edges, mode, simple, layout, value_range)


def contours_as(kind: Kind | None, edges: Any, mode: Any, simple: Any, layout: Any, value_range: Any) -> Contours:
    """With results of that kind, or else of the map's."""
    if not (isinstance(mode, str) and mode in _NESTED):
        raise ValueError(f"mode is {mode!r}, but must be one of {', '.join(map(repr, _NESTED))}.")
    simple = flag("simple", simple)
    # `like` is empty, and stands for the map from here on, since opening that again could convert or fetch it.
    like, bits, index, count = _index.run((edges,), (layout, value_range))
    anchors, contours, points, found = sum(counted.read(count)), 0, 0, list[Any]()
    options = (mode, simple, Sizes((*like.shape[1:], size_class(anchors))))
    if anchors:
        counts, *found = _trace.run((like, bits, index), options)
        contours, together = counted.read(counts)
        points = together - contours
    results_kind = kind or kind_of(like)
    room = counted.room_for(contours, results_kind), counted.room_for(points, results_kind)
    results = _write.run((like, bits, index, *found), (*options, Sizes(room), kind))
    if results_kind.slices_cheaply:
        results = list(map(results_kind.first_rows, results, (points, contours + 1, *[contours] * 4)))
    return Contours(*results)


def _index_shape(frames: int, height: int, width: int) -> tuple[dict[str, int], int]:
    return index_shape(frames, height, cracks.index_width(width))


@operation("find_contours", "edges", outs=())
def _index(builder: Builder, layout: Any, value_range: Any) -> None:
    """Pack the map into bits, and index and count its anchors. The shape of `like` carries the batch's size."""
    edges = edge_maps.edge_map(builder, layout, value_range)
    size = (math.prod(edges.batch), edges.height, edges.width)
    if edges.height * edges.width > measure.MAX_PIXELS:
        raise TooLarge(
            f"edges is too large for find_contours: it is {edges.width:,} pixels wide and {edges.height:,} high, and "
            f"the limit is {measure.MAX_PIXELS:,} pixels in an image. Pass a part of it."
        )
    at, words = _index_shape(*size)
    builder.require_room(4 * words, "the index of its contours")
    builder.output("like", (0, *size), "int32")
    bits = builder.output("bits", (edge_maps.bit_words(edges),), "uint32", kind=IMAGE)
    index = builder.output("index", (words,), "uint32", kind=IMAGE)
    counts = counted.counts(builder, min(size[0], 1))
    edge_maps.pack_bits(builder, edges, bits)
    if size[0]:
        with transfers.outbound(builder, counts) as count:
            given = {"bits": bits, "index": index, "index_at": at, "size": edge_maps.whole_batch(edges)}
            builder.launch(cracks.index_anchors, index_passes(at), count=count, **given)


def _indexed(builder: Builder, frames: int, height: int, width: int) -> dict[str, Any]:
    """The arguments with which a kernel finds anchors."""
    size = edge_maps.size_of_bits(frames, height, width)
    return {"index": builder.array("index"), "index_at": _index_shape(frames, height, width)[0], "size": size}


def _on_device(builder: Builder, name: str, words: int) -> View:
    builder.require_room(4 * words, "its working memory")
    return builder.output(name, (words,), "uint32", kind=IMAGE)


@operation("find_contours", "like", "bits", "index", outs=())
def _trace(builder: Builder, mode: str, simple: bool, sizes: Sizes) -> None:
    """Join the anchors into contours. The counts are of the contours, and of the contours and points together."""
    *size, anchors = sizes
    counts = builder.output("counts", (2,), "uint32", kind=NUMPY)
    ranked = _on_device(builder, "cycles", cycles.WINDOW_WORDS * anchors)
    sums = _on_device(builder, "sums", room_for_sums(2 * anchors))
    parents = _on_device(builder, "parents", anchors) if _NESTED[mode] else None
    links = builder.scratch(ranked.shape, "uint32")
    search = {"room": anchors, "simple": int(simple), "nested": _NESTED[mode], "external": int(mode == "external")}
    given = _indexed(builder, *size) | {"bits": builder.array("bits"), "stretches": links, "search": search}
    builder.launch(stretches.link_anchors, {"link": links.nbytes}, **given)
    _rank(builder, links, ranked, anchors)
    passes = ({"neighbours": parents.nbytes} if parents else {}) | {"choose": 8 * anchors}
    builder.launch(stretches.choose_contours, passes, cycles=ranked, parents=parents, counts=sums, **given)
    sum_in_place(builder, sums, 2 * anchors)
    transfers.copy(builder, sums.narrow(0, anchors, 1).splice(0, 1, [2], [4 * anchors]), counts)


def _rank(builder: Builder, links: View, ranked: View, longest: int) -> None:
    """Fill `ranked` with the complete windows of `links`, in which no cycle has more than `longest` members."""
    mark, bits = builder.mark(), _CPU_JOIN_BITS if builder.device.grid.contiguous else _GPU_JOIN_BITS
    spare, rounds = builder.scratch(links.shape, "uint32"), 1
    while longest > 1 << (bits * rounds):
        rounds += 1
    work = {"members": links.shape[0] // cycles.WINDOW_WORDS, "joined": 1 << bits}
    for remaining in reversed(range(rounds)):
        wider = spare if remaining % 2 else ranked
        builder.launch(cycles.join_windows, {"rank": wider.nbytes}, windows=links, wider=wider, work=work)
        links = wider
    builder.release(mark)


@operation("find_contours", "like", "bits", "index", "cycles", "sums", "parents", outs=())
def _write(builder: Builder, mode: str, simple: bool, sizes: Sizes, room: Sizes, kind: Kind | None) -> None:
    """`room` is for at least as many contours and points as there are."""
    (*size, anchors), (contours, points) = sizes, room
    builder.require_room(max(8 * points, 16 * contours), "a result")
    results = counted.outputs(builder, _POINT_FIELDS, points, kind)
    results |= counted.outputs(builder, _OFFSET_FIELDS, contours + 1, kind)
    results |= counted.outputs(builder, _CONTOUR_FIELDS, contours, kind)
    if not contours:
        transfers.copy(builder, builder.table(np.zeros(1, np.int32)), results["offsets"])
        return
    sums, is_tree = builder.array("sums"), mode in _TREES
    given = _indexed(builder, *size) | {"sums": sums, "parents": builder.array("parents") if is_tree else None}
    given["order"] = {"anchors": anchors, "contours": contours, "simple": int(simple), "is_toured": int(is_tree)}
    given["tour"] = _plan_tour(builder, given) if is_tree else None
    with counted.filling(builder, results) as targets:
        given |= {name: view for name, view in targets.items() if name not in ("area", "box")}
        given |= {"bits": builder.array("bits"), "cycles": builder.array("cycles")}
        builder.launch(order.write_contours, {"write": targets["xy"].nbytes}, **given)
        _plan_measures(builder, targets, sums, {"points": points, "contours": contours, "count_at": anchors})


def _plan_tour(builder: Builder, given: dict[str, Any]) -> View:
    """The ranked tour of a tree of contours."""
    anchors, contours, sums = given["order"]["anchors"], given["order"]["contours"], given["sums"]
    families = builder.scratch((contours,), "uint32")
    tour, ranked = (builder.scratch((contours * order.TOUR_MEMBERS * cycles.WINDOW_WORDS,), "uint32") for _ in "12")
    builder.launch(order.list_families, {"families": tour.nbytes}, families=families, tour=tour, **given)
    families, members = sort_keys(builder, families, sums.narrow(0, anchors, 1))
    linked = {"families": families, "members": members, "sums": sums, "tour": tour, "order": given["order"]}
    builder.launch(order.link_tour, {"tour": tour.nbytes // 2}, **linked)
    _rank(builder, tour, ranked, 2 * contours)
    return ranked


def _plan_measures(builder: Builder, targets: dict[str, View], sums: View, tree: dict[str, int]) -> None:
    nodes = [tree["points"]]  # on each level
    while nodes[-1] > _MOST_TOP_SUMMARIES:
        nodes.append(nodes[-1] >> FAN_SHIFT)
    summaries = builder.scratch((max(sum(nodes[1:]), 1), measure.SUMMARY_WORDS), "uint32")
    for level in range(1, len(nodes)):
        given = {"xy": targets["xy"], "summaries": summaries, "tree": tree | {"level": level}}
        builder.launch(measure.summarise, {"summarise": 4 * measure.SUMMARY_WORDS * nodes[level]}, **given)
    given = {**targets, "summaries": summaries, "sums": sums, "tree": tree | {"level": len(nodes) - 1}}
    passes = {"measure": targets["area"].nbytes + targets["box"].nbytes}
    builder.launch(measure.measure_contours, passes, **given)
