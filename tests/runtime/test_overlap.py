"""The parts of a batch on lanes, and page-locked inputs.

These run on the GPU if the tests do, and else on the stand-in driver, which puts work off for as long as it may.
"""

import pytest
from programs import run_program
from systems import needs_gcc

pytestmark = [pytest.mark.backend("cpu", "cuda"), needs_gcc]

TOOLS = """
    import ctypes, cv2, mmap, pytest, threading
    from taichi_canny.bench import x86_opencv
    from taichi_canny.planning import overlap
    from taichi_canny.runtime.cuda import driver, transfers

    overlap.TRANSFER_BYTES = transfers.SMALLEST_DIRECT_UPLOAD = 2 * 96 * 160  # two frames
    transfers.SMALLEST_STAGED_DOWNLOAD = transfers.SMALLEST_UNCACHED_COPY = 2**14
    transfers.RING_BYTES, transfers.SLAB_BYTES = 2**16, 2**15
    check()
    cuda, device = driver.driver(), tc.runtime.session.device

    def frames(seed, count=11):
        noise = np.random.default_rng(seed).integers(0, 256, (count, 96, 160), np.uint8)
        return np.array([x86_opencv.GaussianBlur(frame, (3, 3), 0) for frame in noise])

    def edges_of(batch):
        return np.array([cv2.Canny(frame, 100, 200) for frame in batch])

    def canny(batch, **options):
        return tc.canny(batch, 100, 200, layout="BHW", **options)

    mappings = []  # kept, since the driver holds their pages

    def page_locked(array, *cuts):
        "A copy, in one allocation of the driver's or in several that meet at the `cuts`."
        mappings.append(mmap.mmap(-1, array.nbytes))
        copy = np.frombuffer(mappings[-1], array.dtype).reshape(array.shape)
        copy[...] = array
        for start, end in zip((0, *cuts), (*cuts, array.nbytes)):
            cuda.cuMemHostRegister(copy.ctypes.data + start, end - start, 0)
        return copy

    def spy_on(name):
        calls, function = [], getattr(cuda, name)
        setattr(cuda, name, lambda *arguments: calls.append(arguments) or function(*arguments))
        return calls
"""


@pytest.fixture(params=["lazy", "turns"])
def run(request, tmp_path, cuda_driver):
    return lambda source: run_program(tmp_path, TOOLS + source, **cuda_driver, STAND_IN_SCHEDULE=request.param)


def test_a_host_batch_is_exact_between_any_memories_and_its_input_may_change_at_once(run):
    run("""
    resident = lambda array: tc.upload(array, layout="BHW")
    uploads, seed = spy_on("cuMemcpyHtoDAsync"), 0
    for source_in in (np.copy, page_locked):
        for result_in in (None, np.copy, page_locked, resident):
            for count in (11, 1):
                batch = source_in(frames(seed := seed + 1, count))
                expected, out = edges_of(batch), result_in and result_in(batch * 0)
                uploads.clear()
                edges = canny(batch, out=out)
                batch[...] = 0
                assert np.array_equal(edges.numpy() if result_in is resident else edges, expected)
                assert len({stream for *_, stream in uploads}) == min(count, overlap.TRANSFER_LANES)
        batch = source_in(frames(0))
        assert np.array_equal(canny(batch, out=batch), edges_of(frames(0)))
        assert np.array_equal(canny(source_in(frames(0))[::-1]), edges_of(frames(0))[::-1])
        canvas = source_in(frames(0, 22) * 0)
        assert np.array_equal(canny(frames(0), out=canvas[::2]), edges_of(frames(0))) and not canvas[1::2].any()
    """)


def test_lanes_follow_the_work_before_a_call_and_precede_the_work_after_it(run):
    run("""
    for tc.interop.callers_cuda.current_stream in (lambda gpu: 1, lambda gpu: 2):
        batch = frames(0)
        smooth = tc.gaussian_blur(tc.upload(batch, layout="BHW"), 3)
        edges = canny(smooth, out=page_locked(batch))
        assert np.array_equal(edges, edges_of([x86_opencv.GaussianBlur(frame, (3, 3), 0) for frame in batch]))
        halved = tc.resize(batch, (80, 48), layout="BHW", out=tc.upload(batch[:, ::2, ::2], layout="BHW"))
        assert np.array_equal(canny(halved).numpy(), edges_of([x86_opencv.resize(frame, (80, 48)) for frame in batch]))
    """)


def test_the_passes_of_a_resident_batch_run_on_lanes_in_order_with_other_calls(run):
    run("""
    from taichi_canny.ops import canny_passes
    canny_passes.PART_PIXELS = 1
    for tc.interop.callers_cuda.current_stream in (lambda gpu: 1, lambda gpu: 2):
        for count in (71, 90):
            batch = frames(count, count)
            expected = edges_of([x86_opencv.GaussianBlur(frame, (3, 3), 0) for frame in batch])
            smooth, waits = tc.gaussian_blur(tc.upload(batch, layout="BHW"), 3), spy_on("cuStreamWaitEvent")
            edges = canny(smooth)
            assert len({stream for stream, *_ in waits}) == canny_passes.PASS_LANES
            assert np.array_equal(canny(smooth, out=smooth).numpy(), expected)
            assert np.array_equal(edges.numpy(), expected)
    """)


def test_each_part_gets_its_own_mask_and_thresholds(run):
    run("""
    batch, low = frames(0), np.arange(11) * 20
    mask = np.broadcast_to(np.arange(11)[:, None, None] != 7, batch.shape).copy()
    expected = np.array([cv2.Canny(frame, each, 250) for frame, each in zip(batch, low.tolist())]) * mask
    assert np.array_equal(tc.canny(batch, low, 250, mask=mask, layout="BHW"), expected)
    """)


