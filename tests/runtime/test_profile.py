"""Receipts tell what this thread's calls cost, and change no result."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from array_kinds import HIGH, LOW, assert_same, opencv_edges, scene

import taichi_canny as tc
from taichi_canny.runtime import receipt as receipts

PICTURE = scene(48, 64)


def test_a_receipt_counts_each_transfer_once(device):
    tc.canny(tc.upload(PICTURE), LOW, HIGH)
    tc.synchronize()
    with tc.profile() as receipt:
        image = tc.upload(PICTURE)
        edges = tc.canny(image, LOW, HIGH)
        assert (receipt.uploaded_bytes, receipt.downloaded_bytes, receipt.waits) == (PICTURE.size, 0, 0)
        assert_same(edges, opencv_edges(PICTURE))
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes) == (PICTURE.size, PICTURE.size)
    assert receipt.waits == (device.backend != "cpu")


def test_a_host_call_moves_its_image_each_way_except_on_the_cpu(device):
    with tc.profile() as receipt:
        tc.canny(PICTURE, LOW, HIGH)
    assert receipt.uploaded_bytes == receipt.downloaded_bytes == PICTURE.size * (device.backend != "cpu")


def test_scratch_is_the_peak_that_the_pool_lent(allocations):
    image, small = tc.upload(PICTURE), tc.upload(PICTURE[:8])
    allocations.clear()
    with tc.profile() as receipt:
        tc.canny(image, LOW, HIGH, out=image)
        lent = sum(event for event in allocations if isinstance(event, int))
        tc.canny(small, LOW, HIGH)
    assert 0 < receipt.scratch_bytes == lent <= 2 * PICTURE.size


def test_a_receipt_prints_a_row_per_pass(device):
    image = tc.upload(PICTURE)
    with tc.profile() as receipt:
        tc.canny(image, LOW, HIGH)
    tc.canny(image, LOW, HIGH)
    assert [stage.name for stage in receipt.stages] == ["canny.classify", "canny.union", "canny.output"]
    assert receipt.stages[-1].bytes_written == PICTURE.size
    assert all(stage.seconds > 0 for stage in receipt.stages)
    header, *rows, total, summary = str(receipt).splitlines()
    assert ("device us" if device.backend == "cuda" else "host us") in header
    assert [row.split()[0] for row in rows] == [stage.name for stage in receipt.stages]
    assert total.endswith(f"{sum(stage.bytes_written for stage in receipt.stages):,}")
    assert summary.startswith("uploaded 0 bytes, downloaded 0 bytes")


def test_a_receipt_records_only_its_own_thread():
    def record_two():
        with tc.profile() as own:
            tc.canny(image, LOW, HIGH)
            tc.canny(image, LOW, HIGH)
        return own

    image = tc.upload(PICTURE)
    with tc.profile() as receipt, ThreadPoolExecutor(1) as pool:
        other = pool.submit(record_two).result()
        pool.submit(tc.canny, PICTURE, LOW, HIGH).result()
    assert len(other.stages) == 6
    assert (receipt.stages, receipt.uploaded_bytes, receipt.waits) == ([], 0, 0)


@pytest.mark.parametrize("call", [lambda image: tc.canny(image, LOW, HIGH), tc.Image.to_taichi])
def test_a_full_receipt_refuses_a_call_before_any_allocation(call, allocations, monkeypatch):
    image = tc.upload(PICTURE)
    with tc.profile(capacity=3) as receipt:
        tc.canny(image, LOW, HIGH)
        allocations.clear()
        monkeypatch.setattr("taichi.ndarray", lambda *_: allocations.append("ndarray"))
        with pytest.raises(ValueError, match=r"room for 3 passes and holds 3.*profile\(capacity="):
            call(image)
    assert (len(receipt.stages), allocations) == (3, [])
    assert_same(tc.canny(image, LOW, HIGH), opencv_edges(PICTURE))


def test_nesting_is_refused_and_leaves_the_outer_receipt_recording():
    with tc.profile() as receipt:
        with pytest.raises(RuntimeError, match="cannot be nested"), tc.profile():
            pass
        tc.canny(PICTURE, LOW, HIGH)
    assert len(receipt.stages) == 3


def test_an_error_ends_the_recording():
    with pytest.raises(KeyError), tc.profile():
        raise KeyError
    assert not receipts.recording


@pytest.mark.parametrize("capacity, error", [(0, ValueError), (-1, ValueError), (2.5, TypeError), (None, TypeError)])
def test_capacity_is_a_positive_whole_number(capacity, error):
    with pytest.raises(error, match=f"capacity is {capacity}"), tc.profile(capacity):
        pass
