"""`cv2.Canny`'s two signatures, for programs that only want to change an import."""

from typing import Any

from taichi_canny.ops.canny import canny
from taichi_canny.ops.canny_stages import edges_from_gradients

__all__ = ["Canny"]


def Canny(*args: Any, **kwargs: Any) -> Any:
    """`Canny(image, threshold1, threshold2, edges=None, apertureSize=3, L2gradient=False)`, or
    `Canny(dx, dy, threshold1, threshold2, edges=None, L2gradient=False)`.

    Unlike cv2, an `edges` that is not an array of the result's shape is refused, not replaced.

    >>> Canny(np.array([[0, 0, 0, 255, 255, 255]], np.uint8), 100, 200, apertureSize=5)
    array([[  0,   0, 255,   0,   0,   0]], dtype=uint8)
    """
    # Gradients come as two images; a threshold has fewer than two axes.
    gradients = "dx" in kwargs or "dy" in kwargs or (len(args) > 1 and len(getattr(args[1], "shape", ())) > 1)
    return (_from_gradients if gradients else _from_image)(*args, **kwargs)


def _from_image(
    image: Any, threshold1: Any, threshold2: Any, edges: Any = None, apertureSize: int = 3, L2gradient: bool = False
) -> Any:
    return canny(image, threshold1, threshold2, aperture=apertureSize, l2=L2gradient, out=edges)


def _from_gradients(
    dx: Any, dy: Any, threshold1: Any, threshold2: Any, edges: Any = None, L2gradient: bool = False
) -> Any:
    return edges_from_gradients(dx, dy, threshold1, threshold2, L2gradient, edges)


_from_image.__qualname__ = _from_gradients.__qualname__ = "Canny"  # as Python's errors about arguments name them
