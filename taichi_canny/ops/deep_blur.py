"""Planning for the Gaussian blur of uint16 rows, on its own or as a step of another operation."""

import math
from typing import NamedTuple

import numpy as np

from taichi_canny.kernels.deep_blur import REGISTERS, RESULTS, TAPS_A_TURN, blur_deep
from taichi_canny.kernels.windows import Window
from taichi_canny.ops import taps
from taichi_canny.ops.windows import Swept
from taichi_canny.planning import strip_grid
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, is_interleaved
from taichi_canny.planning.view import View


class DeepBlur(NamedTuple):
    """`cv2.GaussianBlur` of uint16 images. One variant serves every size and sigma."""

    across: taps.Taps  # from `taps.gaussian`, with a depth of 2
    down: taps.Taps

    @classmethod
    def of_sigma(cls, sigma: float) -> "DeepBlur":
        """With the window that OpenCV derives from a sigma above 0."""
        weights = taps.gaussian(taps.gaussian_side(0, sigma, depth=2), sigma, depth=2)
        return cls(weights, weights)

    @property
    def reach(self) -> int:
        """The furthest that a result's samples are from it, along either axis."""
        return max(*self.across, *self.down)

    def scratch_per_frame(self, images: Frames) -> int:
        """The most that `plan` takes, for `Builder.parts`."""
        return 4 * math.prod(_sums_shape(images.view)[-4:])

    def blurred(self, builder: Builder, src: View) -> View:
        """Tidy scratch rows, filled from a part's packed rows. Their channels lie alike."""
        dst = builder.rows(src.shape, "uint16", is_interleaved(src))
        mark = builder.mark()
        self.plan(builder, src, dst)
        builder.release(mark)
        return dst

    def plan(self, builder: Builder, src: View, dst: View) -> None:
        """Fill other rows of the same shape, which on a GPU must be tidy."""
        if builder.device.grid.contiguous:
            Swept(True, self.across, self.down).plan(builder, src, dst)
            return
        window = Window(True, strip_grid.pixel_step(src), depth=2)
        table, axes = list[int](), {}
        for name, axis in self._asdict().items():
            first, reach = len(table), max(axis)
            table += taps.in_a_row(axis, spare=-2 * reach % TAPS_A_TURN)
            axes[name] = {"first": first, "stop": len(table), "reach": reach}
        sums = builder.scratch((math.prod(_sums_shape(dst)),), "uint32")
        arguments = {
            "grid": builder.device.grid_within(REGISTERS),
            "strips": strip_grid.strips_of(dst, RESULTS * window.step, 1),
            "columns": strip_grid.strips_of(dst, 2, RESULTS),
            "weights": builder.table(np.array(table, np.uint32)),
            "window": window,
        }
        passes = {"vertical": sums.nbytes, "horizontal": dst.nbytes}
        builder.launch(blur_deep, passes, src=src, dst=dst, sums=sums, size=dst, **axes, **arguments)


def _sums_shape(rows: View) -> tuple[int, ...]:
    *others, width, channels = rows.shape
    return *others, -(-width // RESULTS), RESULTS, channels
