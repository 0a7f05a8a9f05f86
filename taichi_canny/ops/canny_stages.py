"""Canny on the staged schedule: each stage alone, or all three with their intermediate images."""

import contextlib
import math
from dataclasses import replace
from typing import Any, NamedTuple

from taichi_canny.kernels.canny import staged
from taichi_canny.kernels.canny.lanes import Arithmetic
from taichi_canny.ops import edge_rules
from taichi_canny.ops.canny_input import CannyInput, arithmetic
from taichi_canny.ops.canny_passes import destination, forest_bytes, forest_passes
from taichi_canny.ops.checks import several
from taichi_canny.ops.deep_pictures import refuse_deep_picture
from taichi_canny.ops.define import operation
from taichi_canny.ops.holes import MISSING, NO_HOLES, with_missing
from taichi_canny.ops.lists import takes_lists
from taichi_canny.planning.builder import Builder
from taichi_canny.planning.frames import Frames, samples_of
from taichi_canny.planning.layout import with_channels
from taichi_canny.planning.step_list import unused
from taichi_canny.planning.view import View
from taichi_canny.transforms.routing import transformable

GRADIENT_DTYPES = ("int16", "int32")
# The kernel's arguments, before a schedule adds those that its passes read.
IDLE_ARGUMENTS = unused("src", "dx", "dy", "labels", "state", "samples", "gradients") | edge_rules.NO_RULES | NO_HOLES


class Stages(NamedTuple):
    dx: Any
    dy: Any
    labels: Any
    edges: Any


@takes_lists()
@transformable
def gradients(
    image: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: tuple[Any, Any] | None = None,
) -> tuple[Any, Any]:
    """The Sobel gradients `(dx, dy)` that Canny uses: int16, or int32 for a 16-bit image.

    Each pixel takes its strongest channel, which is why the norm matters. Aperture 7 is scaled by 1/16.
    A pixel whose aperture holds a missing sample, in any channel, gets (0, 0).

    >>> gradients(np.array([[0, 0, 10, 10]], np.uint8))[0]
    array([[ 0, 40, 40,  0]], dtype=int16)
    """
    dx, dy = _gradients.run(with_missing(image, (), 0), (layout, value_range, aperture, l2), several(out, 2))
    return dx, dy


@takes_lists()
@transformable
def suppress(
    dx: Any,
    dy: Any,
    low: Any,
    high: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    mask: Any = None,
    layout: str | None = None,
    out: Any = None,
) -> Any:
    """Label the pixels whose magnitude peaks along their gradient: 0 none, 1 weak, 2 strong, as uint8.

    `dx` and `dy` are both int16, or both int32 (where -2^31 counts as -2^31 + 1). Thresholds and `mask` mean what
    they do in `canny`, and `aperture` only tells how the gradients were scaled.

    >>> dx = np.array([[0, 300, 0, 150, 0]], np.int16)
    >>> suppress(dx, dx * 0, 100, 200)
    array([[0, 2, 0, 1, 0]], dtype=uint8)
    """
    arrays, numbers = edge_rules.split(low, high, mask)
    return _suppress.run((dx, dy, *arrays), (layout, aperture, l2), () if out is None else (out,), numbers)[0]


@takes_lists()
@transformable
def hysteresis(labels: Any, *, layout: str | None = None, out: Any = None) -> Any:
    """Keep strong pixels (2 or more), and every weak 8-connected component that touches one, as 0 and 255.

    `labels` is uint8 or int32, with one channel. Weak paths may be any length.

    >>> hysteresis(np.array([[2, 1, 1, 0, 1]], np.uint8))
    array([[255, 255, 255,   0,   0]], dtype=uint8)
    """
    return _hysteresis.run((labels,), (layout,), () if out is None else (out,))[0]


@takes_lists()
@transformable
def canny_stages(
    image: Any,
    low: Any,
    high: Any,
    *,
    aperture: int = 3,
    l2: bool = False,
    mask: Any = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    out: tuple[Any, Any, Any, Any] | None = None,
) -> Stages:
    """`gradients`, `suppress` and `hysteresis` in one launch. Returns `(dx, dy, labels, edges)`.

    >>> canny_stages(np.array([[0, 0, 40, 40]], np.uint8), 100, 200).labels
    array([[0, 1, 0, 0]], dtype=uint8)
    """
    arrays, numbers = edge_rules.split(low, high, mask)
    inputs = with_missing(image, arrays, 3)
    return Stages(*_all.run(inputs, (layout, value_range, aperture, l2), several(out, 4), numbers))


@transformable
def edges_from_gradients(
    dx: Any, dy: Any, low: Any, high: Any, l2: bool, out: Any = None, layout: str | None = None
) -> Any:
    """`suppress` and `hysteresis` in one launch, for gradients that are not scaled."""
    arrays, numbers = edge_rules.split(low, high, None)
    return _from_gradients.run((dx, dy, *arrays), (layout, 3, l2), () if out is None else (out,), numbers)[0]


def _gradient_results(builder: Builder, images: Frames) -> dict[str, Frames]:
    refuse_deep_picture(builder, "image")
    dtype, layout = GRADIENT_DTYPES[images.depth == 2], with_channels(images.layout, None)
    return {
        name: builder.result(images, layout, name=f"out[{i}]", dtype=dtype, C=1) for i, name in enumerate(("dx", "dy"))
    }


