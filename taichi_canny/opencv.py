"""Functions with cv2's arguments and results, for programs that only want to change an import."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from taichi_canny.interop.kind import dtype_name
from taichi_canny.interop.kinds import NUMPY
from taichi_canny.ops.canny import canny
from taichi_canny.ops.canny_stages import edges_from_gradients
from taichi_canny.ops.find_contours import contours_as
from taichi_canny.ops.hough_lines import lines_as

__all__ = ["Canny", "HoughLines", "findContours"]

_CANNY_PARAMETERS = {
    "low": "threshold1",
    "high": "threshold2",
    "out": "edges",
    "aperture": "apertureSize",
    "l2": "L2gradient",
}
_MODES = {0: "external", 1: "list", 2: "ccomp", 3: "tree"}
_IS_SIMPLE = {1: False, 2: True}
_LACKING_METHODS = {0: "CHAIN_CODE", 3: "CHAIN_APPROX_TC89_L1", 4: "CHAIN_APPROX_TC89_KCOS", 5: "LINK_RUNS"}


def Canny(*args: Any, **kwargs: Any) -> Any:
    """`Canny(image, threshold1, threshold2, edges=None, apertureSize=3, L2gradient=False)`, or
    `Canny(dx, dy, threshold1, threshold2, edges=None, L2gradient=False)`.

    Unlike cv2, an `edges` that is not an array of the result's shape is refused, not replaced.

    >>> Canny(np.array([[0, 0, 0, 255, 255, 255]], np.uint8), 100, 200, apertureSize=5)
    array([[  0,   0, 255,   0,   0,   0]], dtype=uint8)
    """
    # Gradients come as two images; a threshold has fewer than two axes.
    gradients = "dx" in kwargs or "dy" in kwargs or (len(args) > 1 and len(getattr(args[1], "shape", ())) > 1)
    try:
        return (_from_gradients if gradients else _from_image)(*args, **kwargs)
    except (TypeError, ValueError) as error:
        subject, space, rest = str(error).partition(" ")
        if "Did you mean layout=" in rest:
            rest += " Only tc.canny takes a layout: opencv.Canny has just cv2's arguments."
        error.args = (_CANNY_PARAMETERS.get(subject, subject) + space + rest,)
        raise


def _from_image(
    image: Any, threshold1: Any, threshold2: Any, edges: Any = None, apertureSize: int = 3, L2gradient: bool = False
) -> Any:
    return canny(image, threshold1, threshold2, aperture=apertureSize, l2=L2gradient, out=edges)


def _from_gradients(
    dx: Any, dy: Any, threshold1: Any, threshold2: Any, edges: Any = None, L2gradient: bool = False
) -> Any:
    return edges_from_gradients(dx, dy, threshold1, threshold2, L2gradient, edges)


_from_image.__qualname__ = _from_gradients.__qualname__ = "Canny"  # as Python's errors about arguments name them


def findContours(
    image: Any, mode: int, method: int, contours: Any = None, hierarchy: Any = None, offset: Any = None
) -> tuple[tuple[np.ndarray, ...], np.ndarray | None]:
    """The contours and hierarchy of `cv2.findContours`, as NumPy arrays wherever the image is.

    `method` is `CHAIN_APPROX_NONE` or `CHAIN_APPROX_SIMPLE`. `find_contours` keeps its results on the device.

    >>> contours, hierarchy = findContours(np.ones((1, 3), np.uint8), 0, 2)
    >>> contours[0].tolist(), hierarchy.tolist()
    ([[[0, 0]], [[2, 0]]], [[[-1, -1, -1, -1]]])
    """
    for name, value in (("contours", contours), ("hierarchy", hierarchy)):
        if value is not None:
            raise TypeError(f"findContours does not fill a `{name}` argument. Leave it out, and use the result.")
    if mode not in _MODES:
        given = "RETR_FLOODFILL" if mode == 4 else repr(mode)
        raise ValueError(f"mode is {given}, but must be RETR_EXTERNAL, RETR_LIST, RETR_CCOMP or RETR_TREE.")
    if method not in _IS_SIMPLE:
        given = _LACKING_METHODS.get(method, repr(method))
        raise ValueError(f"method is {given}, but must be CHAIN_APPROX_NONE or CHAIN_APPROX_SIMPLE.")
    if dtype_name(getattr(image, "dtype", "")) == "int32":
        raise TypeError("image is int32, whose labels cv2 outlines one by one, and we do not. Pass image != 0.")
    shift = np.asarray((0, 0) if offset is None else offset)
    if shift.shape != (2,) or shift.dtype.kind not in "iu":
        raise TypeError(f"offset is {offset!r}, but must be two integers, (x, y).")
    found = _on_one_image("findContours", contours_as, image, _MODES[mode], _IS_SIMPLE[method])
    points, ends = found.xy[:, None], found.offsets.tolist()
    if offset is not None:
        points += shift.astype(np.int32)
    outlines = tuple([points[start:end] for start, end in itertools.pairwise(ends)])
    return outlines, _hierarchy(found.parent) if outlines else None


def _on_one_image(name: str, find: Callable[..., Any], image: Any, *options: Any) -> Any:
    """Results as NumPy arrays, and errors in the terms of cv2's function, which has no `edges` and no `layout`."""
    shape = getattr(image, "shape", ())
    layout = "HWC" if len(shape) == 3 else None  # with this a resident batch is refused
    try:
        return find(NUMPY, image, *options, layout, None)
    except (TypeError, ValueError) as error:
        message = re.sub("find_contours|hough_lines", name, re.sub(r"^edges\b", "image", str(error)))
        if "layout" in message:
            message = f"image has shape {tuple(shape)}, but {name} takes one image with one channel."
        error.args = (message,)
        raise


def _hierarchy(parent: np.ndarray) -> np.ndarray:
    """Each contour's next sibling, previous sibling, first child and parent. A first child follows its parent."""
    links = np.full((len(parent), 4), -1, np.int32)
    by_family = np.argsort(parent, kind="stable")
    are_siblings = parent[by_family[:-1]] == parent[by_family[1:]]
    elder, younger = by_family[:-1][are_siblings], by_family[1:][are_siblings]
    parents = parent[parent >= 0]
    links[elder, 0], links[younger, 1], links[parents, 2], links[:, 3] = younger, elder, parents + 1, parent
    return links[None]


def HoughLines(
    image: Any,
    rho: float,
    theta: float,
    threshold: int,
    lines: Any = None,
    srn: float = 0,
    stn: float = 0,
    min_theta: float = 0,
    max_theta: float = np.pi,
    use_edgeval: bool = False,
) -> np.ndarray | None:
    """The lines of `cv2.HoughLines`, as a NumPy array wherever the image is, or None if there are none.

    The arguments after `threshold` must keep their defaults. `hough_lines` keeps its results on the device.

    >>> HoughLines(np.eye(50, dtype=np.uint8), 1, np.pi / 4, 40).tolist()
    [[[0.0, 2.356194496154785]]]
    """
    if lines is not None:
        raise TypeError("HoughLines does not fill a `lines` argument. Leave it out, and use the result.")
    for name, value, default in (
        ("srn", srn, 0),
        ("stn", stn, 0),
        ("min_theta", min_theta, 0),
        ("max_theta", max_theta, np.pi),
        ("use_edgeval", use_edgeval, False),
    ):
        if value != default:
            raise ValueError(f"{name} is {value!r}, but HoughLines has only its default, {default!r}.")
    found = _on_one_image("HoughLines", lines_as, image, rho, theta, threshold, None)
    return np.stack([found.rho, found.theta], axis=1)[:, None] if len(found.rho) else None
