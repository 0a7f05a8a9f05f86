"""The device's two turns at a piece: a survey of its pixels, and its edges once the seams are settled."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.interop.kinds import NUMPY
from taichi_canny.kernels.canny import pieces
from taichi_canny.kernels.canny.forest import tiles_of
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import CannyInput
from taichi_canny.ops.canny_passes import destination, forest_bytes, forest_passes, launch_fused
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import MISSING, with_missing
from taichi_canny.ops.large import seams
from taichi_canny.ops.large.division import Division, Piece
from taichi_canny.planning import overlap, transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, as_frames
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.templates import Sizes


class Survey(NamedTuple):
    """All that a piece's edges depend on, but for the verdict on its outline. It takes two bits a pixel."""

    bits: np.ndarray  # batch axes, tiles down, tiles across, 2
    border: np.ndarray  # a row of labels for each frame
    height: int
    width: int


def survey(division: Division, piece: Piece, window: Any, mask: Any = None) -> tuple[Survey, seams.Outline]:
    """From the pixels and the mask in `division.window(piece)`."""
    outer, height, width = division.window(piece), len(piece.rows), len(piece.columns)
    crop = Sizes((piece.rows.start - outer.rows.start, piece.columns.start - outer.columns.start, height, width))
    arrays, numbers = edge_rules.split(*division.thresholds_of(piece), mask)
    bits, keys = _survey.run(with_missing(window, arrays, 3), (crop, *division.options), (), numbers)
    keys = keys.reshape(-1, 2 * (width + height))
    frames = np.arange(len(keys), dtype=np.int64)[:, None] << 32  # frames in different launches may share a key
    border = seams.relabel(np.where(keys >= seams.FIRST_WEAK, keys + frames, keys))
    sides = zip(np.split(border, np.cumsum([width, width, height]), axis=1), division.seams_of(piece), strict=True)
    count = max(int(border.max()) + 1, seams.FIRST_WEAK)
    outline = seams.Outline(tuple(side if is_seam else side[:, :0] for side, is_seam in sides), count)
    return Survey(bits, border, height, width), outline


def finish(division: Division, surveyed: Survey, verdict: np.ndarray, out: Any = None) -> Any:
    """A piece's edges: its own hysteresis, in which the border's pixels that are edges count as strong."""
    bits, border, height, width = surveyed
    frame, place = np.nonzero(verdict[border] & (border >= seams.FIRST_WEAK))
    y = np.r_[np.zeros(width, int), np.full(width, height - 1), :height, :height][place]
    x = np.r_[:width, :width, np.zeros(height, int), np.full(height, width - 1)][place]
    bits = bits.copy()  # Dask may finish a piece again
    strong = bits.reshape(-1, *bits.shape[-3:])[..., 1]
    np.bitwise_or.at(strong, (frame, y >> 2, x >> 3), (1 << (8 * (y & 3) + (x & 7))).astype(np.uint32))
    out = np.empty(division.result_shape(bits.shape[:-3], height, width), division.dtype) if out is None else out
    return _finish.run((bits,), (division.result_layout, division.result_range), (out,))[0]


@operation("canny", "image", *edge_rules.NAMES, MISSING, outs=())
def _survey(
    builder: Builder, crop: Any, layout: Any, value_range: Any, aperture: Any, l2: Any, _: Any, sigma: Any
) -> None:
    top, left, height, width = crop
    image = CannyInput.of(builder, layout, value_range, sigma)
    images, maths = image.images, image.arithmetic(aperture, l2)
    rules = edge_rules.EdgeRules.of(builder, images, maths, image.gain)
    shapes = {"bits": (*tiles_of(height, width), 2), "border": (1, 2 * (width + height), 1)}
    results = [
        Frames(builder.output(name, (*images.batch, *shape), "uint32", kind=NUMPY), images.layout, "uint32")
        for name, shape in shapes.items()
    ]
    down, across = tiles_of(images.height, images.width)
    place = {"top": top, "left": left, "down": down, "across": across}
    scratch = max(forest_bytes(images), image.scratch_per_frame)
    parts = builder.parts(
        images, *results, *rules.arrays, image.missing, scratch_per_frame=scratch, overlap=overlap.never
    )
    for source, bits_part, border_part, *arrays, missing in parts:
        src, holes = image.read(source, missing)
        window = launch_fused(builder, source, src, maths, rules.arguments(*arrays) | holes, None)
        core = replace(source, view=source.view.narrow(2, top, height).narrow(3, left, width))
        with transfers.outbound(builder, bits_part.view) as bits, transfers.outbound(builder, border_part.view) as keys:
            given = {"window": window, "crop": place, "bits": bits, "border": keys, **destination(builder, None)}
            _launch(builder, core, {"crop": bits.nbytes}, {"border": keys.nbytes}, given)


@operation("canny", "bits")
def _finish(builder: Builder, layout: str, value_range: Any) -> None:
    spec = builder.specs["out"]
    view = builder.output("out", spec.shape, spec.dtype, layout, value_range)
    edges = Frames(as_frames(view, layout), layout, "uint8", value_range)
    surveyed = Frames(builder.array("bits"), layout, "uint32")
    for bits, target in builder.parts(surveyed, edges, scratch_per_frame=forest_bytes(edges), overlap=overlap.never):
        given: dict[str, Any] = {"bits": transfers.inbound(builder, bits.view), **unused("window", "crop", "border")}
        with builder.write(target, tidy=False, in_place=True) as dst:
            _launch(builder, target, {}, {"output": dst.nbytes}, given | destination(builder, dst))


def _launch(
    builder: Builder, part: Frames, before: dict[str, int], after: dict[str, int], given: dict[str, Any]
) -> None:
    """Build a part's forest from its bits, between other passes."""
    state = builder.scratch((math.prod(part.batch) * forest_bytes(part),))
    passes = {**before, "tile": state.nbytes, "union": forest_passes(state.nbytes)["union"], **after}
    builder.launch(pieces.piece, passes, state=state, size=part.view, **given)
