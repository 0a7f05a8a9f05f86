"""`benchmarks.publish` writes the page and the README's table from saved reports."""

import json
import re
from pathlib import Path

import pytest
from sample_results import report_of, result, start_up

from benchmarks import page, publish, startup, targets
from taichi_canny.bench.cases import Case
from taichi_canny.bench.contenders import COPIES, OPENCV_POOL
from taichi_canny.bench.report import BASELINE, Report, Run
from taichi_canny.cli.bench import save_report

ROOT = Path(__file__).parents[2]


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
