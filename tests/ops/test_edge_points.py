"""`edge_points`: which points there are, where they lie, and what a call moves."""

import math

import cv2
import models
import numpy as np
import pytest
from array_kinds import KINDS, as_floats, make, to_numpy
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from stage_checks import noise, plan_afresh

import taichi_canny as tc
from taichi_canny.bench import scenes
from taichi_canny.ops import edge_points as planner
from taichi_canny.planning import counted, transfers

THRESHOLDS = {3: (300, 700), 5: (3000, 7500), 7: (25000, 55000)}  # at which noise has weak edges to keep and to drop


def place(lengths, y, x, dx, dy):
    """One point from its definition. `lengths` has a border of two zeros."""
    upright = abs(dy) > abs(dx)
    line = lengths[y : y + 5, x + 2] if upright else lengths[y + 2, x : x + 5]
    middle = max((2, 1, 3), key=lambda k: line[k])
    before, at, after = line[middle - 1 : middle + 2]
    bend = 2 * at - before - after
    shift = np.clip((after - before) / (2 * bend), -0.5, 0.5) if bend > 0 else np.sign(after - before) / 2
    top, (major, minor) = middle - 2 + shift, (dy, dx) if upright else (dx, dy)
    along = np.clip(top, -0.5, 0.5)
    across = np.clip((top - along) * major / minor, -0.5, 0.5) if minor else 0
    return (x + across, y + along) if upright else (x + along, y + across)


def definition(image, low, high, aperture=3, l2=False, mask=None):
    """A row for each point: x, y, the normal and the magnitude."""
    dx, dy = models.gradients(image, aperture, l2)
    lengths = np.pad(models.lengths(dx, dy, aperture, l2), 2)
    rows = []
    for y, x in np.argwhere(models.canny(image, low, high, aperture, l2, mask)):
        slope = np.array([dx[y, x], dy[y, x]], float)
        rows.append([*place(lengths, y, x, *slope), *slope / np.hypot(*slope), lengths[y + 2, x + 2]])
    return np.array(rows).reshape(-1, 5)


def check(points, tables):
    """Compare with a table for each frame."""
    xy, normal, magnitude, image_index = map(to_numpy, points)
    expected = np.concatenate(tables)
    assert xy.dtype == normal.dtype == magnitude.dtype == np.float32
    assert_array_equal(image_index, np.repeat(np.arange(len(tables), dtype="i4"), [*map(len, tables)]), strict=True)
    assert_allclose(xy, expected[:, :2], rtol=0, atol=2e-3)
    assert_allclose(normal, expected[:, 2:4], rtol=0, atol=1e-6)
    assert_allclose(magnitude, expected[:, 4], rtol=1e-6)


