"""Canny on a host image of any size, in two sweeps over bands of its rows."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from taichi_canny.interop.kinds import find_kind, is_dask, is_sliceable, lacks_indexing
from taichi_canny.ops.checks import integer
from taichi_canny.ops.large import seams, sweeps
from taichi_canny.ops.large.division import Division, Options, Piece, as_indexable, ranges_of
from taichi_canny.ops.large.spill import Spill, Ticket, new_result

LARGEST_CHUNK_ROW = 2**29  # bytes. A row of a source's chunks that is no larger is read at once, and so decoded once


class Band(NamedTuple):
    slices: tuple[slice, ...]  # where it lies in the whole result: a slice for each axis
    edges: np.ndarray


def canny_bands(
    image: Any,
    low: Any,
    high: Any,
    *,
    rows: int = 1,
    aperture: int = 3,
    l2: bool = False,
    sigma: float | None = None,
    channels: int | None = None,
    mask: Any = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
) -> Iterator[Band]:
    """`canny`'s result in bands of whole rows, from the top down, for a writer to stream. Each is the caller's to keep.

    `image` and `mask` need only `shape`, `dtype` and a `__getitem__` that takes a slice for each axis and returns a
    NumPy array, which may be masked. Each row of a frame is asked for once, in order, across its whole width. If there
    is a `chunks`, with a length for each axis, reads end where a chunk's rows end.

    Every band but a frame's last has a multiple of `rows` rows, such as a tile's height. A batch's frames come in
    order, several to a band if they are small. The other arguments are `canny`'s, and are checked at once.

    The whole image is read before the first band comes, since any pixel may decide it. Meanwhile two bits a pixel
    wait in a temporary file, so memory does not grow with the height.

    >>> [band.edges for band in canny_bands(np.array([[0, 0, 0, 255, 255, 255]], np.uint8), 100, 200)]
    [array([[  0,   0, 255,   0,   0,   0]], dtype=uint8)]
    """
    rows = integer("rows", rows, least=1)
    mask = as_indexable(mask)
    division = Division.of(image, low, high, mask, Options(layout, value_range, aperture, l2, channels, sigma))
    return _bands(division, image, mask, rows)


def canny_in_bands(image: Any, low: Any, high: Any, mask: Any, options: Options, out: Any) -> Any:
    mask = as_indexable(mask)
    division = Division.of(image, low, high, mask, options, out)
    if out is None:
        out = new_result(image, division.shape, division.dtype)
    _check_writable(out)
    if is_sliceable(out):
        for index, edges in _bands(division, image, mask, _chunk_rows(out, division.result_layout)):
            out[index] = edges
    else:
        for piece, surveyed, verdict in _settled_pieces(division, image, mask, 1):
            sweeps.finish(division, surveyed, verdict, out[piece.slices(division.result_layout, division.shape)])
    return out


def _check_writable(out: Any) -> None:
    """Now, and not once the whole image has been read."""
    if is_dask(out):
        raise TypeError("out cannot be used: a Dask array cannot be filled. Pass a Zarr array or an np.memmap.")
    if lacks_indexing(out):
        raise TypeError("out cannot be used: it cannot be filled a band at a time. Pass a NumPy or Zarr array.")
    if kind := find_kind(out):
        try:
            kind.check_writable(out)
        except (TypeError, ValueError) as error:
            raise type(error)(f"out cannot be used: {error}.") from None
    elif getattr(out, "read_only", False) or not hasattr(out, "__setitem__"):
        raise ValueError("out cannot be used: it is read-only.")


def _bands(division: Division, image: Any, mask: Any, rows_unit: int) -> Iterator[Band]:
    layout, shape = division.result_layout, division.shape
    for piece, surveyed, verdict in _settled_pieces(division, image, mask, rows_unit):
        batch, rows, columns = piece
        if columns.start == 0:
            edges = np.empty(division.result_shape([*map(len, batch)], len(rows), division.width), division.dtype)
        across = tuple(slice(columns.start, columns.stop) if letter == "W" else slice(None) for letter in layout)
        sweeps.finish(division, surveyed, verdict, edges[across])
        if columns.stop == division.width:
            yield Band(Piece(batch, rows, range(division.width)).slices(layout, shape), edges)


def _settled_pieces(
    division: Division, image: Any, mask: Any, rows_unit: int
) -> Iterator[tuple[Piece, sweeps.Survey, np.ndarray]]:
    """Each piece in order, with what finishes it. All input has been read by the first, so `out` may overwrite it."""
    sizes = (*division.batch, division.height, division.width)
    steps = division.piece_shape(division.batch, division.height, division.width, rows_unit)
    *frames, rows, columns = (ranges_of([size], step) for size, step in zip(sizes, steps, strict=True))
    readers = [_Reader("image", image, division.options.layout)]
    if mask is not None:
        readers.append(_Reader("mask", mask, division.mask_layout(mask)))
    surveys: list[tuple[Piece, Ticket]] = []

    def outline_of(batch: tuple[range, ...], row: int, column: int) -> Ticket:
        piece = Piece(batch, rows[row], columns[column])
        surveyed, outline = sweeps.survey(division, piece, *(each.read(division.window(piece)) for each in readers))
        surveys.append((piece, spill.put(surveyed)))
        return spill.put(outline)

    with Spill() as spill:
        verdicts = [
            seams.verdicts(len(rows), len(columns), functools.partial(outline_of, batch), spill.apply)
            for batch in itertools.product(*frames)
        ]
        readers.clear()
        for (piece, surveyed), verdict in zip(surveys, itertools.chain(*verdicts), strict=True):
            yield piece, spill.get(surveyed), spill.get(verdict)


def _chunk_rows(array: Any, layout: str) -> int:
    """The height of an array's chunks, if it has any and a row of them is not too much to hold."""
    chunks, axis = getattr(array, "shards", None) or getattr(array, "chunks", None), layout.index("H")
    if not (isinstance(chunks, tuple) and len(chunks) == len(layout) and isinstance(chunks[axis], int)):
        return 1
    row_samples = math.prod(size for letter, size in zip(layout, array.shape, strict=True) if letter in "WC")
    return chunks[axis] if chunks[axis] * row_samples * np.dtype(array.dtype).itemsize <= LARGEST_CHUNK_ROW else 1


