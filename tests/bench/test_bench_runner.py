"""The races and the start-up timing run, so that they cannot rot between GPU runs."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
from programs import run_python

from benchmarks import plan, startup
from benchmarks import run as runner
from taichi_canny.bench.cases import Case
from taichi_canny.bench.measuring import RaceSpec
from taichi_canny.bench.report import Report

ROOT = Path(__file__).parents[2]


def run_on_the_cpu(module, *arguments):
    return run_python("-m", module, *arguments, cwd=ROOT, env=os.environ | {"TAICHI_CANNY_BACKEND": "cpu"}).stdout


def test_pytest_benchmarks_writes_both_reports(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns pytest-benchmark off
    ours, theirs = tmp_path / "report.json", tmp_path / "pytest-benchmark.json"
    case = "canny-numpy-64x64-photo"
    run_on_the_cpu("pytest", "benchmarks", "-k", case, f"--report={ours}", f"--benchmark-json={theirs}")
    (measured,) = Report.load(ours).runs[0].results
    assert (measured.case, measured.ours.differing) == (case, 0)
    assert json.loads(theirs.read_text())["benchmarks"][0]["extra_info"]["case"] == case


def test_the_runner_races_and_times_start_up(tmp_path):
    path = tmp_path / "report.json"
    printed = run_on_the_cpu("benchmarks.run", path, "--backend", "cpu", "-k", "canny-numpy-64x64|startup")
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
