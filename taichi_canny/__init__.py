"""OpenCV's exact Canny edges on any GPU. Importing starts no device; the first call does."""

from taichi_canny import opencv, self_check
from taichi_canny.automatic import auto_thresholds
from taichi_canny.control import device, empty_cache, init, profile, synchronize
from taichi_canny.edges import canny
from taichi_canny.filters import dilate, erode, gaussian_blur, to_gray
from taichi_canny.image import Image, upload
from taichi_canny.packing import pack_chw
from taichi_canny.points import edge_points
from taichi_canny.resizing import resize
from taichi_canny.runtime import session
from taichi_canny.stages import canny_stages, gradients, hysteresis, suppress

__all__ = [
    "Image",
    "auto_thresholds",
    "canny",
    "canny_stages",
    "device",
    "dilate",
    "edge_points",
    "empty_cache",
    "erode",
    "gaussian_blur",
    "gradients",
    "hysteresis",
    "init",
    "opencv",
    "pack_chw",
    "profile",
    "resize",
    "suppress",
    "synchronize",
    "to_gray",
    "upload",
]

session.passes_self_check = self_check.passes
