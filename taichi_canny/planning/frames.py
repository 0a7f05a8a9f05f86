"""Views as images: batch axes, then rows, columns and channels, and how their rows lie in memory."""

from dataclasses import dataclass

from taichi_canny.interop.kind import ITEM_BYTES
from taichi_canny.kernels.common.memory import Samples
from taichi_canny.planning import layout as layouts
from taichi_canny.planning.view import View


@dataclass(frozen=True)
class Frames:
    """An array as images. Its view's axes are the batch axes, H, W and C."""

    view: View
    layout: str
    samples: str  # the dtype that kernels read or write
    value_range: tuple[float, float] | None = None  # what 8-bit samples are stored as, if not as uint8

    @property
    def batch(self) -> tuple[int, ...]:
        return self.view.shape[:-3]

    @property
    def height(self) -> int:
        return self.view.shape[-3]

    @property
    def width(self) -> int:
        return self.view.shape[-2]

    @property
    def channels(self) -> int:
        return self.view.shape[-1]

    @property
    def depth(self) -> int:
        """Bytes in one of the `samples`."""
        return ITEM_BYTES[self.samples]

    def shape_as(self, layout: str, **sizes: int) -> tuple[int, ...]:
        """Its shape in a layout with the same batch axes, with any of H, W and C replaced."""
        return layouts.shape_of(layout, self.batch, **{"H": self.height, "W": self.width, "C": self.channels} | sizes)


def as_frames(view: View, layout: str) -> View:
    view = view.transpose(layouts.axis_order(layout))
    return view if "C" in layout else view.splice(len(layout), len(layout), [1], [0])


def one_per_frame(numbers: View, layout: str) -> Frames:
    """An array shaped as a batch's axes, as images of one sample, which can be cut into parts with that batch."""
    rank = len(numbers.shape)
    return Frames(numbers.splice(rank, rank, [1] * 3, [0] * 3), layout, numbers.dtype)


def is_interleaved(view: View) -> bool:
    """Whether a pixel's channels lie closer together than its neighbours do."""
    return view.shape[-1] > 1 and 0 < abs(view.strides[-1]) < abs(view.strides[-2] or 2 * view.itemsize)


def samples_of(rows: View) -> Samples:
    """What packed rows hold, as the kernels' constant."""
    return Samples(rows.itemsize, rows.shape[-1], is_interleaved(rows), rows.dtype.startswith("int"))


def is_packed(view: View, interleaved: bool) -> bool:
    size, (*_, width, channels), (*_, column, channel) = view.itemsize, view.shape, view.strides
    if interleaved and channels > 1:
        return channel == size and (width == 1 or column == size * channels)
    return width == 1 or column == size


def is_tidy(view: View) -> bool:
    """Whether every packed row consists of whole words."""
    interleaved = is_interleaved(view)
    row_bytes = view.shape[-2] * view.itemsize * (view.shape[-1] if interleaved else 1)
    planes = interleaved or view.strides[-1] % 4 == 0
    return planes and view.aligned_to(4, slice(-2)) and (view.padded or row_bytes % 4 == 0)


def padded_bytes(height: int, width: int, pixel_bytes: int) -> int:
    """The most that a frame takes when its rows are whole words, however its channels lie."""
    return -(-width // 4) * 4 * height * pixel_bytes
