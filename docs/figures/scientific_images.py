"""Draw the pictures of scientific-images.md from that page's own examples."""

import numpy as np

from docs.figures.drawing import draw_rows, prepare_to_draw
from docs.figures.examples import run_examples


def main():
    prepare_to_draw()
    page = run_examples("scientific-images.md")
    maps = {"Its edges": page.edges_16, "After 8 bits": page.edges_8}
    draw_rows("sixteen-bit.png", [{"uint16, contrast stretched": page.faint - page.faint.min(), **maps}])
    darkest, brightest = page.stack.min(), page.stack.max()
    shown = np.interp(page.stack, (darkest, brightest), (0, 255))
    frames = {f"Frame {k}: {darkest} to {frame.max()}": shown[k] for k, frame in enumerate(page.stack)}
    pairs = zip(page.low, page.high, page.outlines, strict=True)
    outlines = {f"Thresholds {low:.0f} and {high:.0f}": edges for low, high, edges in pairs}
    draw_rows("stack.png", [frames, outlines], is_photo=lambda row, column: row == 0)
    maps = {"Its edges": 255 * page.edges, "With zeros in the holes": 255 * page.outlined}
    draw_rows("holes.png", [{"NaN shown as white": 255 * page.scene, **maps}])


if __name__ == "__main__":
    main()
