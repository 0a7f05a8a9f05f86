"""`find_contours` and `opencv.findContours` against cv2: every point, in order, with the hierarchy."""

import itertools

import cv2
import numpy as np
import pytest
from array_kinds import KINDS, make, to_numpy
from drawings import GRAPHS, spiral
from PIL import Image
from stage_checks import plan_afresh

import taichi_canny as tc
from taichi_canny.bench import scenes

MODES = {"external": cv2.RETR_EXTERNAL, "list": cv2.RETR_LIST, "ccomp": cv2.RETR_CCOMP, "tree": cv2.RETR_TREE}
METHODS = {True: cv2.CHAIN_APPROX_SIMPLE, False: cv2.CHAIN_APPROX_NONE}
FORMS = list(itertools.product(MODES, METHODS))


def opencv_contours(frames, mode="list", simple=True):
    """The fields of `find_contours`, from cv2's answer for each frame."""
    outlines, parent, image_index = [], [], []
    for number, frame in enumerate(frames):
        found, hierarchy = cv2.findContours(np.uint8(frame != 0), MODES[mode], METHODS[simple])
        parent += [above + len(outlines) * (above >= 0) for above in hierarchy[0, :, 3]] if found else []
        outlines += found
        image_index += [number] * len(found)
    return (
        np.concatenate([np.zeros((0, 1, 2), np.int32), *outlines])[:, 0],
        np.cumsum([0, *map(len, outlines)], dtype=np.int32),
        np.int32(parent),
        np.float32([*map(cv2.contourArea, outlines)]),
        np.int32([*map(cv2.boundingRect, outlines)]).reshape(-1, 4),
        np.int32(image_index),
    )


def check(contours, expected):
    for name, field, right in zip(contours._fields, contours, expected, strict=True):
        np.testing.assert_array_equal(to_numpy(field), right, err_msg=name, strict=True)


def check_every_form(frames):
    for mode, simple in FORMS:
        found = tc.find_contours(frames, mode=mode, simple=simple, layout="BHW")
        check(found, opencv_contours(frames, mode, simple))


def random_maps(rng, height, width, count=20):
    return np.uint8(rng.random((count, height, width)) < np.linspace(0, 1, count)[:, None, None])


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (2, 2), (9, 32), (33, 65), (60, 131)], ids=str)
def test_random_maps_of_every_density(rng, shape, dirty_scratch):
    check_every_form(random_maps(rng, *shape))


def test_every_map_of_three_by_four_pixels():
    check_every_form(np.uint8(np.arange(4096)[:, None] >> np.arange(12) & 1).reshape(-1, 3, 4))


def test_few_threads_that_each_take_many_anchors(rng, small_grid):
    check_every_form(random_maps(rng, 21, 45, 7))


@pytest.mark.parametrize("scene", [scenes.PHOTO, scenes.TEXT, scenes.LINE_ART], ids=lambda scene: scene.name)
def test_the_edges_and_the_bright_parts_of_pictures(scene):
    picture = scenes.draw(scene, 400, 1100)
    check_every_form(np.stack([cv2.Canny(picture, 50, 150), np.uint8(picture > 110)]))


def test_rings_combs_and_checkerboards():
    check_every_form(np.stack([graph for graph in GRAPHS.values() if graph.shape == (45, 67)]))


def test_deep_rings_beside_a_wide_checkerboard():
    y, x = np.indices((403, 700))
    check_every_form(np.where(x < 403, np.maximum(abs(y - 201), abs(x - 201)) % 2, (x + y) % 2 * (y < 60))[None])


@pytest.mark.parametrize("mode, simple", [("list", False), ("tree", True)])
def test_one_spiral_that_fills_a_4k_frame(mode, simple):
    square = spiral(2160)
    frame = np.hstack([square[:, :1080], np.repeat(square[:, 1080:1081], 3840 - 2160, axis=1), square[:, 1080:]])
    expected = opencv_contours([frame], mode, simple)
    assert np.diff(expected[1]).max() > (4000 if simple else 8_000_000)
    check(tc.find_contours(frame, mode=mode, simple=simple), expected)


def test_an_area_past_the_whole_numbers_of_float32():
    frame = np.ones((4200, 4301), np.uint8)
    frame[0, 0] = frame[70, 90] = 0
    check(tc.find_contours(frame), opencv_contours([frame]))


def test_an_empty_map_or_batch_has_no_contours():
    check_every_form(np.zeros((2, 5, 5), np.uint8))
    check_every_form(np.zeros((0, 5, 5), np.uint8))


