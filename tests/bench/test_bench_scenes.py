"""The benchmark's scenes are what their names say: a hard case that is easy would flatter every figure."""

import cv2
import numpy as np
import pytest
import skimage.data

from taichi_canny.bench import scenes
from taichi_canny.bench.cases import Case
from taichi_canny.bench.workload import ROTATION_BYTES, Workload

ALL_SCENES = (scenes.PHOTO, *scenes.EVERYDAY, *scenes.MOSTLY_WEAK)


def name_of(value):
    return getattr(value, "name", None)


def share_of_edges(image, low, high):
    return np.count_nonzero(cv2.Canny(image, low, high)) / image.size


@pytest.mark.parametrize("scene", ALL_SCENES, ids=name_of)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_scene_is_drawn_at_a_ragged_size_and_varies(scene, channels):
    first, second = (scenes.draw(scene, 67, 531, channels, variant) for variant in (0, 1))
    assert (first.shape, first.dtype) == ((67, 531) if channels == 1 else (67, 531, channels), np.uint8)
    assert first.flags.c_contiguous
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("variant", range(scenes.FLIPS))
@pytest.mark.parametrize(
    "scene, kept",
    [
        (scenes.SNAKE, 0.2),
        (scenes.SPIRAL, 0.2),
        (scenes.COMB, 0.45),
        (scenes.DIAGONALS, 0.2),
        (scenes.MESH, 0.7),
        (scenes.BARS, 0.45),
    ],
    ids=name_of,
)
def test_weak_paths_carry_a_few_strong_pixels_across_the_frame(scene, kept, variant):
    image = scenes.draw(scene, 360, 640, 1, variant)
    assert share_of_edges(image, scene.high, scene.high) < 0.01
    assert share_of_edges(image, scene.low, scene.high) > kept


@pytest.mark.parametrize("scene, components_a_pixel", [(scenes.WEAK, 0.02), (scenes.SPECKS, 0.24)], ids=name_of)
def test_scattered_scenes_hold_many_weak_components_that_are_dropped(scene, components_a_pixel):
    image = scenes.draw(scene, 360, 640)
    assert cv2.connectedComponents(cv2.Canny(image, scene.low, scene.low))[0] > components_a_pixel * image.size
    assert share_of_edges(image, scene.low, scene.high) < 0.01


@pytest.mark.parametrize("scene", [scenes.PHOTO, scenes.TEXTURE, scenes.NOISE], ids=name_of)
@pytest.mark.parametrize("aperture", [3, 5])
def test_natural_scenes_have_weak_edges_both_to_keep_and_to_drop(scene, aperture):
    image = scenes.draw(scene, 512, 1024)
    low, high = Case(scene=scene, aperture=aperture).thresholds
    strong, kept, candidates = (
        np.count_nonzero(cv2.Canny(image, *pair, apertureSize=aperture))
        for pair in ((high, high), (low, high), (low, low))
    )
    assert 0 < 1.1 * strong < kept < candidates / 1.1


def test_the_photo_scene_is_made_of_real_photographs():
    assert np.array_equal(scenes.draw(scenes.PHOTO, 512, 1024)[:, 512:], skimage.data.camera())
    assert np.array_equal(scenes.draw(scenes.PHOTO, 512, 512, 3), skimage.data.astronaut())


def test_inputs_rotate_through_more_memory_than_a_cache_holds():
    inputs = Workload(Case(scene=scenes.FLAT), most_inputs=256).placed(np.copy)
    assert sum(frame.nbytes for frame in inputs) >= ROTATION_BYTES
    assert len({frame.ctypes.data for frame in inputs}) == len(inputs)
