"""Draw the pictures of algorithm.md and of the README."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import taichi_canny as tc

IMAGES = Path(__file__).parents[1] / "images"
LABEL_COLOURS = np.array([[255, 255, 255], [230, 120, 20], [0, 0, 0]], np.uint8)

photo = np.asarray(Image.open(IMAGES / "astronaut.jpg"))
pair = np.hstack([photo, tc.canny(photo, 100, 200, channels=3)])[:320]
Image.fromarray(pair).save(IMAGES / "edges.jpg", quality=88)

face = tc.to_gray(photo, "rgb")[40:200, 140:300]
dx, dy, labels, edges = tc.canny_stages(face, 60, 250)
signed = {"cmap": "RdBu_r", "vmin": -400, "vmax": 400}
panels = {
    "image": (face, {"cmap": "gray"}),
    "gradients: dx": (dx, signed),
    "gradients: dy": (dy, signed),
    "magnitude": (abs(dx) + abs(dy), {"cmap": "gray_r", "vmax": 500}),
    "suppress: weak in orange": (LABEL_COLOURS[labels], {}),
    "hysteresis": (edges, {"cmap": "gray_r"}),
}
figure, grid = plt.subplots(2, 3, figsize=(9, 6.4), layout="tight")
for axis, (title, (pixels, style)) in zip(grid.flat, panels.items(), strict=True):
    axis.imshow(pixels, interpolation="nearest", **style)
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig(IMAGES / "stages.jpg", pil_kwargs={"quality": 85})
