"""Planning for the operations that follow Canny. Their input is an edge map: one channel of pixels, set or not."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from taichi_canny.interop.kind import ITEM_BYTES, Place
from taichi_canny.kernels.common import bit_rows
from taichi_canny.planning import levels, transfers
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.conversion import convert
from taichi_canny.planning.frames import Frames, as_frames
from taichi_canny.planning.steps import HostCopy
from taichi_canny.planning.view import View


def edge_map(builder: Builder, layout: Any, value_range: Any, name: str = "edges") -> Frames:
    """An input in which any nonzero pixel is set. If its range says that black is not 0, any level above black is."""
    spec = builder.specs[name]
    dtypes = [dtype for dtype, size in ITEM_BYTES.items() if size < 8 or spec.place is Place.HOST]
    layout = builder.layout_of(name, layout, dtypes)
    has_range = value_range is not None or spec.value_range
    limits = levels.resolve_range(name, spec.dtype, value_range, spec.value_range) if has_range else None
    view = as_frames(builder.array(name), layout)
    if view.shape[-1] != 1:
        raise ValueError(f"{name} has {view.shape[-1]} channels, but {builder.label} takes one. Pass one of them.")
    view = replace(view, dtype="uint8") if view.itemsize == 1 else view
    return Frames(view, layout, "uint8", limits if limits and limits[0] != 0 else None)


def read_bytes(builder: Builder, part: Frames) -> View:
    """A part of an edge map as packed rows of bytes, at any alignment. A set pixel's byte is not 0."""
    view = part.view
    if view.itemsize == 1 or part.value_range:
        return builder.read(part)
    if view.itemsize == 8:  # kernels have no such type
        flags = builder.scratch(view.shape, "uint8", place=Place.HOST)
        builder.steps.append(HostCopy(view, flags, _are_nonzero))
        return builder.read(replace(part, view=flags))
    rows = builder.rows(view.shape, "uint8")
    convert(builder, transfers.inbound(builder, view), rows, "nonzero")
    return rows


def _are_nonzero(samples: np.ndarray) -> np.ndarray:
    return samples != 0


def size_of_bits(frames: int, height: int, width: int) -> dict[str, int]:
    """The `Size` of a batch, for kernels that read its bits."""
    return {"frames": frames, "inner": 0, "height": height, "width": width}


def whole_batch(edges: Frames) -> dict[str, int]:
    return size_of_bits(math.prod(edges.batch), edges.height, edges.width)


def bit_words(edges: Frames) -> int:
    return math.prod(edges.batch) * edges.height * bit_rows.words_across(edges.width)


def pack_bits(builder: Builder, edges: Frames, bits: View) -> None:
    """Fill `bit_words(edges)` words on the device with a whole batch's rows of bits."""
    written = 0
    for (part,) in builder.parts(edges):
        pack_part(builder, part, bits.narrow(0, written, bit_words(part)))
        written += bit_words(part)


def pack_part(builder: Builder, part: Frames, bits: View) -> None:
    src = read_bytes(builder, part)
    builder.launch(bit_rows.pack_bits, {"bits": bits.nbytes}, src=src, bits=bits, size=src)
