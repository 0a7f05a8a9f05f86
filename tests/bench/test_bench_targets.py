"""Targets are scored rightly, and the plans race all that they need."""

from pathlib import Path

import pytest
from sample_results import report_of, result, start_up

from benchmarks import plan, publish, startup, targets
from taichi_canny.bench.cases import Case
from taichi_canny.bench.contenders import OPENCV
from taichi_canny.bench.report import BASELINE

ROOT = Path(__file__).parents[2]


def standing(title, *results):
    target = next(target for target in targets.TARGETS if target.title == title)
    return targets.standing(target, report_of(*results))


@pytest.mark.parametrize(
    "measured, verdict",
    [
        (result(targets.FRAME, 30, NPP=120), "aim reached"),
        (result(targets.FRAME, 40, NPP=116), "reached"),
        (result(targets.FRAME, 41, NPP=116), "missed"),
        (result(targets.FRAME, 40, differing=1, NPP=120), "failed"),
        (result(targets.FRAME, 40, OpenCV=6000), "not run"),
    ],
)
def test_a_target_needs_its_own_peer_an_exact_answer_and_the_ratio(measured, verdict):
    assert standing("One resident gray 4K frame", measured).verdict == verdict


@pytest.mark.parametrize("seconds, verdict", [(1.2, "aim reached"), (1.7, "reached"), (1.9, "missed")])
def test_a_warm_start_is_held_to_a_bare_cuda_context_and_a_cold_one_only_measured(seconds, verdict):
    results = [start_up(case, seconds, 1) for case in (startup.WARM, startup.COLD)]
    assert standing("Start to first result, warm cache", *results).verdict == verdict
    assert standing("Start to first result, empty cache", *results).verdict == "measured"


def test_a_row_is_scored_by_its_worst_case_and_needs_them_all():
    title = "4K `auto_thresholds`, the slowest rule"
    measured = [result(c, t, **{BASELINE: 50}) for c, t in zip(targets.THRESHOLD_RULES, (10, 100, 20), strict=True)]
    worst = standing(title, *measured)
    assert (worst.verdict, worst.ratio, worst.result) == ("missed", 0.5, measured[1])
    assert standing(title, measured[0], measured[2]).verdict == "not run"


def test_a_filter_is_held_to_its_fastest_gpu_peer():
    measured = result(targets.LARGE_FILTERS["`to_gray`"], 100, NPP=50, torch=400, OpenCV=10)
    assert standing("8K `to_gray`", measured).ratio == 0.5


def test_the_huge_frame_is_scored_per_pixel():
    times_larger = targets.HUGE_FRAME.pixels / targets.FRAME.pixels
    measured = result(targets.HUGE_FRAME, 25 * times_larger, **{BASELINE: 50})
    measured.ours.scratch_bytes = 2 * targets.HUGE_FRAME.pixels
    measured.entries[BASELINE].scratch_bytes = targets.FRAME.pixels
    assert standing("16384x16384, per pixel", measured).ratio == pytest.approx(2)
    assert standing("16384x16384, thrift per pixel", measured).ratio == pytest.approx(0.5)


@pytest.mark.parametrize("target", [target for target in targets.TARGETS if target.specs], ids=lambda t: t.title)
def test_the_short_plan_races_all_that_a_target_needs(target):
    planned = {spec.case: spec for spec in plan.specs_for(target.backend, target.few_cores, sweep=False)}
    for spec in target.specs:
        assert set(spec.peers) <= set(planned[spec.case].peers)
        assert spec.baseline in (None, planned[spec.case].baseline)
        assert spec.baseline or spec.weigh_scratch or any(peer.enters(spec.case, target.backend) for peer in spec.peers)


def test_only_peers_that_no_target_or_headline_needs_are_raced_briefly():
    planned = {spec.case: spec for spec in plan.specs_for("cuda")}
    needed = [spec for target in targets.TARGETS if target.backend == "cuda" for spec in target.specs]
    assert not any(set(spec.peers) & set(planned[spec.case].brief_peers) for spec in needed)
    assert not any(planned[case].brief_peers for case in plan.HEADLINE.values())
    assert OPENCV in planned[Case(l2=True)].brief_peers


@pytest.mark.parametrize("backend", ["cuda", "vulkan", "cpu"])
def test_no_two_cases_share_a_name(backend):
    names = [spec.case.name for spec in plan.specs_for(backend)]
    assert len(set(names)) == len(names)


def test_the_published_report_holds_only_cases_that_the_plan_still_names():
    for run in publish.merged_report(ROOT / "benchmarks/results").runs:
        planned = {spec.case.name for spec in plan.specs_for(run.backend)} | {startup.COLD, startup.WARM}
        assert {measured.case for measured in run.results} <= planned
