"""An edge map's PNG stays small."""

import zlib

import cv2
import numpy as np
import pytest
from sample_pictures import canny
from skimage import data

from taichi_canny.cli.files import png


@pytest.mark.parametrize(
    "make_edges",
    [
        lambda: np.zeros((1080, 1920), np.uint8),
        lambda: canny(cv2.resize(data.astronaut(), (1920, 1080))),
        lambda: canny(data.astronaut()),
        lambda: canny(data.astronaut(), 10, 30),
        lambda: canny(np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)),
    ],
    ids=["blank", "sparse", "photo", "dense", "noise"],
)
def test_an_edge_map_is_smaller_than_at_zlibs_first_level(make_edges):
    edges = make_edges()
    assert len(png.encode(edges, "")) < len(zlib.compress(np.pad(edges, ((0, 0), (1, 0))).tobytes(), 1))
