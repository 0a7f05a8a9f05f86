"""Memory stays flat over many calls of varying size that the caller never waits for."""

import json

import pytest
from programs import run_program
from systems import is_software

import taichi_canny as tc

PROGRAM = """
    import json, psutil
    from array_kinds import HIGH, LOW, opencv_edges, scene
    from taichi_canny.runtime import session

    def usage():
        device = session.device
        host = psutil.Process().memory_info().rss
        return {"host": host, "pool": device.pool.total_bytes, "plans": len(device.plans)}

    picture = scene(128, 256)
    whole = tc.upload(picture)
    sizes = [(9 + 7 * k % 119, 4 * (3 + 11 * k % 61)) for k in range(50)]
    rounds, readings = int(os.environ["CALLS"]) // len(sizes), []
    for turn in range(1, rounds + 1):
        whole = tc.upload(picture)
        for height, width in sizes:
            edges = tc.canny(whole[:height, :width], LOW + turn % 50, HIGH)
        if turn in (rounds // 5, rounds):
            readings.append(usage())
    assert np.array_equal(edges.numpy(), opencv_edges(picture[:height, :width], low=LOW + rounds % 50))
    print(json.dumps(readings))
"""


@pytest.mark.parametrize("calls", [500, 100_000])
def test_memory_stays_flat(calls, tmp_path):
    backend = tc.device().backend
    if calls > 500 and (backend == "cpu" or is_software(tc.device())):
        pytest.skip("needs a real GPU")
    early, late = json.loads(run_program(tmp_path, PROGRAM, CALLS=calls).stdout)
    assert (late["pool"], late["plans"]) == (early["pool"], early["plans"])
    if backend == "cpu" or calls > 500:  # software Vulkan leaks by itself, and a GPU's queues are still filling
        assert late["host"] - early["host"] < 2**20 + 100 * calls
