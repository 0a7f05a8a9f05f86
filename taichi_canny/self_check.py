"""A quick test that a Vulkan or Metal driver computes what the kernels say. Some do not."""

import hashlib

import numpy as np

from taichi_canny.ops.canny import canny

THRESHOLDS = (50, 500)
DIGEST = "33131dbd83aafcc1"  # of cv2's edges; a test derives it again


def known_image() -> np.ndarray:
    """Dense noise whose weak chains cross many tiles, some to a strong pixel and some not."""
    noise = np.frombuffer(hashlib.shake_128(b"taichi_canny").digest(96 * 160), np.uint8).reshape(96, 160)
    return noise // 2


def digest(edges: np.ndarray) -> str:
    return hashlib.sha256(edges.tobytes()).hexdigest()[:16]


def passes() -> bool:
    return digest(canny(known_image(), *THRESHOLDS)) == DIGEST
