"""A template makes the very blueprint that its planner would, and spares new sizes the planner."""

import math

import numpy as np
import pytest
from array_kinds import HIGH, LOW, assert_same, opencv_edges, scene
from stage_checks import plan_afresh

import taichi_canny as tc
from taichi_canny.planning import symbolic, templates, transfers
from taichi_canny.planning.branches import Branches
from taichi_canny.planning.operation import Operation
from taichi_canny.planning.plan import Plan
from taichi_canny.planning.steps import HostCopy

BHWC = {"layout": "BHWC"}
CALLS = {
    "canny": lambda frames: tc.canny(frames[0], 1, 2),
    "canny of a batch": lambda frames: tc.canny(frames, np.ones(len(frames)), 2, mask=frames[0, ..., 0], **BHWC),
    "canny of floats": lambda frames: tc.canny(frames / 255, 1, 2, value_range=(0, 1), channels=3, **BHWC),
    "canny of a view": lambda frames: tc.canny(frames[:, ::-1, 1::2], 1, 2, **BHWC),
    "canny in place": lambda frames: tc.canny(gray := frames[0, ..., 0].copy(), 1, 2, out=gray),
    "canny of a region": lambda frames: tc.canny(tc.upload(frames[0])[1:, 1:], 1, 2).numpy(),
    "canny_stages": lambda frames: tc.canny_stages(frames, 1, 2, **BHWC),
    "edge_points": lambda frames: tc.edge_points(frames, 1, 2, **BHWC),
    **{
        rule: lambda frames, rule=rule: tc.auto_thresholds(frames, rule, **BHWC)
        for rule in ("median", "otsu", "quantile")
    },
    "count_nonzero": lambda frames: tc.count_nonzero(frames[..., :1], **BHWC),
    "distance_transform": lambda frames: tc.distance_transform(frames[..., :1], **BHWC),
    "hough_lines": lambda frames: tc.hough_lines(frames[..., :1], 1, 0.5, len(frames), max_lines=50, **BHWC),
    "hough_segments": lambda frames: tc.hough_segments(frames[..., :1], 1, 0.5, 9, max_gap=len(frames), **BHWC),
    "to_gray": lambda frames: tc.to_gray(frames, "rgb", **BHWC),
    "gaussian_blur": lambda frames: [tc.gaussian_blur(frames, size, **BHWC) for size in (5, 21)],
    "closing": lambda frames: [
        tc.closing(frames, np.tri(15), **BHWC),
        tc.opening(frames, (4, 2), iterations=9, **BHWC),
    ],
    "dilate": lambda frames: [tc.dilate(frames, size, **BHWC) for size in (3, (40, 2))],
    **{
        method: lambda frames, method=method: tc.resize(frames, (frames.shape[1] // 3 + 1, 24), method, **BHWC)
        for method in ("linear", "area", "lanczos")
    },
    "pack_chw": lambda frames: tc.pack_chw(frames, **BHWC),
}


def comparable(value):
    """Plain data, in which tables and functions compare by what they hold."""
    if isinstance(value, HostCopy):
        return value[:2]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, tuple):
        return type(value), *map(comparable, value)
    return (value.func, value.args) if hasattr(value, "keywords") else (type(value), value)


@pytest.fixture
def planned(device, monkeypatch):
    """Nothing runs. Counts the planners' runs, and compares each blueprint with one from a run of its own."""
    runs, plan, of = [], templates.plan, Plan.of

    def compared(families, name, planner, specs, options):
        made = plan(families, name, lambda *given: runs.append(name) or planner(*given), specs, options)
        assert comparable(made.blueprint) == comparable(planner(specs, options).blueprint)
        return made

    def with_blueprint(device, blueprint):
        return of(device, blueprint._replace(steps=()))._replace(blueprint=blueprint)

    monkeypatch.setattr(Plan, "of", with_blueprint)
    monkeypatch.setattr(Operation, "_from_template", lambda *_: None)
    plan_afresh(device, monkeypatch)
    monkeypatch.setattr(templates, "plan", compared)
    monkeypatch.setattr(Plan, "execute", lambda *_: None)
    monkeypatch.setattr(device, "has_mailboxes", False)
    monkeypatch.setattr(
        device, "new_host_array", lambda shape, dtype, stream: np.full(shape, 100, dtype)
    )  # as counts, too
    return runs


@pytest.mark.parametrize("part_bytes", [transfers.PART_BYTES, 20_000], ids=["whole", "in parts"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_templates_agree_with_the_planner_at_any_size(call, part_bytes, planned, rng, parts_of):
    parts_of(part_bytes)
    for _ in range(40):
        frames, height, width = rng.integers(1, 8), *np.exp(rng.uniform(1, 5, 2)).astype(int)
        call(np.zeros((frames, height, width, 3), np.uint8))
    assert planned


@pytest.mark.parametrize(
    "name", ["canny", "canny of floats", "otsu", "to_gray", "gaussian_blur", "area", "pack_chw", "distance_transform"]
)
def test_few_new_sizes_run_the_planner(name, planned, rng):
    for count in (200, 100):
        planned.clear()
        for height, width in rng.integers(300, 600, (count, 2)):
            CALLS[name](np.empty((1, height, width, 3), np.uint8).view())
    assert len(planned) <= 10


def test_photos_of_any_size_share_two_templates_of_an_area_resize_and_no_host_table(device, planned, rng):
    sides = [*rng.integers(300, 1301, (300, 2)), (1024, 1024), (512, 512), (512, 1024), (511, 513)]
    for height, width in sides:
        tc.resize(np.empty((height, width, 3), np.uint8), (512, 512), "area")
    assert len(planned) <= 3  # the first size is planned directly
    assert not any(plan.tables for plan in device.plans.values())


def test_a_size_past_a_limit_is_refused_although_its_family_has_a_template(device, planned):
    for side in (30, 40, 50):
        tc.hysteresis(np.broadcast_to(np.uint8(0), (side, side)))
    with pytest.raises(ValueError, match="one frame takes 4,294,967,296 bytes"):
        tc.hysteresis(np.broadcast_to(np.uint8(0), (65536, 65536)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: max(a, b) - -a // 8 * (b % 2 == 0),
        lambda a, b: ([0] * (a // 20), {a: b}, {"sum": [a + b]}),
        lambda a, b: (math.prod((a, b)) >> 2 | 1, abs(a - b), (a * b).bit_length(), math.floor(0.7 * a)),
        lambda a, b: (sorted((a, b, math.inf)), a in (10, 20), bool(a - 30), list(range(b // 25))),
        lambda a, b: (symbolic.opaque(math.gcd)(a, b), float(b), symbolic.pinned((a, 1))),
    ],
)
def test_records_are_right_wherever_their_guards_pass(function, rng):
    pairs, branches = rng.integers(0, 60, (200, 2)).tolist(), Branches()
    for pair in pairs[:30]:
        if isinstance(gap := branches.run(*pair), int):
            branches.fill(gap, lambda sizes: [function(*sizes)], pair)
        assert branches.run(*pair) == [function(*pair)]
        assert all(isinstance(made := branches.run(*each), int) or made == [function(*each)] for each in pairs)
    assert len(branches) > 1


def test_a_later_call_is_made_for_each_size_and_one_without_symbols_only_once():
    branches = Branches()
    branches.fill(0, lambda sizes: [symbolic.later(list, (sizes[0] + 1, 2)), symbolic.later(object)], [10])
    (first, shared), (second, same) = branches.run(10), branches.run(20)
    assert (first, second) == ([11, 2], [21, 2]) and shared is same


def test_a_symbol_that_outlives_its_record_cannot_be_used():
    branches = Branches()
    branches.fill(0, lambda sizes: lambda: sizes[0] + 1, [10])
    with pytest.raises(AssertionError, match="outlived"):
        branches.run(20)()


def test_a_size_is_exact_when_it_is_new_repeated_and_profiled_and_only_a_repeated_one_is_kept(device, rng, monkeypatch):
    plan_afresh(device, monkeypatch)
    images = [scene(height, 8 * width, 3) for height, width in zip(range(20, 40), rng.integers(3, 9, 20), strict=True)]
    kept = []
    for _ in range(3):
        for image in images:
            assert_same(tc.canny(image, LOW, HIGH), opencv_edges(image))
        kept.append(len(device.plans))
    assert kept[0] < len(images) // 2 and kept[1:] == [len(images)] * 2
    with tc.profile() as receipt:
        assert_same(tc.canny(images[-1], LOW, HIGH), opencv_edges(images[-1]))
    assert [stage.name for stage in receipt.stages] == ["canny.classify", "canny.union", "canny.output"]


def test_a_family_of_long_plans_stops_being_recorded(device, planned, rng, parts_of):
    parts_of(20_000)
    for frames in range(20, 50):
        tc.canny(np.zeros((frames, 90 + frames, 100), np.uint8), 1, 2, layout="BHW")
    (family,) = device.templates.values()
    assert family.lines > templates.MAX_LINES and len(family) < 10
