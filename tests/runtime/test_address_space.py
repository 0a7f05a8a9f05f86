"""On Windows, the CPU's kernels load however the process's addresses are scattered."""

import pytest
from programs import run_program
from systems import WINDOWS

pytestmark = [pytest.mark.backend("cpu"), pytest.mark.skipif(not WINDOWS, reason="only Windows limits the distance")]


def test_kernels_load_when_the_next_gaps_are_over_4_gib_apart(tmp_path):
    source = """
    from taichi_canny.runtime.compiler.address_space import GRANULE, release, reserve

    check()
    import taichi as ti

    container = ti.ndarray(ti.i32, STEP.shape)
    gaps = [reserve(GRANULE) for _ in range(3)]
    for size in (2**power for power in range(30, 15, -1)):
        while abs((address := reserve(size)) - gaps[0]) < 5 * 2**30:
            pass
        release(address)

    release(gaps.pop())
    assert np.array_equal(tc.canny(STEP, 100, 200, l2=True), COLUMN)
    release(gaps.pop())
    with tc.profile():
        assert np.array_equal(tc.dilate(COLUMN, (1, 3)), COLUMN)
    release(gaps.pop())
    tc.canny(STEP, 100, 200, out=container)
    assert np.array_equal(container.to_numpy(), COLUMN)
    """
    run_program(tmp_path, source)
