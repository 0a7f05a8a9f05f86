"""Planning for Canny's passes, which every operation on gradients shares."""

import math
from typing import Any

from taichi_canny.planning.builder import LEVELS, Builder
from taichi_canny.planning.frames import Frames, is_interleaved, is_tidy
from taichi_canny.planning.view import View

DEPTHS = (*LEVELS, "uint16")  # the dtypes that Canny takes
MAX_BAND = 64


def arithmetic(aperture: Any, l2: Any, wide: bool) -> Any:
    """The checked options, as the kernels' template."""
    from taichi_canny.kernels.canny.lanes import Arithmetic

    if aperture not in (3, 5, 7):
        raise ValueError(f"aperture is {aperture!r}, but must be 3, 5 or 7.")
    if l2 not in (False, True):
        raise TypeError(f"l2 is {l2!r}, but must be True or False.")
    return Arithmetic(int(aperture), bool(l2), wide)


def in_lanes(maths: Any, *, squares: bool = False) -> Any:
    """The same arithmetic with two pixels to a word, if their gradients fit. For L2, only with `squares`."""
    if maths.aperture < 7 and not maths.wide and (squares or not maths.l2):
        return maths._replace(lanes=2, span=4)
    return maths


def samples_of(rows: View) -> Any:
    """What packed rows hold, as the kernels' template."""
    from taichi_canny.kernels.common.memory import Samples

    return Samples(rows.itemsize, rows.shape[-1], is_interleaved(rows), rows.dtype.startswith("int"))


def forest_bytes(images: Frames) -> int:
    """The size of one frame's union-find state."""
    from taichi_canny.kernels.canny.forest import PLANES

    return 4 * PLANES * -(-images.height // 4) * -(-images.width // 8)


def forest_passes(nbytes: int) -> dict[str, int]:
    """The bytes that the union and the flag pass write, of a state this large: the parents, and the first plane."""
    from taichi_canny.kernels.canny.forest import PLANES

    return {"union": nbytes // PLANES * (PLANES - 2), "flag": nbytes // PLANES}


def band_rows(builder: Builder, part: Frames, strip: int) -> int:
    """Rows per thread: as many as leave every thread a strip, since each band reads a few rows twice."""
    grid = builder.device.grid.heavy
    strip_rows = math.prod(part.batch) * -(-part.width // strip) * part.height
    rounds = -(-strip_rows // (grid.workers * MAX_BAND))
    return 4 * -(-strip_rows // (4 * grid.workers * rounds))


def destination(builder: Builder, dst: View) -> dict[str, Any]:
    """The output pass's arguments, for the widest stores that the rows allow."""
    from taichi_canny.kernels.canny.output import PAIRS, RAGGED, WORDS

    if builder.plan.takes_wide_stores(dst):
        return {"dst_pairs": dst, "stores": PAIRS}
    return {"dst_words": dst, "stores": WORDS} if is_tidy(dst) else {"dst": dst, "stores": RAGGED}


def launch_fused(
    builder: Builder, part: Frames, src: View, maths: Any, rules: dict[str, Any], dst: View | None
) -> View:
    """Add Canny of one part, and return its state. Without a `dst`, it stops after the unions."""
    from taichi_canny.kernels.canny import fused

    # Colour's squares would not fit a GPU's registers.
    maths = in_lanes(maths, squares=part.channels == 1 or builder.device.backend == "cpu")
    state = builder.plan.scratch((math.prod(part.batch) * forest_bytes(part),))
    arguments = {"src": src, "state": state, "size": src, **(destination(builder, dst) if dst else {})}
    passes = {"classify": state.nbytes, "union": forest_passes(state.nbytes)["union"]}
    if dst:  # the output pass flags on its way
        passes["output"] = dst.nbytes
    arguments |= {"samples": samples_of(src), "maths": maths, "band": band_rows(builder, part, maths.strip), **rules}
    grid = builder.device.grid._replace(simd=maths.lanes == 2)
    rows_in_registers = part.channels * maths.aperture * (1 if maths.lanes == 2 else 3)  # one lane needs far more
    if builder.device.backend == "cuda" and not maths.wide and rows_in_registers <= 9:
        grid = grid._replace(block=2 * grid.block)  # holds the compiler to 128 registers, which these nearly fit
    builder.launch(fused.canny, passes, [dst] if dst else [], grid=grid, passes=tuple(passes), **arguments)
    return state
