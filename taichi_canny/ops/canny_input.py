"""What Canny and its relatives differentiate: an image's levels, smoothed if there is a `sigma`, and its holes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.kernels.canny.smoothing import BLOCK, mend_blur
from taichi_canny.ops.checks import flag, real
from taichi_canny.ops.deep_blur import DeepBlur
from taichi_canny.ops.deep_pictures import TO_SIXTEEN_BITS, picture_gain
from taichi_canny.ops.holes import MISSING, NO_HOLES, marked_by, new_alarm
from taichi_canny.ops.taps import MAX_SIGMA, in_a_row
from taichi_canny.planning import levels, transfers
from taichi_canny.planning.builder import LEVELS, Builder
from taichi_canny.planning.conversion import convert
from taichi_canny.planning.frames import Frames, is_interleaved, samples_of
from taichi_canny.planning.view import View

DEPTHS = (*LEVELS, "uint16", "int16")  # the dtypes that Canny takes


def arithmetic(aperture: Any, l2: Any, wide: bool) -> Arithmetic:
    """The checked options, as the kernels' constant."""
    if aperture not in (3, 5, 7):
        raise ValueError(f"aperture is {aperture!r}, but must be 3, 5 or 7.")
    return Arithmetic(int(aperture), flag("l2", l2), wide)


def smoothing(sigma: Any) -> DeepBlur | None:
    """The checked option, as its blur. There is none for None or 0."""
    if sigma is None:
        return None
    if getattr(sigma, "shape", None) == ():  # an array of one number, as any option may be
        sigma = sigma.item()
    if not 0 <= real("sigma", sigma) <= MAX_SIGMA:
        raise ValueError(f"sigma is {sigma!r}, but must be a finite number of pixels, from 0 to {MAX_SIGMA}.")
    return DeepBlur.of_sigma(float(sigma)) if sigma else None


def halo(aperture: Any, sigma: Any) -> int:
    """How many more rows, or columns, a piece of an image needs on each side to have the whole image's labels.

    >>> halo(3, None), halo(5, 2)
    (2, 11)
    """
    blur = smoothing(sigma)
    return arithmetic(aperture, False, False).margin + (blur.reach if blur else 0)


@dataclass(frozen=True)
class CannyInput:
    builder: Builder
    images: Frames
    missing: Frames | None  # a masked array's mask, shaped to be cut into parts with the images
    blur: DeepBlur | None

    @classmethod
    def of(
        cls, builder: Builder, layout: Any, value_range: Any, sigma: Any = None, name: str = "image"
    ) -> "CannyInput":
        images = builder.image(name, layout, value_range, DEPTHS)
        missing = builder.integers(MISSING, images.layout, ["bool"]) if MISSING in builder.specs else None
        return cls(builder, images, missing, smoothing(sigma))

    @property
    def samples(self) -> str:
        """The dtype of the rows that `read` returns."""
        return "uint16" if self.blur else self.images.samples

    @property
    def gain(self) -> int:
        """What thresholds are multiplied by to reach the units of those rows."""
        if self.blur and self.images.depth == 1:
            return TO_SIXTEEN_BITS
        return picture_gain(self.builder.like.kind, self.images.samples)

    @property
    def scratch_per_frame(self) -> int:
        return self.blur.scratch_per_frame(self.images) if self.blur else 0

    def arithmetic(self, aperture: Any, l2: Any) -> Arithmetic:
        return arithmetic(aperture, l2, self.samples in ("uint16", "int16"))

    def read(self, part: Frames, missing: Frames | None, into: View | None = None) -> tuple[View, dict[str, Any]]:
        """A part as packed rows, and the arguments by which kernels find its holes. The rows are `into`, if given."""
        builder = self.builder
        holes = marked_by(transfers.resident(builder, missing.view)) if missing else NO_HOLES
        if part.value_range or part.samples != self.samples:
            view, alarm = part.view, new_alarm(builder) if part.view.dtype in levels.FLOATS else None
            view = transfers.resident(builder, view) if alarm else transfers.inbound(builder, view)
            holes = marked_by(view, alarm) if alarm else holes
            rows = into if into and not self.blur else builder.rows(view.shape, self.samples, is_interleaved(view))
            rule = "quantise" if part.value_range else "deepen"
            convert(builder, view, rows, rule, limits=part.value_range, alarm=alarm)
        else:
            rows = part.view if into and not self.blur else builder.read(part)
        if self.blur:
            rows = self._smoothed(self.blur, rows, holes)
        if into and rows is not into:
            transfers.copy(builder, rows, into)
        return into or rows, holes

    def _smoothed(self, blur: DeepBlur, src: View, holes: dict[str, Any]) -> View:
        builder, reach = self.builder, blur.reach
        if not reach:  # all the weight is in the centre
            return src
        dst = blur.blurred(builder, src)
        if holes["marks"]:
            mark, (*batch, height, width, _) = builder.mark(), src.shape
            blocks = builder.scratch((math.prod(batch) * -(-height // BLOCK) * -(-width // BLOCK),), "uint32")
            sums, present = (builder.scratch((math.prod(src.shape),), "uint32") for _ in range(2))
            weights = np.array(in_a_row(blur.across), np.uint32)
            given = {"blocks": blocks, "sums": sums, "present": present, "weights": builder.table(weights), **holes}
            passes = {"holes": blocks.nbytes, "mend_across": 2 * sums.nbytes, "mend_down": dst.nbytes}
            builder.launch(mend_blur, passes, src=src, dst=dst, size=dst, reach=reach, samples=samples_of(dst), **given)
            builder.release(mark)
        return dst
