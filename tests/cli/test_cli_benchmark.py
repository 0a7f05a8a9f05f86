import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "folder.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads Linux's memory accounts")
def test_the_folder_benchmark_runs_and_checks_its_outputs(tmp_path):
    options = ["--files", "2", "--rounds", "1", "--processes", "2"]
    subprocess.run([sys.executable, SCRIPT, tmp_path / "results.json", *options], check=True)
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["version"], results["equals_opencv"]) == (1, True)
    assert results["memory"]["ten_times"]["report"]["converted"] == 2
    assert results["memory"]["once"]["report"]["converted"] == 1
    assert results["memory"]["ten_times"]["peak_bytes"] > 0
