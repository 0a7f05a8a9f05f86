"""What WSL2, containers, older NVIDIA GPUs and macOS do differently, on stand-ins."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import stand_in
from programs import run_program
from systems import needs_gcc

import taichi_canny as tc
from taichi_canny.runtime import metal
from taichi_canny.runtime.vulkan import adapters

# The compiler's process serves the first call, and Taichi then starts in this one.
BOTH_ROUTES = """
    check()
    assert "taichi" not in sys.modules and tc.device().backend == "cuda"
    tc.runtime.session.device.modules.compiler.stop()
    sys.frozen = True
    assert np.array_equal(tc.dilate(STEP, 1), STEP) and "taichi" in sys.modules
"""


@needs_gcc
@pytest.mark.backend("cpu")
def test_cuda_runs_where_the_driver_has_only_its_versioned_name(cuda_driver, tmp_path):
    shutil.copy(Path(cuda_driver["LD_LIBRARY_PATH"].split(os.pathsep)[0], "libcuda.so.1"), tmp_path)
    try:
        ctypes.CDLL("libcuda.so")
    except OSError:
        run_program(tmp_path, BOTH_ROUTES, **cuda_driver | {"LD_LIBRARY_PATH": tmp_path}, TI_OFFLINE_CACHE=0)
    else:
        pytest.skip("this machine has a libcuda.so")


@needs_gcc
@pytest.mark.backend("cpu")
@pytest.mark.parametrize("new_memory", [0, 1])
def test_cuda_runs_without_memory_pools_and_its_compiler_takes_little(cuda_driver, tmp_path, new_memory):
    """glibc is told to fill each allocation with `new_memory`, so Taichi's unset flag starts as that."""
    filled = {"GLIBC_TUNABLES": f"glibc.malloc.perturb={255 - new_memory}:glibc.malloc.tcache_count=0"}
    variables = {"STAND_IN_POOLS": 0, "STAND_IN_LOG": tmp_path / "log", "TI_OFFLINE_CACHE": 0, **filled}
    source = BOTH_ROUTES + "    print(os.getpid())"
    program = int(run_program(tmp_path, source, **cuda_driver, **variables, TI_DEVICE_MEMORY_GB=0.05).stdout)
    buffers = stand_in.events(tmp_path / "log", "buffer")
    assert 0 < sum(int(event.details[1]) for event in buffers if event.pid != program) < 2**27


@pytest.mark.backend("cpu")
def test_on_macos_vulkan_is_the_moltenvk_among_taichis_runtime_files(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    loader = Path(adapters.loader_name())
    assert loader.name == "libMoltenVK.dylib" and list(loader.parent.glob("runtime_*.bc"))


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="stands in for macOS")
@pytest.mark.backend("vulkan", "metal")
def test_a_pool_with_metals_limit_gives_up_idle_buffers_and_then_raises(device, monkeypatch):
    with monkeypatch.context() as on_a_mac:
        on_a_mac.setattr(sys, "platform", "darwin")
        on_a_mac.setattr(os, "sysconf", {"SC_PHYS_PAGES": 48, "SC_PAGE_SIZE": 2**14}.get)
        room = metal.metal_gpu().room
    assert room == 2**19
    tc.empty_cache()
    monkeypatch.setattr(device, "_gpu", device._gpu._replace(room=device.pool.total_bytes + room))
    for rows in (400, 480):  # the second fits only in the first one's place
        assert tc.upload(np.ones((rows, 1000), np.uint8)).numpy().all()
    with pytest.raises(MemoryError, match="no room"):
        tc.upload(np.ones((600, 1000), np.uint8))


@pytest.mark.backend("cpu")
def test_kernels_that_use_floats_stay_exact_under_fast_maths(tmp_path):
    """Metal always compiles so. LLVM, on which its compiler is built, is given the same freedom here."""
    source = """
        from taichi_canny.bench import known_answers
        from taichi_canny.runtime.compiler import tracing

        replaced, were_fast = tracing._replaced, []

        def with_fast_maths(target, **values):
            if "fast_math" in values:
                values["fast_math"] = True
                were_fast.append(True)
            return replaced(target, **values)

        tracing._replaced = with_fast_maths
        words = ("float", "area", "otsu", "median", "edge_points", "hough")
        checks = [check for check in known_answers.CHECKS if any(word in check for word in words)]
        assert [check for check in checks if not known_answers.is_exact(check)] == []
        assert len(were_fast) >= len(checks) >= len(words), checks
    """
    run_program(tmp_path, source)
