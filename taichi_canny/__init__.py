"""OpenCV's exact Canny edges on any GPU. Importing starts no device; the first call does."""

from taichi_canny import opencv, self_check
from taichi_canny.control import device, empty_cache, init, profile, synchronize
from taichi_canny.image import Image, upload
from taichi_canny.ops.auto_thresholds import auto_thresholds
from taichi_canny.ops.canny import canny
from taichi_canny.ops.canny_stages import canny_stages, gradients, hysteresis, suppress
from taichi_canny.ops.edge_points import edge_points
from taichi_canny.ops.gaussian_blur import gaussian_blur
from taichi_canny.ops.morphology import dilate, erode
from taichi_canny.ops.pack_chw import pack_chw
from taichi_canny.ops.resize import resize
from taichi_canny.ops.to_gray import to_gray
from taichi_canny.runtime import session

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