def _gradient_inputs(builder: Builder, layout: Any) -> dict[str, Frames]:
    dx = builder.integers("dx", layout, GRADIENT_DTYPES)
    spec, other = builder.specs["dx"], builder.specs.get("dy")
    if other is None or other.dtype != spec.dtype:
        raise TypeError(f"dy has dtype {other and other.dtype}, but must have dx's, {spec.dtype}.")
    if other.shape != spec.shape:
        raise ValueError(f"dy has shape {other.shape}, but must have dx's, {spec.shape}.")
    return {"dx": dx, "dy": builder.integers("dy", dx.layout, GRADIENT_DTYPES)}


@operation("gradients", "image", MISSING, outs=("out[0]", "out[1]"))
def _gradients(builder: Builder, layout: Any, value_range: Any, aperture: Any, l2: Any) -> None:
    given = CannyInput.of(builder, layout, value_range)
    maths = given.arithmetic(aperture, l2)
    _schedule(builder, maths, {"src": given.images}, _gradient_results(builder, given.images), given)


def _plan_from_gradients(builder: Builder, target: str, layout: Any, aperture: Any, l2: Any) -> None:
    given = _gradient_inputs(builder, layout)
    result = builder.result(given["dx"], with_channels(given["dx"].layout, None), dtype="uint8", C=1)
    _schedule(builder, arithmetic(aperture, l2, given["dx"].samples == "int32"), given, {target: result})


@operation("suppress", "dx", "dy", *edge_rules.NAMES)
def _suppress(builder: Builder, *options: Any) -> None:
    _plan_from_gradients(builder, "labels", *options)


@operation("Canny", "dx", "dy", *edge_rules.NAMES)
def _from_gradients(builder: Builder, *options: Any) -> None:
    _plan_from_gradients(builder, "dst", *options)


@operation("hysteresis", "labels")
def _hysteresis(builder: Builder, layout: Any) -> None:
    labels = builder.integers("labels", layout, ("uint8", "int32"))
    if labels.channels != 1:
        raise ValueError(f"labels has {labels.channels} channels, but must have one.")
    if labels.samples == "int32":  # clamped to a byte, which keeps their meaning
        labels = replace(labels, samples="uint8", value_range=(0, 255))
    edges = builder.result(labels, with_channels(labels.layout, None), dtype="uint8")
    _schedule(builder, arithmetic(3, False, False), {"labels": labels}, {"dst": edges})


@operation("canny_stages", "image", *edge_rules.NAMES, MISSING, outs=("out[0]", "out[1]", "out[2]", "out[3]"))
def _all(builder: Builder, layout: Any, value_range: Any, aperture: Any, l2: Any) -> None:
    given = CannyInput.of(builder, layout, value_range)
    images = given.images
    results, layout = _gradient_results(builder, images), with_channels(images.layout, None)
    results["labels"] = builder.result(images, layout, name="out[2]", dtype="uint8", C=1)
    results["dst"] = builder.result(images, layout, name="out[3]", C=1)
    _schedule(builder, given.arithmetic(aperture, l2), {"src": images}, results, given)


def _schedule(
    builder: Builder,
    maths: Arithmetic,
    sources: dict[str, Frames],
    results: dict[str, Frames],
    given: CannyInput | None = None,
) -> None:
    """Launch the passes that lead from the sources to the results, both named as the kernel's parameters.

    `given` reads the source if that is an image.
    """
    first = next(iter(sources.values()))
    differentiates, connects = "src" in sources, "dst" in results
    suppresses = "labels" not in sources and (connects or "labels" in results)
    rules = edge_rules.EdgeRules.of(builder, first, maths) if suppresses else None
    blurred_row = staged.blurred_pitch(first.width, 2 if maths.wide else 1)
    blurred, forest = differentiates * blurred_row * first.height * first.channels, connects * forest_bytes(first)
    images = (*sources.values(), *results.values(), *(rules.arrays if rules else ()))
    for *parts, missing in builder.parts(
        *images, given.missing if given else None, scratch_per_frame=max(blurred, forest)
    ):
        frames, like = math.prod(parts[0].batch), parts[0].view
        views: dict[str, View] = {}
        holes = NO_HOLES
        if given:
            views["src"], holes = given.read(parts.pop(0), missing)
        for name in () if given else sources:  # dy must lie as dx does
            views[name] = builder.read(parts.pop(0), samples_of(views["dx"]).interleaved if name == "dy" else None)
        with contextlib.ExitStack() as stack:
            for name in results:
                target = builder.write(parts.pop(0), tidy=name != "dst", in_place=name == "dst")
                views[name] = stack.enter_context(target)
            if suppresses and "labels" not in views:
                views["labels"] = builder.rows((*like.shape[:-1], 1), "uint8")
            arguments = {**IDLE_ARGUMENTS, **views, **holes, "maths": maths, **destination(builder, views.get("dst"))}
            if blurred or forest:
                arguments["state"] = builder.scratch((frames * max(blurred, forest),))
            passes: dict[str, int] = {}
            if differentiates:
                passes |= {"horizontal": frames * blurred, "vertical": 2 * views["dx"].nbytes}
                arguments["samples"] = samples_of(views["src"])
            if rules:
                passes |= {"suppress": views["labels"].nbytes}
                arguments |= {"gradients": samples_of(views["dx"]), **rules.arguments(*parts)}
            if connects:
                state = frames * forest
                passes |= {"tile": state, **forest_passes(state), "output": views["dst"].nbytes}
            builder.launch(staged.stages, passes, size=like, **arguments)
