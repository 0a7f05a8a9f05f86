"""Lay out rows of pictures, and save figures among the docs' images."""

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from docs.figures.examples import DOCS


def prepare_to_draw():
    plt.switch_backend("agg")
    plt.rcParams.update({"figure.constrained_layout.use": True, "figure.dpi": 100, "axes.titlesize": 10})
    (DOCS / "images").mkdir(exist_ok=True)


def save(figure, name):
    figure.canvas.draw()
    picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    picture.quantize(48, Image.Quantize.MAXCOVERAGE).save(DOCS / "images" / name, optimize=True)


def draw_rows(name, rows, is_photo=lambda row, column: column == 0):
    """Each row maps titles to photos and edge maps."""
    shapes = [next(iter(row.values())).shape for row in rows]
    heights, side = [height / width for height, width in shapes], 9 / len(rows[0])
    size = (9, side * sum(heights) + 0.25 * len(rows))
    figure, grid = plt.subplots(len(rows), len(rows[0]), figsize=size, squeeze=False, height_ratios=heights)
    for down, row in enumerate(rows):
        for across, (axis, (title, image)) in enumerate(zip(grid[down], row.items(), strict=True)):
            # Edges are drawn darker than their share of a reduced pixel, so that thin lines stay visible.
            style = {"cmap": "gray", "vmax": 255} if is_photo(down, across) else {"cmap": "gray_r", "vmax": 150}
            axis.imshow(image, vmin=0, interpolation_stage="data", **style)
            axis.set(title=title, xticks=[], yticks=[])
    save(figure, name)
