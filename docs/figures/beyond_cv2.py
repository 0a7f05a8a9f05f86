"""Draw the pictures of beyond-cv2.md from that page's own examples."""

import matplotlib.pyplot as plt
import numpy as np

from docs.figures.drawing import draw_rows, prepare_to_draw, save
from docs.figures.examples import run_examples

CENTRE, RADIUS = (31.6, 32.2), 20.3  # of the page's disc
PIXELS, POINTS = "#1f77b4", "#d62728"


def draw_points(page):
    xy, normal = page.points.xy, page.points.normal
    pixels = np.argwhere(page.tc.canny(page.spot, 100, 200))[:, ::-1]
    figure, (rim, errors) = plt.subplots(1, 2, figsize=(9, 3.4), width_ratios=(2, 3))
    rim.imshow(page.spot, cmap="gray", vmin=-255, vmax=255)
    rim.add_patch(plt.Circle(CENTRE, RADIUS, fill=False, linewidth=0.8))
    rim.plot(*pixels.T, "s", color=PIXELS, markersize=4)
    rim.quiver(*xy.T, *normal.T, color=POINTS, angles="xy", scale_units="xy", scale=1, width=0.005)
    rim.plot(*xy.T, "o", color=POINTS, markersize=4)
    rim.set(title="Part of the rim, with normals", xlim=(35.5, 50.5), ylim=(24.5, 10.5))
    for label, places, marker, colour in (("edge pixels", pixels, "s", PIXELS), ("points", xy, "o", POINTS)):
        x, y = (places - CENTRE).T
        error = np.hypot(x, y) - RADIUS
        legend = f"{label}: RMS {np.sqrt(np.mean(error**2)):.3f}"
        errors.plot(np.degrees(np.arctan2(y, x)), error, marker, color=colour, markersize=3, label=legend)
    errors.set(title="Distance from the true circle, in pixels", xlabel="degrees", ylim=(-0.8, 1))
    errors.legend(ncols=2, loc="upper center")
    save(figure, "points.png")


def main():
    prepare_to_draw()
    page = run_examples("beyond-cv2.md")
    dimmed = np.where(page.disc, page.photo, page.photo // 3)
    draw_rows("mask.png", [{"The mask": dimmed, "mask=disc": page.masked, "Blacked out instead": page.blacked_out}])
    rows = {name: {name.capitalize(): image} for name, image in page.scenes.items()}
    for (name, method), edges in page.found.items():
        low, high = page.tc.auto_thresholds(page.scenes[name], method)
        rows[name][f"{method}: {low:.3g}, {high:.3g}"] = edges
    draw_rows("automatic.png", list(rows.values()))
    draw_points(page)


if __name__ == "__main__":
    main()
