"""The shapes that a `mask` argument may have."""

from dataclasses import replace

from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, as_frames


def mask_layouts(layout: str) -> list[str]:
    """One mask for the whole batch, or one shaped like the image without its channels, or with only one."""
    return ["".join(letter for letter in layout if letter in "HW"), layout.replace("C", ""), layout]


def mask_of(builder: Builder, images: Frames) -> Frames | None:
    """Any input "mask", checked and shaped to be cut into parts with the images."""
    if "mask" not in builder.specs:
        return None
    spec, layout = builder.specs["mask"], images.layout
    if spec.dtype not in ("bool", "uint8"):
        raise TypeError(f"mask has dtype {spec.dtype}, but must be bool or uint8. Pass mask != 0.")
    forms = mask_layouts(layout)
    if spec.layout and (spec.layout.index("H") < spec.layout.index("W")) != (forms[0] == "HW"):
        raise ValueError(f"mask has layout {spec.layout!r}, but must have H and W in the order of {layout!r}.")
    for form in forms:
        shape = images.shape_as(form, C=1)
        if len(shape) == len(spec.shape) and all(
            size == full or (size == 1 and letter not in "HW")
            for size, full, letter in zip(spec.shape, shape, form, strict=True)
        ):
            view = as_frames(replace(builder.array("mask"), dtype="uint8"), form)
            missing = len(images.view.shape) - len(view.shape)
            view = view.splice(0, 0, [1] * missing, [0] * missing)
            return Frames(view.broadcast((*images.view.shape[:-1], 1)), layout, "uint8")
    allowed = " or ".join(map(str, dict.fromkeys(images.shape_as(form, C=1) for form in forms)))
    raise ValueError(f"mask has shape {spec.shape}, but must have shape {allowed}.")
