"""`pytest benchmarks` races one backend: the one that TAICHI_CANNY_BACKEND names, or else the best."""

from pathlib import Path

import pytest

import taichi_canny as tc
from benchmarks import plan
from taichi_canny.bench import machine
from taichi_canny.bench.workers import Worker
from taichi_canny.cli.bench import save_report


def pytest_addoption(parser):
    parser.addoption("--report", type=Path, metavar="FILE.json", help="write the harness's report here, case by case")


def pytest_configure(config):
    config.addinivalue_line("markers", "target: a case that one of the project's speed targets needs")


def pytest_generate_tests(metafunc):
    if "spec" in metafunc.fixturenames:
        specs = [
            pytest.param(spec, id=spec.case.name, marks=[pytest.mark.target] if plan.is_for_a_target(spec) else [])
            for spec in plan.specs_for(tc.device().backend)
        ]
        metafunc.parametrize("spec", specs)


@pytest.fixture(scope="session")
def record(pytestconfig):
    """Adds a run to the report, and saves it."""
    report, path = machine.empty_report(), pytestconfig.getoption("report")
    with Worker(tc.device().backend) as worker:
        report.add(worker.call(machine.run_with_bandwidth))

    def add(run):
        report.add(run)
        if path:
            save_report(report, path)

    return add
