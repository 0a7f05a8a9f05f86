"""The tables of `resize`: those that a device makes equal NumPy's, and none is made or kept without need."""

import numpy as np
import pytest
import resize_reference as reference
from array_kinds import assert_same
from programs import run_program
from systems import needs_gcc

import taichi_canny as tc
from taichi_canny.bench.opencv_tables import whole_ratio
from taichi_canny.kernels.common.memory import Words
from taichi_canny.kernels.common.sharing import share
from taichi_canny.kernels.resize import fixed_point
from taichi_canny.kernels.resize.averaging import AREAS, BLEND, BLOCKS
from taichi_canny.kernels.resize.tables import as_float32
from taichi_canny.ops import resize_lanczos, resize_tables
from taichi_canny.ops.define import operation
from taichi_canny.planning import transfers
from taichi_canny.runtime import device as devices
from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.device import Grid
from taichi_canny.runtime.kernel import I32

TABLES = [("nearest", BLEND), ("linear", BLEND), ("area", BLEND), ("area", BLOCKS), ("area", AREAS)]


@pytest.mark.parametrize("interpolation, rule", TABLES)
def test_a_devices_tables_equal_those_of_float64(interpolation, rule):
    reference.check_tables(interpolation, rule, 300)


@pytest.mark.backend("cpu")
@needs_gcc
def test_so_do_those_of_the_ptx(tmp_path, cuda_driver):
    source = f"""
    import resize_reference
    for table in {TABLES}:
        resize_reference.check_tables(*table, 20)
    assert tc.device().backend == "cuda"
    """
    run_program(tmp_path, source, **cuda_driver, XDG_CACHE_HOME=tmp_path)


@ti.kernel
def quotients(operands: Words, results: Words, count: I32, grid: Grid):
    for worker in range(grid.workers):
        item, stop, step = share(worker, count, grid)
        while item < stop:
            dividend = fixed_point.from_float64(operands[4 * item], operands[4 * item + 1])
            divisor = fixed_point.from_float64(operands[4 * item + 2], operands[4 * item + 3])
            quotient = fixed_point.to_float32(as_float32(fixed_point.divided(dividend, divisor)))
            results[item] = ti.bit_cast(quotient, ti.u32)
            item += step


def test_quotients_next_to_a_tie_are_rounded_twice_as_by_float64_and_a_cast(rng):
    divisors = 2 ** rng.uniform(0, 30.99, 20_000)
    near = (rng.uniform(0.5, 0.99, 20_000) / divisors).astype(np.float32)
    dividends = (near.astype(float) + np.spacing(near) / 2) * divisors
    dividends += rng.integers(-2, 3, 20_000) * np.spacing(dividends)

    @operation("divide", "like")
    def divide(builder):
        operands, results = builder.table(np.column_stack([dividends, divisors])), builder.scratch((20_000,), "float32")
        builder.launch(quotients, {"divide": 0}, operands=operands, results=results, count=20_000)
        transfers.copy(builder, results, builder.output("out", results.shape, "float32"))

    assert_same(divide.run((divisors,), ())[0], (dividends / divisors).astype(np.float32))


def test_the_hosts_numbers_are_the_same_for_arrays_of_sizes(rng):
    after = rng.integers(1, 9, (2, 3000))
    before = np.where(
        rng.random(3000) < 0.5, after * rng.choice([1, 2, 3, 49], (2, 3000)), rng.integers(1, 20, (2, 3000))
    )
    mode = resize_tables.mode_of("area", 3)

    def numbers(before, after):
        return resize_tables.averaging(mode, 3, before, after) | resize_tables.axis(before[0], after[0])

    together = {name: np.broadcast_to(values, 3000) for name, values in numbers(before, after).items()}
    for index, (source, target) in enumerate(zip(before.T.tolist(), after.T.tolist(), strict=True)):
        alone = numbers(source, target)
        assert alone == {name: values[index] for name, values in together.items()}
        grows, whole = (np.less(source, target)).any(), all(map(whole_ratio, source, target))
        assert alone["rule"] == (BLEND if grows else BLOCKS if whole else AREAS)


def test_a_repeated_size_keeps_its_table_and_new_sizes_keep_none(device, allocations, monkeypatch):
    image, made, new_table = tc.upload(np.zeros((90, 90), np.uint8)), [], device.new_table
    monkeypatch.setattr(device, "new_table", lambda *given: made.append(1) or new_table(*given))
    out = tc.resize(image, (32, 32), "area")
    allocated = device.pool.total_bytes
    for side in range(40, 90):
        tc.resize(image[:side, :side], (32, 32), "area", out=out)
    assert (len(made), len(device.tables), device.pool.total_bytes) == (51, 0, allocated)
    for _ in range(5):
        tc.resize(image, (32, 32), "area", out=out)
    assert (len(made), len(device.tables)) == (54, 1)  # the plan is kept on its second call, and its table on the third


def test_kept_tables_are_bounded(device, allocations, monkeypatch):
    monkeypatch.setattr(devices, "MAX_KEPT_TABLE_BYTES", 4000)
    monkeypatch.setattr(resize_lanczos, "MAX_KEPT_BYTES", 4000)
    monkeypatch.setattr(resize_lanczos, "_axes", resize_lanczos._Axes())
    for side in range(20, 30):
        for interpolation in ("area", "area", "lanczos"):
            tc.resize(np.zeros((side, side), np.uint8), (32, 32), interpolation)
    assert 0 < sum(lease.buffer.nbytes for lease in device.tables.values()) <= 4000
    assert 0 < sum(entries.nbytes for entries in resize_lanczos._axes.values()) <= 4000


@pytest.mark.backend("cpu")
@needs_gcc
def test_a_captured_table_is_made_beside_the_graph_and_belongs_to_it_alone(tmp_path, cuda_driver):
    """The stand-in cannot capture, so calls are handed a capture's stream, and run at once."""
    source = """
    from taichi_canny.planning.plan import Plan
    from taichi_canny.runtime import session
    from taichi_canny.runtime.cuda.streams import Capture

    image = tc.upload(STEP)
    device, execute = session.device, Plan.execute
    capture = Capture(7, 1, (device._streams._new_pool(), device._streams._new_pool()))
    Plan.execute = lambda plan, slots, numbers, _, into: execute(plan, slots, numbers, capture, into)
    results = [tc.resize(image, (8, 8), "nearest") for _ in range(3)]
    Plan.execute = execute
    assert all(np.array_equal(result.numpy(), STEP[::2, ::2]) for result in results)
    assert (len(capture.held), len(device.tables), capture.pool.total_bytes) == (3, 0, 0)
    """
    run_program(tmp_path, source, **cuda_driver, XDG_CACHE_HOME=tmp_path)