def blurred(distance, sigma, dtype):
    """Black to white as a signed distance passes 0, through a Gaussian lens."""
    share = (1 + np.vectorize(math.erf)(distance / (sigma * math.sqrt(2)))) / 2
    return np.rint(share * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize(
    "dtype, channels, aperture, l2", [(np.uint8, 1, 3, False), (np.uint8, 3, 5, False), (np.uint16, 1, 7, True)]
)
def test_points_follow_their_definition(rng, dirty_scratch, dtype, channels, aperture, l2):
    low, high = (threshold * (np.iinfo(dtype).max // 255) for threshold in THRESHOLDS[aperture])
    total = 0
    # Around tiles and segments. Rows of whole words are read in a way of their own.
    for shape in [(1, 1), (1, 40), (40, 1), (5, 9), (3, 128), (7, 129), (37, 270), (24, 36)]:
        image = rng.integers(0, np.iinfo(dtype).max + 1, (*shape, channels), dtype)
        expected = definition(image, low, high, aperture, l2)
        check(tc.edge_points(image, low, high, aperture=aperture, l2=l2), [expected])
        total += len(expected)
    assert total > 1000


def test_every_edge_pixel_of_a_large_image_has_one_point_inside_it(rng):
    image = noise(rng, 1100, 1000)
    image[200:500] = 0  # two landmarks far apart
    pixels = np.argwhere(cv2.Canny(image, 300, 700))[:, ::-1]
    xy = tc.edge_points(image, 300, 700).xy
    assert xy.shape == pixels.shape and np.abs(xy - pixels).max() <= 0.5


@pytest.mark.parametrize("rows", [15, 16, 17, 256, 4095, 4096, 70_000])
def test_points_keep_their_order_however_deep_the_tree_of_counts_is(rng, dirty_scratch, rows):
    image = noise(rng, rows, 8)  # a segment to a row
    pixels = np.argwhere(cv2.Canny(image, 300, 700))[:, ::-1]
    xy = tc.edge_points(image, 300, 700).xy
    assert xy.shape == pixels.shape and np.abs(xy - pixels).max() <= 0.5


@pytest.mark.parametrize("width", [256, 300])
def test_segments_can_be_full(width):
    ramp = np.tile(np.repeat(np.array([0, 50, 200], np.uint8), (8, 1, 7)), (width, 1)).T
    check(tc.edge_points(ramp, 100, 200), [np.array([[x, 8.25, 0, 1, 800] for x in range(width)])])


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_views_give_the_same_points_at_every_alignment(rng, layout):
    image = noise(rng, 20, 40, 3)
    resident = tc.upload(image if layout == "HWC" else image.transpose(2, 0, 1).copy(), layout=layout)
    for left, downward in [(0, -1), (1, 1), (2, -1), (3, 1)]:
        cuts = np.s_[::downward, left:]
        check(tc.edge_points(resident[cuts], 3000, 7500, aperture=5), [definition(image[cuts], 3000, 7500, 5)])


@pytest.mark.parametrize("room", [1, 100, 5000])
def test_the_second_stage_fills_any_room_with_the_first_points(rng, monkeypatch, dirty_scratch, room):
    image = noise(rng, 40, 52)
    expected = definition(image, 300, 700)[:room]
    monkeypatch.setattr(counted, "size_class", lambda _: room)
    check(tc.edge_points(image, 300, 700), [expected])


def test_resident_images_get_their_points_whatever_came_before(rng):
    """On CUDA the room is guessed from the last call: too little, enough, far too much, and none."""
    image = noise(rng, 100, 120)
    resident, rooms = tc.upload(image), []
    for low in (900, 300, 310, 300, 900, 5000, 5000, 300):
        points = tc.edge_points(resident, low, low)
        check(planner.Points(*(field.numpy() for field in points)), [definition(image, low, low)])
        rooms.append((points.xy._lease.buffer.nbytes // 8, points.xy.shape[0]))
    assert all(room <= 2 * count + 256 for room, count in rooms) and rooms[0][1] * 3 < rooms[1][1]


def test_a_results_spare_room_holds_zeros(rng, dirty_scratch):
    points = tc.edge_points(tc.upload(noise(rng, 40, 52)), 300, 700)
    for field in points:
        count = field.shape[0]
        field._spec = field._spec._replace(shape=(count + 1, *field.shape[1:]))
        assert count % 256 and not field.numpy()[count].any()


def test_known_answers():
    ramp = np.tile(np.repeat(np.array([0, 50, 200], np.uint8), (8, 1, 7)), (16, 1))
    check(tc.edge_points(ramp, 100, 200), [np.array([[8.25, y, 1, 0, 800] for y in range(16)])])
    check(tc.edge_points(255 - ramp.T, 100, 200), [np.array([[x, 8.25, 0, -1, 800] for x in range(16)])])
    for column in (1, 8, 15):  # a sharp step lies between two pixels, next to the border too
        step = np.tile(np.repeat(np.array([0, 255], np.uint8), (column, 16 - column)), (4, 1))
        assert_allclose(tc.edge_points(step, 100, 200).xy[:, 0], [column - 0.5] * 4, atol=1e-6)


@pytest.mark.parametrize("sigma", [0.8, 1.5])
def test_points_lie_on_a_blurred_disc(sigma):
    y, x = np.mgrid[:64, :64]
    points = tc.edge_points(blurred(20.3 - np.hypot(x - 31.6, y - 32.2), sigma, np.uint8), 100, 200)
    outward = points.xy - (31.6, 32.2)
    radius = np.hypot(*outward.T)
    assert len(radius) > 110 and np.sqrt(np.mean((radius - 20.3) ** 2)) < 0.1
    assert (np.sum(points.normal * outward, axis=1) / radius).max() < -0.999


@pytest.mark.parametrize("sigma", [0.8, 1.5])
def test_points_lie_on_a_blurred_straight_edge_at_any_angle(rng, sigma):
    angles = np.radians(np.arange(0, 360, 2.5))
    normals, shifts = np.stack([np.cos(angles), np.sin(angles)], 1), rng.uniform(-0.7, 0.7, len(angles))
    grid = np.stack(np.mgrid[:32, :32][::-1], -1) - 16
    frames = blurred(np.moveaxis(grid @ normals.T - shifts, -1, 0), sigma, np.uint8)
    xy, _, _, frame = tc.edge_points(frames, 100, 200, layout="BHW")
    inner = np.abs(xy - 16).max(axis=1) < 12  # the replicated border bends a slanted edge
    errors = np.sum((xy - 16) * normals[frame], axis=1) - shifts[frame]
    assert np.bincount(frame[inner], minlength=len(angles)).min() > 20
    assert np.abs(errors[inner]).max() < 0.05


@pytest.mark.parametrize("method", ["median", "otsu", "quantile"])
def test_a_flat_image_has_no_points(method):
    flat = np.full((20, 30), 90, np.uint8)
    for image in (flat, tc.upload(flat)):
        points = tc.edge_points(image, *tc.auto_thresholds(image, method))
        assert [np.asarray(field).shape for field in points] == [(0, 2), (0, 2), (0,), (0,)]


def test_an_empty_batch_has_no_points():
    check(tc.edge_points(np.zeros((0, 5, 5), np.uint8), 1, 2, layout="BHW"), [np.zeros((0, 5))])


def test_frames_have_their_own_thresholds_and_masks(rng, small_grid):
    clips, masks = noise(rng, 2, 3, 9, 140), rng.random((2, 1, 9, 140)) < 0.8
    clips[0, 1] = 0
    low = np.array([200, 500])
    tables = [definition(clips[b, t], low[b], 700, mask=masks[b, 0]) for b, t in np.ndindex(2, 3)]
    check(tc.edge_points(clips, low, 700, mask=masks, layout="BTHW"), tables)
    check(
        tc.edge_points(
            tc.upload(clips.transpose(2, 0, 3, 1), layout="HBWT"), low, 700, mask=masks.transpose(2, 0, 3, 1)
        ),
        tables,
    )


@pytest.mark.parametrize("resident", [False, True])
def test_a_batch_that_is_split_keeps_its_order(rng, parts_of, resident):
    parts_of(1000)  # two frames, and 125 points
    clips, masks = noise(rng, 2, 3, 3, 16, 24), rng.random((2, 1, 3, 16, 24)) < 0.9
    clips[1, 0] = 7
    image = tc.upload(clips, layout="ABTHW") if resident else clips
    tables = [definition(clips[a, b, t], 300, 700, mask=masks[a, 0, t]) for a, b, t in np.ndindex(2, 3, 3)]
    check(tc.edge_points(image, 300, 700, mask=masks, layout="ABTHW"), tables)
    check(tc.edge_points(image, 300, 700, layout="ABTHW"), [definition(f, 300, 700) for f in clips.reshape(-1, 16, 24)])


@pytest.mark.parametrize("kind", KINDS)
def test_points_are_of_the_images_kind(rng, kind):
    for frames in (noise(rng, 2, 1, 12, 21), np.zeros((2, 1, 12, 21), np.uint8)):
        for levels, value_range in ((frames, None), (as_floats(frames, np.float16), (0, 1))):
            image = make(kind, levels, "BCHW")
            points = tc.edge_points(image, 300, 700, layout="BCHW", value_range=value_range)
            for field in points:
                assert (type(field), getattr(field, "device", None)) == (type(image), getattr(image, "device", None))
            check(points, [definition(frame[0], 300, 700) for frame in frames])


def test_a_taichi_array_gets_resident_points(rng):
    image = noise(rng, 12, 21)
    points = tc.edge_points(tc.upload(image).to_taichi(), 300, 700, value_range=(0, 255))
    assert {type(field) for field in points} == {tc.Image}
    check(points, [definition(image, 300, 700)])


def test_a_sixteen_bit_picture_has_magnitudes_on_its_thresholds_scale(rng):
    levels = rng.integers(0, 65536, (12, 21), np.uint16)
    expected = definition(levels, 257 * 25000, 257 * 55000, 7, True) / (1, 1, 1, 1, 257)
    assert len(expected)
    check(tc.edge_points(Image.fromarray(levels), 25000, 55000, aperture=7, l2=True), [expected])


def components_by_first_pixel(edges):
    labels = cv2.connectedComponents(edges, connectivity=8)[1][edges > 0]
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.int32(firsts.argsort().argsort()[inverse])


@pytest.mark.parametrize("part_bytes", [transfers.PART_BYTES, 30_000])
def test_components_are_numbered_in_each_image_by_first_pixel(parts_of, dirty_scratch, part_bytes):
    parts_of(part_bytes)
    drawn = (scenes.PHOTO, scenes.NOISE, scenes.FLAT, scenes.SPIRAL, scenes.DIAGONALS, scenes.MESH, scenes.COMB)
    frames = np.stack([scenes.draw(each, 90, 131) for each in drawn])
    expected = np.concatenate([components_by_first_pixel(cv2.Canny(frame, 50, 70)) for frame in frames])
    for image in (frames, tc.upload(frames, layout="BHW")):
        *plain, component = tc.edge_points(image, 50, 70, layout="BHW", components=True)
        np.testing.assert_array_equal(np.asarray(component), expected, strict=True)
        np.testing.assert_array_equal(np.asarray(plain[0]), tc.edge_points(frames, 50, 70, layout="BHW").xy)


def test_components_follow_counts_that_rise_and_fall():
    for each in (scenes.FLAT, scenes.TEXT, scenes.NOISE, scenes.SPIRAL, scenes.FLAT):
        frame = scenes.draw(each, 300, 500)
        component = tc.edge_points(tc.upload(frame), 50, 70, components=True).component
        np.testing.assert_array_equal(component.numpy(), components_by_first_pixel(cv2.Canny(frame, 50, 70)))


def test_only_the_count_is_read_back(rng, device):
    image = noise(rng, 40, 50)
    resident = tc.upload(image, metadata={"camera": 2})[3:, 1:]
    with tc.profile() as receipt:
        points = tc.edge_points(resident, 300, 700)
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (0, 0 if device.backend == "cpu" else 4)
    assert all(field.metadata == {"camera": 2} for field in points)
    check(points, [definition(image[3:, 1:], 300, 700)])


@pytest.mark.parametrize("part_bytes", [transfers.PART_BYTES, 3000])
def test_one_run_gives_the_edge_map_with_the_points(rng, parts_of, dirty_scratch, part_bytes):
    parts_of(part_bytes)
    batch, options = noise(rng, 5, 30, 41), {"mask": rng.random((30, 41)) > 0.1, "layout": "BHW"}
    edges, points = planner.edges_and_points(batch, 300, 700, **options)
    assert_array_equal(edges.numpy(), tc.canny(batch, 300, 700, **options), strict=True)
    for found, expected in zip(points, tc.edge_points(batch, 300, 700, **options), strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.backend("cuda", "vulkan", "metal")
def test_a_host_image_is_sent_once(rng):
    image = noise(rng, 40, 52)
    with tc.profile() as receipt:
        assert len(tc.edge_points(image, 300, 700).xy)
    assert receipt.uploaded_bytes == image.nbytes


def test_similar_counts_share_a_plan(rng, monkeypatch, device):
    plan_afresh(device, monkeypatch)
    counts = {len(tc.edge_points(noise(rng, 64, 64), 300, 700).xy) for _ in range(20)}
    assert len(counts) > 10 and len(device.plans) <= 3


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"aperture": 9}, ValueError, "aperture is 9"),
        ({"components": "yes"}, TypeError, "components is 'yes'"),
        ({"low": math.nan}, ValueError, "low is NaN"),
        ({"mask": np.ones((3, 3), bool)}, ValueError, r"mask has shape \(3, 3\)"),
        ({"image": np.zeros((4, 4), np.int64)}, TypeError, "image has dtype int64, but edge_points takes"),
    ],
)
def test_bad_input_is_refused_before_any_allocation(allocations, options, error, message):
    with pytest.raises(error, match=message):
        tc.edge_points(**{"image": np.zeros((4, 4), np.uint8), "low": 1, "high": 2} | options)
    assert allocations == []
