"""Print the overlaps with scikit-image's and kornia's edges that scientific-images.md gives."""

import importlib.util

import skimage.data
import skimage.feature
from scipy import ndimage

import taichi_canny as tc

COLOUR = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket()]


def overlap(ours, theirs):
    return (ours & theirs).sum() / (ours | theirs).sum()


def share_within_a_pixel(ours, theirs):
    return min((a & ndimage.maximum_filter(b, 3)).sum() / a.sum() for a, b in ((ours, theirs), (theirs, ours)))


def report(title, measure, pairs):
    values = [measure(ours > 0, theirs > 0) for ours, theirs in pairs]
    print(f"{title}: {min(values):.2f} to {max(values):.2f}")


def compare_with_skimage():
    photos = [*tc.to_gray(COLOUR, "rgb"), skimage.data.camera(), skimage.data.coins()]
    pairs = [
        (tc.canny(photo, 20, 50, sigma=sigma, l2=True), skimage.feature.canny(photo, sigma, 20, 50))
        for photo in photos
        for sigma in (1, 2, 3)
    ]
    report("scikit-image, overlap", overlap, pairs)
    report("scikit-image, within a pixel", share_within_a_pixel, pairs)


def compare_with_kornia(low, high):
    import kornia
    import torch

    tensors = [torch.from_numpy(photo).permute(2, 0, 1)[None] / 255 for photo in COLOUR]
    theirs = [kornia.filters.canny(tensor, low, high)[1][0, 0].numpy() for tensor in tensors]
    gray, thresholds = tc.to_gray(COLOUR, "rgb"), (255 * low, 255 * high)
    for name, ours in {
        "5x5 blur": tc.canny(tc.gaussian_blur(gray, 5, 1), *thresholds, l2=True),
        "sigma=1": tc.canny(gray, *thresholds, sigma=1, l2=True),
        "cv2's": tc.canny(COLOUR, *thresholds),
    }.items():
        report(f"kornia at {low} and {high}, {name}", overlap, zip(ours, theirs, strict=True))


def main():
    compare_with_skimage()
    if importlib.util.find_spec("kornia"):
        compare_with_kornia(0.4, 0.8)
        compare_with_kornia(0.1, 0.2)
    else:
        print("Install kornia for its overlaps.")


if __name__ == "__main__":
    main()
