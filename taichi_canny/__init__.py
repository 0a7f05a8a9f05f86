"""OpenCV's exact Canny edges on any GPU. Importing starts no device; the first call does."""

from taichi_canny import opencv
from taichi_canny.control import device, empty_cache, init, profile, synchronize
from taichi_canny.image import Image
from taichi_canny.ops.auto_thresholds import auto_thresholds
from taichi_canny.ops.canny import canny
from taichi_canny.ops.canny_stages import canny_stages, gradients, hysteresis, suppress
from taichi_canny.ops.copies import upload
from taichi_canny.ops.edge_points import edge_points
from taichi_canny.ops.gaussian_blur import gaussian_blur
from taichi_canny.ops.morphology import dilate, erode
from taichi_canny.ops.pack_chw import pack_chw
from taichi_canny.ops.resize import resize
from taichi_canny.ops.to_gray import to_gray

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
