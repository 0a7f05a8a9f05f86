"""A checked call of `canny`, and how its arrays divide into pieces."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.interop.kinds import NUMPY, PIL, is_dask, is_sliceable, lacks_indexing
from taichi_canny.interop.placeholder import Placeholder
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import halo
from taichi_canny.ops.canny_passes import plan_canny
from taichi_canny.ops.copies import download
from taichi_canny.ops.define import operation
from taichi_canny.ops.masks import mask_layouts
from taichi_canny.planning import layout as layouts
from taichi_canny.planning import levels

PIECE_BYTES = 2**26  # of a piece's pixels, or of its result
SCRATCH_RATIO = 16  # no buffer of a piece, with its halo, is this many times as large
TILE = 4, 8  # rows and columns
LEAST_HALOS = 4  # in a piece's height and width, so that few pixels are read twice

_whole = operation("canny", "image", *edge_rules.NAMES)(plan_canny)  # only ever given placeholders


class Options(NamedTuple):
    """In the order of `plan_canny`'s parameters."""

    layout: Any
    value_range: Any
    aperture: Any
    l2: Any
    channels: Any
    sigma: Any


class Piece(NamedTuple):
    """A rectangle of some frames."""

    batch: tuple[range, ...]
    rows: range
    columns: range

    def along(self, layout: str, shape: Sequence[int]) -> list[range]:
        """Its range on each axis of an array. It has all channels, and an axis of length 1 serves every frame."""
        ranges = layouts.shape_of(layout, self.batch, H=self.rows, W=self.columns, C=None)
        return [range(size) if each is None or size == 1 else each for each, size in zip(ranges, shape, strict=True)]

    def slices(self, layout: str, shape: Sequence[int]) -> tuple[slice, ...]:
        return tuple(slice(each.start, each.stop) for each in self.along(layout, shape))


@dataclass(frozen=True)
class Division:
    """It holds no pixels, so it can travel to Dask's workers."""

    options: Options  # with the image's layout filled in
    thresholds: tuple[Any, Any]
    batch: tuple[int, ...]
    height: int
    width: int
    dtype: np.dtype  # the result's
    piece_pixels: int

    @classmethod
    def of(cls, image: Any, low: Any, high: Any, mask: Any, options: Options, out: Any = None) -> "Division":
        """Raise whatever a call on the whole image would, apart from its size. No pixel is read."""
        if not (NUMPY.accepts(image) or is_sliceable(image)):
            raise TypeError(f"image is a {type(image).__name__}, but must have a shape, a dtype and slices.")
        arrays, numbers = edge_rules.split(_in_memory(low), _in_memory(high), mask)
        inputs = _placeholder(image), *(_placeholder(each) if is_sliceable(each) else each for each in arrays)
        outs = () if out is None else (_placeholder(out) if NUMPY.accepts(out) or is_sliceable(out) else out,)
        (result,) = _whole.run(inputs, tuple(options), outs)
        has_256_levels = inputs[0].dtype in levels.FLOATS and not options.sigma
        edge_rules.check_thresholds(numbers[0], numbers[1], inputs[0].dtype if has_256_levels else None)
        low, high = arrays[1:] or numbers
        if has_256_levels:  # these find the same edges as 0, and a piece that had no others would refuse them
            low, high = (np.where(each < 1, 0, each) if NUMPY.accepts(each) else each for each in (low, high))

        layout = layouts.resolve("image", inputs[0].shape, options.layout, None)
        sizes = dict(zip(layout, inputs[0].shape, strict=True))
        batch = tuple(size for letter, size in zip(layout, inputs[0].shape, strict=True) if letter not in "HWC")
        pixel_bytes = max(sizes.get("C", 1), int(options.channels or 1)) * np.dtype(image.dtype).itemsize
        piece_bytes = min(PIECE_BYTES, _whole.device_for(()).max_buffer // SCRATCH_RATIO)
        return cls(
            options._replace(layout=layout),
            (low, high),
            batch,
            sizes["H"],
            sizes["W"],
            np.dtype(result.dtype),
            max(piece_bytes // pixel_bytes, 1),
        )

    @property
    def result_layout(self) -> str:
        return layouts.with_channels(self.options.layout, self.options.channels)

    @property
    def result_range(self) -> tuple[float, float] | None:
        return tuple(self.options.value_range) if self.dtype.name in levels.RANGED else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The whole result's."""
        return self.result_shape(self.batch, self.height, self.width)

    def result_shape(self, batch: Sequence[int], height: int, width: int) -> tuple[int, ...]:
        return layouts.shape_of(self.result_layout, batch, H=height, W=width, C=int(self.options.channels or 1))

    def mask_layout(self, mask: Any) -> str:
        return next(form for form in mask_layouts(self.options.layout) if len(form) == len(mask.shape))

    @functools.cached_property
    def halos(self) -> tuple[int, int]:
        """The rows and the columns around a piece that its survey reads.

        They make every tile of the window that the piece overlaps right, as strength spreads within a tile.
        """
        reach = halo(self.options.aperture, self.options.sigma)
        return reach + TILE[0] - 1, reach + TILE[1] - 1

    def window(self, piece: Piece) -> Piece:
        rows, columns = (
            range(max(each.start - halo, 0), min(each.stop + halo, size))
            for each, halo, size in zip(piece[1:], self.halos, (self.height, self.width), strict=True)
        )
        return Piece(piece.batch, rows, columns)

    def seams_of(self, piece: Piece) -> tuple[bool, ...]:
        """Whether it has a neighbour above, below, to the left and to the right."""
        _, rows, columns = piece
        return rows.start > 0, rows.stop < self.height, columns.start > 0, columns.stop < self.width

    def thresholds_of(self, piece: Piece) -> tuple[Any, Any]:
        index = tuple(slice(each.start, each.stop) for each in piece.batch)
        low, high = (each[index[: len(each.shape)]] if getattr(each, "shape", ()) else each for each in self.thresholds)
        return low, high

    def piece_shape(self, batch: Sequence[int], height: int, width: int, rows_unit: int = 1) -> tuple[int, ...]:
        """The frames, rows and columns of the pieces that a block of this size is cut into. Wide ones come first."""
        least_rows, least_columns = (LEAST_HALOS * halo for halo in self.halos)
        rows = max(self.piece_pixels // width, least_rows)
        rows = height if rows >= height else min(max(rows // rows_unit, 1) * rows_unit, height)
        columns = min(max(self.piece_pixels // rows // TILE[1] * TILE[1], least_columns), width)
        if rows * width <= self.piece_pixels:
            columns = width
        frames = list[int]()
        for size in reversed(batch):
            frames.insert(0, max(min(self.piece_pixels // (rows * columns * math.prod(frames)), size), 1))
        return (*frames, rows, columns)


def ranges_of(lengths: Sequence[int], step: int) -> list[range]:
    """Consecutive blocks of those lengths, each cut into steps."""
    blocks = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [range(start, min(start + step, stop)) for first, stop in blocks for start in range(first, stop, step)]


def as_indexable(array: Any) -> Any:
    """A mask or thresholds, in a form from which each piece can take its part."""
    return download.run((array,), ())[0] if lacks_indexing(array) or PIL.accepts(array) else array


def _in_memory(threshold: Any) -> Any:
    return np.asarray(threshold) if is_sliceable(threshold) or is_dask(threshold) else as_indexable(threshold)


def _placeholder(array: Any) -> Placeholder:
    """Opening a NumPy array may copy it, and a lazy one cannot be opened."""
    return Placeholder(tuple(map(int, array.shape)), np.dtype(array.dtype).name, None)
