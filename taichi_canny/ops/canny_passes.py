"""Planning for Canny's passes, which every operation on gradients shares."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from taichi_canny.interop.kind import Place
from taichi_canny.kernels.canny import fused
from taichi_canny.kernels.canny.floats import Floats
from taichi_canny.kernels.canny.forest import PLANES, tiles_of
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.canny.output import PAIRS, RAGGED, WORDS
from taichi_canny.kernels.canny.output_runs import output_in_runs
from taichi_canny.kernels.canny.paint import paint
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import CannyInput
from taichi_canny.ops.holes import marked_by
from taichi_canny.planning import levels, overlap
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.conversion import range_record
from taichi_canny.planning.frames import Frames, is_interleaved, is_packed, is_tidy, samples_of
from taichi_canny.planning.layout import with_channels
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.view import View
from taichi_canny.runtime.device import Device, Grid

TILE_BYTES = 4 * PLANES  # of union-find state
MAX_BAND = 64
PASS_LANES = 4
PART_PIXELS = 32  # on a lane, for each of the device's workers: about a 4K frame on an H100


def check_channels(channels: Any) -> None:
    if channels is not None and channels not in range(1, 5):
        raise ValueError(f"channels is {channels!r}, but must be None or 1 to 4.")


def in_lanes(maths: Arithmetic, *, squares: bool = False) -> Arithmetic:
    """The same arithmetic with two pixels to a word, if their gradients fit. For L2, only with `squares`."""
    if maths.aperture < 7 and not maths.wide and (squares or not maths.l2):
        return maths._replace(lanes=2, span=4)
    return maths


def forest_bytes(images: Frames) -> int:
    """The size of one frame's union-find state."""
    return TILE_BYTES * math.prod(tiles_of(images.height, images.width))