class _Reader:
    """Gives an array's windows, from the top of each frame down. A lazy array is asked for each row only once."""

    def __init__(self, name: str, array: Any, layout: str) -> None:
        self._name, self._array, self._layout = name, array, layout
        self._axis, self._unit = layout.index("H"), _chunk_rows(array, layout)
        self._held = Piece((), range(0), range(0))
        self._pixels: Any = None

    def read(self, window: Piece) -> Any:
        array, layout = self._array, self._layout
        if not is_sliceable(array):
            return array[window.slices(layout, array.shape)]
        held = self._held.rows if self._held.batch == window.batch else range(0)
        if window.rows.stop > held.stop:
            stop = min(-(-window.rows.stop // self._unit) * self._unit, array.shape[self._axis])
            columns = range(array.shape[layout.index("W")])
            pixels = self._fetch(Piece(window.batch, range(held.stop, stop), columns))
            if held:
                kept = self._cut(range(window.rows.start, held.stop), columns)
                library: Any = np.ma if np.ma.isMaskedArray(kept) or np.ma.isMaskedArray(pixels) else np
                pixels = library.concatenate((kept, pixels), self._axis)
            self._held, self._pixels = Piece(window.batch, range(window.rows.start, stop), columns), pixels
        return self._cut(window.rows, window.columns)

    def _cut(self, rows: range, columns: range) -> Any:
        top = self._held.rows.start
        cuts = {"H": slice(rows.start - top, rows.stop - top), "W": slice(columns.start, columns.stop)}
        return self._pixels[tuple(cuts.get(letter, slice(None)) for letter in self._layout)]

    def _fetch(self, piece: Piece) -> np.ndarray:
        array, shape = self._array, tuple(map(len, piece.along(self._layout, self._array.shape)))
        pixels = array[piece.slices(self._layout, array.shape)]
        pixels = np.asanyarray(pixels.compute() if is_dask(pixels) else pixels)
        if (pixels.shape, pixels.dtype.name) != (shape, np.dtype(array.dtype).name):
            raise ValueError(
                f"{self._name} cannot be used: a slice that should be {np.dtype(array.dtype).name} of shape {shape} "
                f"is {pixels.dtype.name} of shape {pixels.shape}."
            )
        return pixels