def test_page_locked_memory_is_fetched_where_it_lies_unless_it_is_several_allocations(run):
    run("""
    uploads, whole, pieces = spy_on("cuMemcpyHtoDAsync"), page_locked(frames(0)), page_locked(frames(0), 3 * 2**14)
    middle = page_locked(frames(0), 2**12, 3 * 2**14)
    for start in (0, 3 * 2**14):
        cuda.cuMemHostUnregister(middle.ctypes.data + start)
    for batch, is_direct in ((whole, True), (whole[3:7], True), (pieces, False), (middle, False), (frames(0), False)):
        uploads.clear()
        assert np.array_equal(tc.upload(batch, layout="BHW").numpy(), batch)
        assert ([call[1:3] for call in uploads] == [(batch.ctypes.data, batch.nbytes)]) == is_direct
    """)


def test_an_upload_from_borrowed_memory_does_not_wait_until_that_is_given_back(run):
    run("""
    memory = np.frombuffer(mmap.mmap(-1, 2 * frames(0).nbytes), np.uint8).reshape(-1, 96, 160)
    borrowed, beside = memory[:11], memory[11:]
    borrowed[...], beside[...] = frames(0), frames(1)
    give_back = device.page_lock(borrowed.ctypes.data, borrowed.nbytes)
    waits = spy_on("cuStreamSynchronize")
    images = [tc.upload(borrowed[9]), tc.upload(borrowed[10]), tc.upload(beside[0])]
    assert waits == []
    beside[...] = 0
    give_back()
    borrowed[...] = 0
    assert np.array_equal([image.numpy() for image in images], [*frames(0)[9:], frames(1)[0]])
    """)


def test_threads_share_a_large_copy_without_waiting_for_the_callers_stream(run):
    run("""
    transfers.RING_BYTES, transfers.SLAB_BYTES = 2**24, 2**22
    device._transfers._idle.clear()
    image, copies = np.random.default_rng(0).integers(0, 256, (2999, 2001), np.uint8), spy_on("cuMemcpyAsync")
    assert np.array_equal(tc.upload(image).numpy(), image)
    assert sum(size for _, _, size, _ in copies) == image.nbytes and len(copies) > 2
    assert not {stream for *_, stream in copies} & {None, 1, 2}
    """)


def test_an_interrupt_leaves_no_copy_running_and_the_next_call_works(run):
    run("""
    batch, out, expected = page_locked(frames(0)), page_locked(frames(0)), edges_of(frames(0))
    canny(batch, out=out)
    for name, survivors in [("cuMemcpyHtoDAsync", 4), ("cuMemcpyDtoHAsync", 2), ("cuStreamWaitEvent", 1),
                            ("cuStreamWaitEvent", 2), ("cuStreamSynchronize", 0)]:
        function, calls = getattr(cuda, name), iter(range(99))

        def interrupted(*arguments):
            if next(calls) == survivors:
                raise KeyboardInterrupt
            return function(*arguments)

        setattr(cuda, name, interrupted)
        with pytest.raises(KeyboardInterrupt):
            canny(batch, out=out)
        setattr(cuda, name, function)
        out[...] = 7
        tc.synchronize()
        assert (out == 7).all(), name
        assert np.array_equal(canny(batch, out=out), expected)
    """)


def test_threads_that_share_lanes_are_exact(run):
    run("""
    from concurrent.futures import ThreadPoolExecutor

    def is_exact(seed):
        return np.array_equal(canny(frames(seed)), edges_of(frames(seed)))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_exact, range(24)))
    """)


def test_a_receipt_has_every_part_and_scratch_does_not_grow_with_the_batch(run):
    run("""
    scratch = []
    for count in (8, 24):
        batch = frames(0, count)
        with tc.profile() as receipt:
            assert np.array_equal(canny(batch), edges_of(batch))
        names = [stage.name for stage in receipt.stages]
        assert names == ["canny.classify", "canny.union", "canny.output"] * (count // 2)
        assert receipt.uploaded_bytes == receipt.downloaded_bytes == batch.nbytes
        scratch.append(receipt.scratch_bytes)
    assert scratch[0] == scratch[1]
    with pytest.raises(ValueError, match="needs 36 more"), tc.profile(capacity=35):
        canny(batch)
    """)


def test_the_lanes_of_forgotten_streams_are_destroyed(run):
    run("""
    import gc
    tc.runtime.cuda.streams.MAX_STREAMS = 2
    created, destroyed = spy_on("cuStreamCreateWithPriority"), spy_on("cuStreamDestroy")
    for _ in range(12):
        handle = cuda.get(ctypes.c_void_p, cuda.cuStreamCreateWithPriority, driver.NON_BLOCKING, 0)
        created.pop()
        tc.interop.callers_cuda.current_stream = lambda gpu: handle
        assert np.array_equal(canny(frames(0)), edges_of(frames(0)))
        tc.empty_cache(), gc.collect()
    assert len(created) == 12 * 2 and len(created) - len(destroyed) <= 4 * 2
    """)


def test_streams_may_be_destroyed_before_their_work_has_run(run):
    run("""
    batch, images = frames(0, 140), []  # enough for pools to be retired, and then emptied
    for frame in batch:
        handle = cuda.get(ctypes.c_void_p, cuda.cuStreamCreate, driver.NON_BLOCKING)
        tc.interop.callers_cuda.current_stream = lambda gpu: handle
        images.append(tc.canny(frame, 100, 200, out=tc.upload(frame * 0)))
        cuda.cuStreamDestroy(handle)
    tc.interop.callers_cuda.current_stream = lambda gpu: 1
    assert np.array_equal([image.numpy() for image in images], edges_of(batch))
    """)
