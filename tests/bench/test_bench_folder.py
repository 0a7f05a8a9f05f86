"""The race from file to file runs on a few pictures."""

import json
import sys
from pathlib import Path

import pytest
from programs import run_python

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads Linux's memory accounts")
def test_the_folder_benchmark_runs_and_checks_its_outputs(tmp_path):
    pytest.importorskip("av")
    options = ["--share", "0.001", "--rounds", "1", "--processes", "2"]
    run_python("-m", "benchmarks.folder", tmp_path / "results.json", *options, cwd=ROOT)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["version"] == 2
    written = {name: job["command"][0]["report"]["pictures_written"] for name, job in results["jobs"].items()}
    assert written == {"1080p": 2, "mixed": 4, "video": 2}
    assert all(job["equals_opencv"] and job["peak_bytes"] > 0 for job in results["jobs"].values())
