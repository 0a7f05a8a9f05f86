"""Canny on the fused schedule."""

import math
from typing import Any

from taichi_canny import criteria
from taichi_canny.interop.layout import with_channels
from taichi_canny.planning.frames import Frames, is_interleaved, is_tidy
from taichi_canny.planning.job import LEVELS, Job
from taichi_canny.planning.stage import stage
from taichi_canny.planning.view import View

DEPTHS = (*LEVELS, "uint16")  # the dtypes that Canny takes
MAX_BAND = 64


def canny(
    image: Any,
    low: Any,
    high: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    channels: int | None = None,
    mask: Any = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: Any = None,
) -> Any:
    """Find edges: the bytes of `cv2.Canny(image, low, high, apertureSize=aperture, L2gradient=l2)`.

    Parameters
    ----------
    image
        A NumPy, torch, CuPy, JAX or Taichi array, a PIL image or a `tc.Image`, with 1 to 4 channels. It is uint8,
        uint16, or a float type with a `value_range`. Each pixel takes the gradient of its strongest channel.
    low, high
        Thresholds on the gradient magnitude, in either order, on the 0-255 scale (0-65535 for a uint16 array).
        Numbers, or arrays shaped as a leading part of the batch axes.
    aperture
        The Sobel size: 3, 5 or 7.
    l2
        Use the Euclidean magnitude, not `abs(dx) + abs(dy)`.
    channels
        Return this many equal channels.
    mask
        bool or uint8. Where it is 0, a pixel is never an edge and carries no weak path. One mask may serve a batch.
    layout
        A letter per axis, such as "BCHW". Needed unless the image is HW or HWC.
    value_range
        The values of black and white in a float image, such as (0, 1).
    out
        An array to fill and return. It may be `image`.

    Returns
    -------
    An array of the same kind on the same device: 0 and 255 as uint8, or the ends of a float image's range.

    >>> canny(np.array([[0, 0, 0, 255, 255, 255]], np.uint8), 100, 200)
    array([[  0,   0, 255,   0,   0,   0]], dtype=uint8)
    """
    arrays, numbers = criteria.split(low, high, mask)
    options = (layout, value_range, aperture, l2, channels)
    return _canny.run((image, *arrays), options, () if out is None else (out,), numbers)[0]


def arithmetic(aperture: Any, l2: Any, wide: bool) -> Any:
    """The checked options, as the kernels' template."""
    from taichi_canny.kernels.lanes import Arithmetic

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
    from taichi_canny.kernels.words import Samples

    return Samples(rows.itemsize, rows.shape[-1], is_interleaved(rows), rows.dtype.startswith("int"))


def forest_bytes(images: Frames) -> int:
    """The size of one frame's union-find state."""
    from taichi_canny.kernels.forest import PLANES

    return 4 * PLANES * -(-images.height // 4) * -(-images.width // 8)


def forest_passes(nbytes: int) -> dict[str, int]:
    """The bytes that the union and the flag pass write, of a state this large: the parents, and the first plane."""
    from taichi_canny.kernels.forest import PLANES

    return {"union": nbytes // PLANES * (PLANES - 2), "flag": nbytes // PLANES}


def band_rows(job: Job, part: Frames, strip: int) -> int:
    """Rows per thread: as many as leave every thread a strip, since each band reads a few rows twice."""
    grid = job.device.grid.heavy
    strip_rows = math.prod(part.batch) * -(-part.width // strip) * part.height
    rounds = -(-strip_rows // (grid.workers * MAX_BAND))
    return 4 * -(-strip_rows // (4 * grid.workers * rounds))


def destination(job: Job, dst: View) -> dict[str, Any]:
    """The output pass's arguments, for the widest stores that the rows allow."""
    from taichi_canny.kernels.output import PAIRS, RAGGED, WORDS

    if job.plan.takes_wide_stores(dst):
        return {"dst_pairs": dst, "stores": PAIRS}
    return {"dst_words": dst, "stores": WORDS} if is_tidy(dst) else {"dst": dst, "stores": RAGGED}


def launch_fused(job: Job, part: Frames, src: View, maths: Any, rules: dict[str, Any], dst: View | None) -> View:
    """Add Canny of one part, and return its state. Without a `dst`, it stops after the unions."""
    from taichi_canny.kernels import fused

    # Colour's squares would not fit a GPU's registers.
    maths = in_lanes(maths, squares=part.channels == 1 or job.device.backend == "cpu")
    state = job.plan.scratch((math.prod(part.batch) * forest_bytes(part),))
    arguments = {"src": src, "state": state, "size": src, **(destination(job, dst) if dst else {})}
    passes = {"classify": state.nbytes, "union": forest_passes(state.nbytes)["union"]}
    if dst:  # the output pass flags on its way
        passes["output"] = dst.nbytes
    arguments |= {"samples": samples_of(src), "maths": maths, "band": band_rows(job, part, maths.strip), **rules}
    grid = job.device.grid._replace(simd=maths.lanes == 2)
    rows_in_registers = part.channels * maths.aperture * (1 if maths.lanes == 2 else 3)  # one lane needs far more
    if job.device.backend == "cuda" and not maths.wide and rows_in_registers <= 9:
        grid = grid._replace(block=2 * grid.block)  # holds the compiler to 128 registers, which these nearly fit
    job.launch(fused.canny, passes, [dst] if dst else [], grid=grid, passes=tuple(passes), **arguments)
    return state


@stage("canny", "image", *criteria.NAMES)
def _canny(job: Job, layout: Any, value_range: Any, aperture: Any, l2: Any, channels: Any) -> None:
    images = job.image("image", layout, value_range, DEPTHS)
    maths = arithmetic(aperture, l2, images.samples == "uint16")
    if channels is not None and channels not in range(1, 5):
        raise ValueError(f"channels is {channels!r}, but must be None or 1 to 4.")
    rules = criteria.Criteria.of(job, images, maths)
    edges = job.result(images, with_channels(images.layout, channels), C=int(channels or 1))
    for source, target, *parts in job.parts(images, edges, *rules.arrays, scratch_per_frame=forest_bytes(images)):
        src, arguments = job.read(source), rules.arguments(*parts)
        with job.write(target, tidy=False, in_place=True) as dst:
            launch_fused(job, source, src, maths, arguments, dst)