@pytest.mark.parametrize("kind", KINDS)
def test_contours_are_of_the_maps_kind(rng, kind):
    for frames in (random_maps(rng, 12, 21, 4), np.zeros((2, 12, 21), np.uint8)):
        edges = make(kind, frames[:, None], "BCHW")
        contours = tc.find_contours(edges, mode="tree", layout="BCHW")
        for field in contours:
            assert (type(field), getattr(field, "device", None)) == (type(edges), getattr(edges, "device", None))
        check(contours, opencv_contours(frames, "tree"))


def test_pictures_floats_views_and_lists(rng):
    frame = random_maps(rng, 20, 40, 3)[1]
    forms = [Image.fromarray(frame > 0), frame > 0, np.float32(frame) / 1000, np.asfortranarray(frame)[..., None]]
    for contours in [*tc.find_contours(forms), tc.find_contours(tc.upload(frame).to_taichi())]:
        check(contours, opencv_contours([frame]))
    check(tc.find_contours(np.float32(frame) * 2 - 1, value_range=(-1, 1)), opencv_contours([frame]))
    check(tc.find_contours(tc.upload(frame)[3:, 5:-1]), opencv_contours([frame[3:, 5:-1]]))


def test_a_batch_that_is_split_keeps_its_order(rng, parts_of):
    parts_of(1000)
    frames = random_maps(rng, 16, 24, 12)
    shuffled = frames.reshape(3, 4, 16, 24).transpose(2, 0, 3, 1).copy()
    check(tc.find_contours(shuffled, mode="ccomp", layout="HBWT"), opencv_contours(frames, "ccomp"))


def test_sizes_that_come_from_a_template(rng, monkeypatch, device):
    plan_afresh(device, monkeypatch)
    for height, width in rng.integers(5, 200, (12, 2)):
        frame = random_maps(rng, height, width, 3)[1]
        check(tc.find_contours(frame, mode="tree"), opencv_contours([frame], "tree"))


def test_only_counts_are_read_back(rng, device):
    frame = random_maps(rng, 40, 50, 3)[1]
    resident = tc.upload(frame, metadata={"camera": 2})
    with tc.profile() as receipt:
        contours = tc.find_contours(resident, mode="tree")
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 8 if device.backend == "cpu" else 12)
    assert all(field.metadata == {"camera": 2} for field in contours)
    check(contours, opencv_contours([frame], "tree"))


def test_spare_room_behind_the_results_holds_nothing_from_earlier_calls(rng, dirty_scratch):
    import torch

    for field in tc.find_contours(torch.from_numpy(random_maps(rng, 30, 30, 3)[1])):
        whole = torch.empty(0, dtype=field.dtype).set_(field.untyped_storage())
        assert whole.numel() > field.numel() and not whole[field.numel() :].any()


@pytest.mark.parametrize("mode, simple", FORMS)
def test_opencvs_signature_gives_its_contours_and_hierarchy(rng, mode, simple):
    for frame, offset in zip(random_maps(rng, 40, 50, 6), itertools.cycle([(0, 0), (-3, 700)])):
        expected, hierarchy = cv2.findContours(frame, MODES[mode], METHODS[simple], offset=offset)
        for image in (frame, tc.upload(frame)):
            found, links = tc.opencv.findContours(image, MODES[mode], METHODS[simple], offset=offset)
            assert type(found) is tuple
            np.testing.assert_array_equal(links, hierarchy, strict=True)
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)


BLANK = np.zeros((4, 4), np.uint8)
REFUSED = {
    "edges has 3 channels": lambda: tc.find_contours(np.zeros((4, 4, 3), np.uint8)),
    "mode is 'floodfill'": lambda: tc.find_contours(BLANK, mode="floodfill"),
    "mode is 1,": lambda: tc.find_contours(BLANK, mode=cv2.RETR_LIST),
    "simple is 2": lambda: tc.find_contours(BLANK, simple=cv2.CHAIN_APPROX_SIMPLE),
    "1,073,741,824 pixels in an image": lambda: tc.find_contours(np.broadcast_to(np.uint8(1), (2**15, 2**15 + 1))),
    "too large for find_contours": lambda: tc.find_contours(
        np.broadcast_to(np.uint8(1), (1000, 1080, 1920)), layout="BHW"
    ),
    "mode is RETR_FLOODFILL": lambda: tc.opencv.findContours(BLANK, cv2.RETR_FLOODFILL, 2),
    "method is CHAIN_APPROX_TC89_L1": lambda: tc.opencv.findContours(BLANK, 0, cv2.CHAIN_APPROX_TC89_L1),
    "image is int32": lambda: tc.opencv.findContours(np.int32(BLANK), cv2.RETR_CCOMP, 2),
    "`hierarchy` argument": lambda: tc.opencv.findContours(BLANK, 0, 2, hierarchy=BLANK),
    r"offset is \(0.5, 1\)": lambda: tc.opencv.findContours(BLANK, 0, 2, offset=(0.5, 1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused_before_any_allocation(allocations, message):
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSED[message]()
    assert allocations == []
