"""16-bit PIL images, whose thresholds are on the 0-255 scale, unlike those of 16-bit arrays."""

from taichi_canny.interop.kind import Kind
from taichi_canny.interop.kinds import PIL
from taichi_canny.planning.builder import Builder

TO_SIXTEEN_BITS = 257  # from thresholds on the 0-255 scale to 16-bit samples


def picture_gain(kind: Kind, dtype: str) -> int:
    """What an image's thresholds are multiplied by to reach the units of its samples."""
    return TO_SIXTEEN_BITS if (kind, dtype) == (PIL, "uint16") else 1


def refuse_deep_picture(builder: Builder, name: str) -> None:
    """For operations whose results would be given thresholds later, but cannot say what scale those are on."""
    spec = builder.specs[name]
    if picture_gain(spec.kind, spec.dtype) != 1:
        raise TypeError(
            f"{name} is a 16-bit PIL image, whose thresholds are on the 0-255 scale, but the result of "
            f"{builder.label} would need them on the 0-65535 scale. Pass np.asarray({name}, np.uint16), "
            f"and multiply the thresholds by {TO_SIXTEEN_BITS}."
        )
