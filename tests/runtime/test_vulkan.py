"""Vulkan's transfers through mapped memory, and Taichi's own, which Metal, Windows and stripped builds take."""

import ctypes
import gc
import sys

import numpy as np
import pytest
from array_kinds import HIGH, LOW, assert_same, opencv_edges, scene
from programs import run_program

import taichi_canny as tc
from taichi_canny.runtime import copy_threads
from taichi_canny.runtime.compiler import symbols

pytestmark = [pytest.mark.backend("vulkan"), pytest.mark.skipif(sys.platform != "linux", reason="needs its symbols")]


def test_a_symbol_is_where_the_loader_put_it(device):
    from taichi._lib import core

    name = "_ZN6taichi4lang7Program11synchronizeEv"
    assert symbols.addresses(name) == [symbols.pointer_to(ctypes.CDLL(core.__file__)[name])]
    assert symbols.addresses(name, name[:-1]) == symbols.addresses(name[1:]) == []


def test_the_pinned_taichi_takes_the_direct_route(device):
    assert device.copies_host_data


def test_taichis_own_route_is_exact_too(tmp_path):
    source = """
        import cv2
        from array_kinds import HIGH, LOW, opencv_edges, scene
        from taichi_canny.runtime.compiler import symbols
        from taichi_canny.runtime import session

        symbols.VERSION = "another"
        for picture in scene(40, 64), scene(21, 35), scene(60, 70)[3:, 1:-2]:
            edges, around = opencv_edges(picture), np.full(picture.size + 2, 7, np.uint8)
            with tc.profile() as receipt:
                assert np.array_equal(tc.canny(picture, LOW, HIGH), edges)
            assert receipt.uploaded_bytes >= picture.size == receipt.downloaded_bytes and receipt.waits == 1
            assert np.array_equal(tc.canny(tc.upload(picture), LOW, HIGH).numpy(), edges)
            assert np.array_equal(tc.canny(picture, LOW, HIGH, out=around[1:-1].reshape(picture.shape)), edges)
            assert around[0] == around[-1] == 7
            assert np.array_equal(tc.dilate(picture, 3), cv2.dilate(picture, None))
            assert len(tc.edge_points(picture, LOW, HIGH).xy) == np.count_nonzero(edges) > 0
        assert not session.device.copies_host_data
    """
    run_program(tmp_path, source)


def test_the_programs_own_submissions_keep_their_fences(device):
    pointers = device._rhi.create_fence, device._rhi.queue_submit
    real = [pointer.value for pointer in pointers]
    with device.entered():
        assert not {pointer.value for pointer in pointers} & {*real}
    with pytest.raises(ValueError, match="aperture"):
        tc.canny(scene(8, 8), LOW, HIGH, aperture=4)
    assert [pointer.value for pointer in pointers] == real


def test_downloads_go_round_the_ring_and_through_it_in_pieces(device, rng, monkeypatch):
    monkeypatch.setattr(device, "_ring", copy_threads.Ring(1024))
    for width in (300, 301, 302, 1023, 1024, 1025, 5000):
        picture = rng.integers(0, 256, (3, width), np.uint8)
        assert_same(tc.upload(picture)[1:2].numpy(), picture[1:2])


@pytest.mark.parametrize("launches", [3, 5])
def test_a_wait_between_launches_frees_no_upload_that_is_still_needed(device, monkeypatch, parts_of, launches):
    """The thresholds' launch comes between the image's upload and its use, and each part uploads equal sizes."""
    frames, lows = scene(12, 12, 20), np.arange(12) * 10
    out = tc.upload(frames, layout="BHW")
    parts_of(500)
    monkeypatch.setattr(device, "DRAIN_LAUNCHES", launches)
    tc.canny(frames, lows, HIGH, mask=np.ones_like(frames), layout="BHW", out=out)
    assert_same(out.numpy(), opencv_edges(frames, "BHW", low=lows))


def test_idle_upload_memory_is_trimmed_at_a_wait(device, monkeypatch):
    monkeypatch.setattr(device, "DRAIN_BYTES", 10_000)
    for width in range(100, 300, 20):
        tc.upload(scene(20, width))
    tc.synchronize()
    assert 0 < device.uploads.idle_bytes <= 10_000


def test_ctrl_c_at_any_moment_of_a_transfer_harms_nothing(tmp_path):
    source = """
        import random, signal
        from taichi_canny.runtime import session

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for side, longest in (16, 2e-4), (2000, 2e-3):
            picture = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
            image, moments = tc.upload(picture), random.Random(0)
            image.numpy()
            real = session.device._rhi.create_fence.value
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-6, longest))
                    while True:
                        image.numpy()
                except KeyboardInterrupt:
                    pass
            assert np.array_equal(image.numpy(), picture) and session.device._rhi.create_fence.value == real
        session.device.enter()  # as if the last interrupt had come before the pointer was put back
    """
    run_program(tmp_path, source)


def test_uploads_that_have_not_run_keep_their_bytes_and_later_ones_reuse_their_buffers(device):
    gc.collect()  # earlier tests' plans may still hold uploaded tables
    tc.empty_cache()
    pictures, held, before = scene(5, 16, 32), [], device.uploads.total_bytes
    for _ in range(3):
        images = [tc.upload(picture) for picture in pictures]
        assert_same(np.stack([image.numpy() for image in images]), pictures)
        held.append(device.uploads.total_bytes - before)
    assert held == [pictures.nbytes] * 3
    tc.empty_cache()
    assert device.uploads.total_bytes == before


def test_a_finaliser_may_download_as_the_interpreter_ends(tmp_path):
    source = """
        import gc

        class Late:
            def __del__(self, download=tc.upload(STEP).numpy, write=os.write):
                write(1, b"%d" % download()[0, -1])

        check()
        gc.set_threshold(10**9)  # so that the next collection is the one after the `atexit` callbacks
        late = Late()
        late.cycle = late
        del late
    """
    assert run_program(tmp_path, source).stdout.splitlines()[-1:] == ["255"]  # after the validation layer's banner