def forest_passes(nbytes: int) -> dict[str, int]:
    """The bytes that the union and the flag pass write, of a state this large: the parents, and the first plane."""
    return {"union": nbytes // PLANES * (PLANES - 2), "flag": nbytes // PLANES}


def band_rows(builder: Builder, part: Frames, strip: int) -> int:
    """Rows per thread: as many as leave every thread a strip, since each band reads a few rows twice."""
    return band_for(builder.device, math.prod(part.batch) * -(-part.width // strip) * part.height)


def band_for(device: Device, strip_rows: int) -> int:
    """The same, given the sum of all strips' heights."""
    grid = device.grid.heavy
    rounds = -(-strip_rows // (grid.workers * MAX_BAND))
    return 4 * -(-strip_rows // (4 * grid.workers * rounds))


def destination(builder: Builder, dst: View | None) -> dict[str, Any]:
    """The output pass's arguments, for the widest stores that the rows allow."""
    arguments: dict[str, Any] = unused("dst", "dst_words", "dst_pairs", "stores")
    if dst is None:
        return arguments
    if builder.takes_wide_stores(dst):
        return arguments | {"dst_pairs": dst, "stores": PAIRS}
    return arguments | ({"dst_words": dst, "stores": WORDS} if is_tidy(dst) else {"dst": dst, "stores": RAGGED})


def registers_needed(maths: Arithmetic, channels: int) -> int:
    """Roughly, for the classify pass. Fitted to what `scripts/compile_for_vendors.py` prints."""
    history = (maths.aperture - 1) * (maths.span + 3)
    in_flight = 3 if maths.frugal else 2 * maths.span + 8  # a channel's loads, pixels and slopes
    return channels * (history + in_flight) + maths.span * (10 + 7 * maths.words) + 34


def within_registers(maths: Arithmetic, channels: int, registers: int | None) -> Arithmetic:
    """The form with the least work that fits, or else the smallest. Narrower strips repeat more of their margins."""
    forms = [maths, *[maths._replace(span=span, frugal=True) for span in (8, 4, 2) if span <= maths.span]]
    return next((form for form in forms if not registers or registers_needed(form, channels) <= registers), forms[-1])


def fused_form(device: Device, maths: Arithmetic, channels: int) -> tuple[Arithmetic, Grid]:
    """The lanes, the strip and the grid that suit the fused kernels on a device."""
    # Colour's squares would not fit a GPU's registers.
    maths = in_lanes(maths, squares=channels == 1 or device.grid.contiguous)
    maths = within_registers(maths, channels, device.registers)
    grid = device.grid._replace(simd=maths.lanes == 2)
    rows_in_registers = channels * maths.aperture * (1 if maths.lanes == 2 else 3)  # one lane needs far more
    if device.limits_registers and not maths.wide and rows_in_registers <= 9:
        grid = grid._replace(block=2 * grid.block)  # holds the compiler to 128 registers, which these nearly fit
    return maths, grid


def launch_fused(
    builder: Builder, part: Frames, src: View, maths: Arithmetic, rules: dict[str, Any], dst: View | None
) -> View:
    """Add Canny of one part, and return its state. Without a `dst`, it stops after the unions.

    `rules` has the arguments for the thresholds, the mask and the holes.
    """
    maths, grid = fused_form(builder.device, maths, part.channels)
    if grid.contiguous and grid.simd:  # as many whole tiles as fit 16 words, beside their margins
        maths = maths._replace(span=12 if maths.aperture == 3 else 8, padded=16)
    state = builder.scratch((math.prod(part.batch) * forest_bytes(part),))
    in_words = None if grid.contiguous else dst  # the CPU stores bytes, in a launch of its own
    arguments = {
        "src": src,
        "state": state,
        "size": src,
        **destination(builder, in_words),
        **unused("floats", "limits"),
    }
    passes = {"classify": state.nbytes, "union": forest_passes(state.nbytes)["union"]}
    if in_words:  # the output pass flags on its way
        passes["output"] = in_words.nbytes
    if src.dtype in levels.FLOATS:
        assert part.value_range
        arguments |= {"floats": Floats(src.dtype, part.value_range == (0, 1)), "limits": range_record(part.value_range)}
        grid = grid._replace(block=builder.device.grid.block)  # they spill at 128 registers
    band = band_rows(builder, part, 8 * maths.abreast)
    if builder.lanes > 1:  # the other lanes fill the rest of the GPU
        band = min(2 * band, MAX_BAND)
    arguments |= {"samples": samples_of(src), "maths": maths, "band": band, **rules}
    builder.launch(fused.canny, passes, grid=grid, **arguments)
    if dst and not in_words:
        grid = grid._replace(simd=True)
        builder.launch(output_in_runs, {"output": dst.nbytes}, state=state, dst=dst, size=dst, grid=grid)
    return state


def _of_passes(device: Device, images: Sequence[Frames], frame_bytes: int) -> overlap.Sharing | None:
    """On the device, one part's union and output wait for memory while another's classify computes."""
    if any(each.view.place is Place.HOST for each in images[:2]):
        return overlap.of_transfers(images, frame_bytes)
    if any(each.view.place is Place.HOST for each in images[2:]):
        return None  # each part would upload a shared mask again
    pixels = PART_PIXELS * device.grid.workers
    return overlap.in_parts_of(pixels, images[0].height * images[0].width, math.prod(images[0].batch), PASS_LANES)


def _read(source: CannyInput, part: Frames, missing: Frames | None, maths: Arithmetic) -> tuple[View, dict[str, Any]]:
    """Floats stay as they are where the classify pass is quicker to quantise them than a pass of their own."""
    view = part.view
    is_float, is_light = view.dtype in levels.FLOATS, maths.aperture == 3 and not (maths.l2 or maths.wide)
    if is_float and source.builder.device.grid.half_floats and is_light and _has_whole_tiles(view):
        rows = source.builder.read(replace(part, samples=view.dtype, value_range=None))
        return rows, marked_by(rows)
    return source.read(part, missing)


def _has_whole_tiles(view: View) -> bool:
    """Whether it lies on the device, in tidy rows that are a whole number of tiles wide."""
    return (
        view.place is Place.DEVICE
        and is_packed(view, is_interleaved(view))
        and is_tidy(view)
        and view.shape[-2] % 8 == 0
    )


def _can_be_painted(builder: Builder, dst: View) -> bool:
    """Whether to write a result that would otherwise be converted from one channel of bytes directly."""
    if (dst.dtype, dst.shape[-1]) == ("uint8", 1) or builder.device.grid.contiguous or dst.place is not Place.DEVICE:
        return False
    has_whole_pairs = builder.takes_wide_stores(dst) and (is_interleaved(dst) or dst.strides[-1] % 8 == 0)
    return has_whole_pairs and is_packed(dst, is_interleaved(dst)) and dst.span <= builder.device.max_buffer


def _launch_paint(builder: Builder, state: View, part: Frames) -> None:
    dst = part.view
    ends = levels.as_bits(np.array(part.value_range or (0, 255)), dst.dtype).tolist()
    background, edge = (end * (0xFFFFFFFF // (256**dst.itemsize - 1)) for end in ends)
    given = {"state": state, "dst": dst, "size": dst, "colours": {"background": background, "edge": edge}}
    builder.launch(paint, {"output": dst.nbytes}, samples=samples_of(dst), **given)


def plan_canny(
    builder: Builder, layout: Any, value_range: Any, aperture: Any, l2: Any, channels: Any, sigma: Any = None
) -> None:
    given = CannyInput.of(builder, layout, value_range, sigma)
    images, maths = given.images, given.arithmetic(aperture, l2)
    check_channels(channels)
    rules = edge_rules.EdgeRules.of(builder, images, maths, given.gain)
    edges = builder.result(images, with_channels(images.layout, channels), C=int(channels or 1))
    sharing = functools.partial(_of_passes, builder.device)
    scratch = max(forest_bytes(images), given.scratch_per_frame)
    parts = builder.parts(images, edges, *rules.arrays, given.missing, scratch_per_frame=scratch, overlap=sharing)
    for source, target, *arrays, missing in parts:
        src, holes = _read(given, source, missing, maths)
        arguments = rules.arguments(*arrays) | holes
        if _can_be_painted(builder, target.view):
            _launch_paint(builder, launch_fused(builder, source, src, maths, arguments, None), target)
        else:
            with builder.write(target, tidy=False, in_place=True) as dst:
                launch_fused(builder, source, src, maths, arguments, dst)
