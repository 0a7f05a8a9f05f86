"""Tests run on the backend that TAICHI_CANNY_BACKEND names, or on the CPU. A missing one fails the run."""

import os
import sys
from types import SimpleNamespace

os.environ["OPENCV_IPP"] = "disabled"  # the reference is OpenCV's own code, which IPP replaces on one thread
os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
os.environ.setdefault("TAICHI_CANNY_BACKEND", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import numpy as np
import pytest
import stand_in
from array_kinds import require_nvidia_gpu
from hypothesis import settings
from stage_checks import plan_afresh
from systems import hear_ctrl_c

import taichi_canny as tc
from taichi_canny import control
from taichi_canny.image import IMAGE, Image
from taichi_canny.interop.kind import Place, Spec
from taichi_canny.ops.copies import duplicate
from taichi_canny.planning import transfers
from taichi_canny.planning.plan import Plan
from taichi_canny.runtime import session
from taichi_canny.runtime.compiler import startup, tracing
from taichi_canny.runtime.cuda.modules import Modules

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

hear_ctrl_c()

BACKEND = os.environ["TAICHI_CANNY_BACKEND"]


def pytest_report_header():
    return f"taichi_canny backend: {BACKEND}"


def pytest_configure(config):
    config.addinivalue_line("markers", "backend(*names): the test concerns only these backends")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        return all(BACKEND in mark.args for mark in item.iter_markers("backend"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


@pytest.fixture(autouse=True)
def _software_vulkan_kept_alive():
    """Taichi leaks a memory mapping per task on Mesa, and Linux allows 65,530. A new runtime frees them."""
    yield
    if sys.platform == "linux" and session.device is not None and "llvmpipe" in session.device.name:
        with open("/proc/self/maps") as mappings:
            if sum(1 for _ in mappings) > 30_000:
                startup.stop()


@pytest.fixture
def device():
    """The live runtime's device, for tests that look inside."""
    with control.active() as live:
        return live


@pytest.fixture(scope="session")
def cuda_driver(tmp_path_factory):
    """The variables under which a program runs on CUDA: on the GPU if the tests do, or else on the stand-in."""
    if BACKEND != "cuda" and sys.platform != "linux":
        pytest.skip("the stand-in for NVIDIA's driver is a Linux library")
    return {} if BACKEND == "cuda" else stand_in.build(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def real_gpu():
    """Skips the test without an NVIDIA GPU, and leaves none of its work queued for the next."""
    import torch

    require_nvidia_gpu()
    yield
    torch.cuda.synchronize()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def allocations(device, monkeypatch):
    """The sizes that the pool has been asked for, and "compile" or "launch" for each of those, from cold."""

    events = []

    def spy(owner, name, record):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: events.append(record(*args)) or original(*args))

    tc.empty_cache()
    spy(device.pool, "take", lambda nbytes: nbytes)
    spy(device, "new_host_array", lambda *_: "host result")
    spy(tracing, "compile_kernel", lambda *_: "compile")
    spy(Modules, "_load", lambda *_: "compile")
    spy(Plan, "execute", lambda *_: "launch")
    return events


@pytest.fixture
def small_grid(device, monkeypatch):
    """So few threads that each takes many items."""
    monkeypatch.setattr(
        device, "grid", device.grid._replace(workers=8, block=min(device.grid.block, 2), contiguous=False)
    )
    plan_afresh(device, monkeypatch)


@pytest.fixture
def parts_of(device, monkeypatch):
    """Sets the most bytes of an array that one launch works on, so that small batches go in several parts."""

    def limit(nbytes):
        monkeypatch.setattr(transfers, "PART_BYTES", nbytes)
        plan_afresh(device, monkeypatch)

    return limit


@pytest.fixture
def dirty_scratch(device, monkeypatch):
    """Every buffer comes out of the pool full of noise."""

    take, noise, busy = device.pool.take, np.random.default_rng(1), []

    def dirty(nbytes):
        buffer = take(nbytes)
        if not busy:
            busy.append(True)
            shape = (nbytes // 4, 4)
            whole = Image(Spec(IMAGE, Place.DEVICE, "uint8", shape, (4, 1)), SimpleNamespace(buffer=buffer), device, {})
            duplicate.run((noise.integers(0, 256, shape, np.uint8),), (None, None), (whole,))
            busy.clear()
        return buffer

    monkeypatch.setattr(device.pool, "take", dirty)
