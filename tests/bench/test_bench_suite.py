"""`benchmarks/` runs, scores its targets rightly and writes the page, so that it cannot rot between GPU runs."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import page, plan, publish, startup, targets
from benchmarks import run as runner
from taichi_canny.bench.cases import Case
from taichi_canny.bench.contenders import COPIES, OPENCV, OPENCV_POOL
from taichi_canny.bench.measuring import RaceSpec
from taichi_canny.bench.report import BASELINE, OUR_NAME, Entry, Report, Result, Run, Spread
from taichi_canny.cli.bench import save_report

ROOT = Path(__file__).parents[2]


def python(*arguments):
    environment = os.environ | {"TAICHI_CANNY_BACKEND": "cpu"}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def result(case, ours, differing=0, **others):
    """With these times in microseconds."""
    entries = {OUR_NAME: Entry(Spread(ours, ours, ours), differing=differing)}
    for name, t in others.items():
        entries[name] = Entry(Spread(t, t, t), speedup=t / ours, differing=0 if name == BASELINE else 7)
    return Result(getattr(case, "name", case), entries, moved_bytes=1_000_000)


def report_of(*results, created="2030-01-01", device="Some GPU"):
    return Report(created, {"processor": "Some CPU"}, [Run("cuda", device, 16, 1e12, results=list(results))])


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


def start_up(case, ours, bare):
    """With these times in seconds."""
    theirs = Entry(one_call=Spread.of([bare]), speedup=bare / ours)
    return Result(case, {OUR_NAME: Entry(one_call=Spread.of([ours])), startup.BARE_CUDA: theirs})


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


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "benchmarks/results").mkdir(parents=True)
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text(f"before\n{publish.START}\nstale\n{publish.END}\nafter\n")
    return tmp_path


def test_the_page_shows_the_latest_figures_and_every_loss(checkout):
    results = checkout / "benchmarks/results"
    masked, warm = result(Case("masked"), 50, **{BASELINE: 40}), start_up(startup.WARM, 0.6, 0.4)
    lost = result(targets.SMALL_FRAME, 26, NPP=13, OpenCV=300)
    save_report(report_of(result(targets.FRAME, 999, NPP=120), lost, masked, warm), results / "b.json")
    save_report(report_of(result(targets.FRAME, 40, NPP=120), created="2030-01-02"), results / "a.json")
    publish.main(["--root", str(checkout)])

    readme, written = (checkout / "README.md").read_text(), (checkout / "docs/benchmarks.md").read_text()
    assert readme.startswith("before\n") and readme.endswith(f"{publish.END}\nafter\n") and "stale" not in readme
    assert "| 4K photo | 40.0 | 120 | - |" in readme
    assert "| Equals `cv2.Canny` | yes | no | no |" in readme
    assert "| One resident gray 4K frame | NPP | 3x | 120 | 40.0 | - | 40x |" in written
    assert "| 4K with a mask | 1.25x | 50.0 | - | 50x |" in written
    assert f"| cuda | warm | {startup.BARE_CUDA} | 0.60 | 0.40 |" in written
    assert not re.search(r"\b(must|aim|target|verdict|reached|missed)s?\b", written, re.IGNORECASE)
    assert "cuda: 1 of 2 cases" in written
    assert "| canny-image-512x512-photo | NPP | 26.0 | 13.0 | 0.5x | 7 differ |" in written
    assert "canny-image-512x512-photo" in (checkout / "docs/images/benchmark-canny.svg").read_text()


def test_the_page_shows_mixed_sizes_transfers_and_the_cpu(checkout):
    report = report_of(
        result(targets.MIXED, 4000, **{BASELINE: 2000}),
        result(targets.MIXED_RESIZED_LIST, 2000, OpenCV=100_000, **{OPENCV_POOL.name: 20_000}),
        result(targets.NUMPY_FRAME, 800, OpenCV=8000, **{COPIES.name: 320}),
        result(targets.HINTS, 200, **{BASELINE: 150}),
    )
    report.add(Run("cpu", "Some CPU", 16, results=[result(targets.CPU_CHAIN, 4000, OpenCV=2000)]))
    report.add(Run("cpu", "Some CPU", 2, results=[result(targets.CPU_FILTERS["`to_gray`"], 400, OpenCV=100)]))
    save_report(report, checkout / "benchmarks/results/a.json")
    publish.main(["--root", str(checkout)])

    readme, written = (checkout / "README.md").read_text(), (checkout / "docs/benchmarks.md").read_text()
    assert "512x512, in lists of 64 | 32,000 | 3,200 | 10x |" in readme
    assert "| No GPU, 16 cores: gray, blur and Canny at 1080p | 250 | 500 | 0.5x |" in readme
    assert "| cuda | torch | `resize` and `canny`, as a list | 2,000 | 100,000 | 20,000 | 10x |" in written
    assert "| 64 mixed tensors, resized, as a list | OpenCV | 50x |" in written
    assert "| 64 mixed tensors | the same calls, repeated | 0.5x | 4,000 | 2,000 |" in written
    assert "| NumPy in and out, 4K | page-locked copies | 0.4x | 800 | 320 |" in written
    assert "| `canny` on uint8 | 0.75x | 200 | 150 |" in written
    assert "| CPU, 1080p `to_gray`, 2 cores | OpenCV | 0.25x |" in written
    assert "cuda: 0 of 2 cases" in written  # a copy is no library to lose to
    assert "cpu, 2 cores: 1 of 1 cases" in written
    assert "Other inputs and results" not in written


def test_the_published_report_is_saved_as_it_was_read():
    path = ROOT / "benchmarks/results/h200.json"
    assert json.loads(Report.load(path).to_json()) == json.loads(path.read_bytes())


def test_the_folder_benchmark_gets_its_section(checkout):
    run = {"seconds": 2.0, "output_bytes": 5, "report": {"seconds": {"detect": 0.5}, "worker_seconds": {"read": 8.0}}}
    job = {
        "title": "1,000 JPEGs of 1080p",
        "pictures": 1000,
        "equals_opencv": True,
        "command": [run],
        "opencv": [{"seconds": 3.0, "output_bytes": 10}],
        "opencv_processes": 16,
        "peak_bytes": 9e8,
    }
    folder = {"machine": {"device": "Some GPU", "cores": 16}, "jobs": {"1080p": job}}
    (checkout / "benchmarks/results/folder.json").write_text(json.dumps(folder))
    save_report(report_of(result(targets.FRAME, 40)), checkout / "benchmarks/results/a.json")
    publish.main(["--root", str(checkout)])
    written = (checkout / "docs/benchmarks.md").read_text()
    assert "| 2.00 | 3.00 | 16 | 1.5x | yes |" in written
    assert "| 8.0 | 0.0 | 0.0 | 0.5 | 900 | 0.5x |" in written
    assert "1,000 JPEGs of 1080p | 500 | 333 | 1.5x |" in (checkout / "README.md").read_text()


def test_names_in_a_report_stay_text_on_the_page():
    written = page.page(report_of(result("a|b <img> *c*", 2, NPP=1), device="[x](y)"), {})
    assert r"| a\|b \<img\> \*c\* | NPP |" in written
    assert "[x](y)" not in written


def test_publishing_refuses_nothing_two_machines_and_a_readme_without_markers(checkout):
    results, arguments = checkout / "benchmarks/results", ["--root", str(checkout)]
    with pytest.raises(SystemExit, match="holds no results"):
        publish.main(arguments)
    save_report(report_of(result(targets.FRAME, 40)), results / "a.json")
    (checkout / "README.md").write_text("no markers")
    with pytest.raises(SystemExit, match=r"README\.md needs"):
        publish.main(arguments)
    save_report(report_of(result(targets.FRAME, 40), device="Another GPU"), results / "b.json")
    with pytest.raises(SystemExit, match="keep the reports of one machine"):
        publish.main(arguments)
    assert not list((checkout / "docs").iterdir())


def test_pytest_benchmarks_writes_both_reports(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns pytest-benchmark off
    ours, theirs = tmp_path / "report.json", tmp_path / "pytest-benchmark.json"
    case = "canny-numpy-64x64-photo"
    python("-m", "pytest", "benchmarks", "-k", case, f"--report={ours}", f"--benchmark-json={theirs}")
    (measured,) = Report.load(ours).runs[0].results
    assert (measured.case, measured.ours.differing) == (case, 0)
    assert json.loads(theirs.read_text())["benchmarks"][0]["extra_info"]["case"] == case


def test_the_runner_races_and_times_start_up(tmp_path):
    path = tmp_path / "report.json"
    printed = python("-m", "benchmarks.run", str(path), "--backend", "cpu", "-k", "canny-numpy-64x64|startup")
    results = Report.load(path).runs[0].results
    assert [measured.case for measured in results] == ["canny-numpy-64x64-photo", "startup-cold", "startup-warm"]
    assert all(measured.ours.one_call and not measured.faults for measured in results)
    assert "3 cases" in printed


@pytest.mark.parametrize("program, error", [("pass", None), ("import taichi", "a warm start imported Taichi")])
def test_start_up_on_cuda_races_a_bare_context_and_must_not_import_taichi(cuda_driver, monkeypatch, program, error):
    for name, value in cuda_driver.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(startup, "COLD_ROUNDS", 1)
    monkeypatch.setattr(startup, "_OURS", program)
    cold, warm = startup.measure_startup("cuda")
    assert cold.entries[startup.BARE_CUDA].speedup > 0
    if error:
        assert error in warm.failure
    else:
        assert warm.entries[startup.BARE_CUDA].rounds == startup.WARM_ROUNDS


def test_a_start_that_hangs_is_a_failed_case(monkeypatch):
    monkeypatch.setattr(startup, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(startup, "_OURS", "import time; time.sleep(600)")
    assert ["did not end" in measured.failure for measured in startup.measure_startup("cpu")] == [True, True]


def test_the_runner_goes_on_after_a_failed_case_and_names_it_last(tmp_path, monkeypatch, capsys):
    sound = Case(interface="numpy", size=(64, 64))
    broken = replace(sound, stage="dilate", window=-1)
    monkeypatch.setattr(plan, "specs_for", lambda *_: [RaceSpec(case, ()) for case in (broken, sound)])
    monkeypatch.setattr(runner, "usable_cores", lambda: 1)
    assert runner.main([str(tmp_path / "report.json"), "--backend", "cpu", "-k", "64x64"]) == 1
    failed, measured = Report.load(tmp_path / "report.json").runs[0].results
    assert failed.failure and measured.ours.differing == 0
    assert re.search(rf"FAILED: .* first {broken.name}\)\n2 cases in", capsys.readouterr().out)


def test_the_published_report_holds_only_cases_that_the_plan_still_names():
    for run in publish.merged_report(ROOT / "benchmarks/results").runs:
        planned = {spec.case.name for spec in plan.specs_for(run.backend)} | {startup.COLD, startup.WARM}
        assert {measured.case for measured in run.results} <= planned
