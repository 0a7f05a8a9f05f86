"""Device arrays on the CUDA backend: no copy, no wait, and the right order on the caller's streams."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
import torch
from array_kinds import (
    GPU_KINDS,
    HIGH,
    LOW,
    SLOW,
    OnlyDLPack,
    as_floats,
    assert_same,
    make,
    opencv_edges,
    scene,
    to_jax,
    to_numpy,
)
from programs import run_program

import taichi_canny as tc
from taichi_canny.planning.plan import Plan
from taichi_canny.runtime.cuda.device import CudaDevice

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.usefixtures("real_gpu")]

PICTURE = scene(96, 160)
EDGES = opencv_edges(PICTURE)


@pytest.fixture
def addresses(monkeypatch):
    """The bases that plans have run on."""
    seen, execute = [], Plan.execute
    monkeypatch.setattr(Plan, "execute", lambda plan, slots, *rest: seen.extend(slots) or execute(plan, slots, *rest))
    return seen


def address_of(array):
    if hasattr(array, "unsafe_buffer_pointer"):
        return array.unsafe_buffer_pointer()
    return array.data_ptr() if isinstance(array, torch.Tensor) else array.data.ptr


def warm_receipt(call):
    tc.empty_cache()
    call()
    with tc.profile() as receipt:
        result = call()
    assert (receipt.uploaded_bytes, receipt.downloaded_bytes, receipt.waits) == (0, 0, 0)
    return result, [stage.name for stage in receipt.stages]


def by_interface(tensor, stream=None):
    """An object with nothing but the CUDA array interface."""

    class OnlyInterface:
        owner = tensor
        __cuda_array_interface__ = tensor.__cuda_array_interface__ | {"version": 3, "stream": stream}

    return OnlyInterface()


@pytest.mark.parametrize("kind", GPU_KINDS)
def test_kernels_read_and_write_the_frameworks_own_memory(kind, addresses):
    image = make(kind, PICTURE)
    edges, passes = warm_receipt(lambda: tc.canny(image, LOW, HIGH))
    assert "canny.copy" not in passes
    assert {address_of(image), address_of(edges)} <= set(addresses)
    assert_same(edges, EDGES, like=image)


@pytest.mark.parametrize("kind", GPU_KINDS)
def test_float_hints_with_device_thresholds_never_touch_the_host(kind):
    levels, low = scene(4, 3, 40, 64), np.array([100, 150, 200, 250], np.float32)
    frames, lows, highs = (make(kind, array) for array in (as_floats(levels, "float16"), low, low * 2))
    hints, _ = warm_receipt(lambda: tc.canny(frames, lows, highs, layout="BCHW", value_range=(0, 1), channels=3))
    assert_same(hints, as_floats(opencv_edges(levels, "BCHW", low, low * 2, channels=3), "float16"), like=frames)


@pytest.mark.parametrize("kind", ["torch-gpu", "cupy"])
@pytest.mark.parametrize("region", [np.s_[1:, 1:-2], np.s_[::2, 3:], np.s_[5:, 2::3]], ids=str)
def test_unaligned_and_strided_views_are_used_where_they_lie(kind, region, addresses):
    image, canvas = make(kind, PICTURE)[region], make(kind, np.full_like(PICTURE, 7))
    _, passes = warm_receipt(lambda: tc.canny(image, LOW, HIGH, out=canvas[region]))
    assert ("canny.copy" in passes) == (region[1].step is not None)
    assert {address_of(image) & ~3, address_of(canvas[region]) & ~3} <= set(addresses)
    expected = np.full_like(PICTURE, 7)
    expected[region] = opencv_edges(PICTURE[region])
    assert_same(canvas, expected)


def test_channels_last_expanded_and_flipped_device_arrays():
    batch = scene(2, 3, 21, 35)
    tensor = make("torch-gpu", batch).contiguous(memory_format=torch.channels_last)
    assert_same(tc.canny(tensor, LOW, HIGH, layout="BCHW"), opencv_edges(batch, "BCHW"), like=tensor)
    repeated = make("torch-gpu", PICTURE).expand(3, -1, -1)
    assert_same(tc.canny(repeated, LOW, HIGH, layout="BHW"), np.stack([EDGES] * 3))
    assert_same(tc.canny(make("cupy", PICTURE)[::-1, ::-1], LOW, HIGH), opencv_edges(PICTURE[::-1, ::-1]))


def test_float64_on_the_device_is_refused():
    with pytest.raises(TypeError, match=r"float64.*Convert it to float32"):
        tc.canny(make("torch-gpu", PICTURE / 255), LOW, HIGH, value_range=(0, 1))


def test_unknown_libraries_enter_by_either_protocol(addresses):
    tensor = make("torch-gpu", PICTURE)
    for array in (OnlyDLPack(tensor), by_interface(tensor)):
        addresses.clear()
        edges, _ = warm_receipt(lambda array=array: tc.canny(array, LOW, HIGH))
        assert isinstance(edges, tc.Image)
        assert tensor.data_ptr() in addresses
        assert_same(edges, EDGES)


def test_an_image_is_shared_with_every_framework():
    import jax

    cupy = pytest.importorskip("cupy")
    image = tc.upload(PICTURE)
    address = image.__cuda_array_interface__["data"][0]
    for share in (torch.from_dlpack, cupy.from_dlpack, cupy.asarray, jax.numpy.from_dlpack):
        shared = share(image)
        assert address_of(shared) == address
        assert_same(shared, PICTURE)
    for share in (torch.from_dlpack, cupy.asarray):
        region = share(image[3:50:2, 5:])
        assert address_of(region) == address + 3 * 160 + 5
        assert_same(region, PICTURE[3:50:2, 5:])


def side_stream(route):
    """A stream that the default one does not wait for, and how a caller of this kind runs Canny on it."""
    if route == "cupy":
        cupy = pytest.importorskip("cupy")
        own = cupy.cuda.Stream(non_blocking=True)
        side = torch.cuda.ExternalStream(own.ptr)
        return side, own, lambda tensor: cupy.asarray(by_interface(tensor))
    side = torch.cuda.Stream()
    if route == "interface":
        return side, contextlib.nullcontext(), lambda tensor: by_interface(tensor, side.cuda_stream)
    return side, torch.cuda.stream(side), OnlyDLPack if route == "dlpack" else lambda tensor: tensor


def race(route, slow):
    """Produce a frame, find its edges and consume them, all on a side stream, while one party is slow.

    Returns what the consumer saw, and whether the slow work was still running when the call had returned.
    """
    side, on_side, wrap = side_stream(route)
    picture = make("torch-gpu", PICTURE)
    frame, edges, seen = (torch.empty_like(picture) for _ in range(3))
    source, target = wrap(frame), edges if route == "dlpack" else wrap(edges)
    slow_stream, slow_work = side if slow == "producer" else torch.cuda.default_stream(), torch.cuda.Event()
    for cycles in (1, SLOW):  # the first round loads kernels and fills pools, which may wait
        for tensor in (frame, edges, seen):
            tensor.zero_()
        if slow == "canny":
            frame.copy_(picture)
        torch.cuda.synchronize()
        with torch.cuda.stream(slow_stream):
            torch.cuda._sleep(cycles)
            slow_work.record()
            if slow == "producer":
                frame.copy_(picture)
        with on_side:
            tc.canny(source, LOW, HIGH, out=target)
        still_running = not slow_work.query()
        with torch.cuda.stream(side):
            seen.copy_(edges)
        torch.cuda.synchronize()
    return to_numpy(seen), still_running


@pytest.mark.parametrize("slow", ["producer", "canny"])
@pytest.mark.parametrize("route", ["torch", "cupy", "interface", "dlpack"])
def test_work_is_ordered_on_a_side_stream_without_a_host_wait(route, slow):
    seen, still_running = race(route, slow)
    assert_same(seen, EDGES)
    assert still_running


def test_the_race_is_lost_on_the_default_stream(monkeypatch):
    monkeypatch.setattr(CudaDevice, "stream", lambda device, handle: device.default_stream)
    monkeypatch.setattr(CudaDevice, "order", lambda *_: None)
    # Two streams can share a hardware queue, and then be ordered by luck.
    assert any(not np.array_equal(race("torch", "producer")[0], EDGES) for _ in range(4))


def test_an_export_waits_for_the_work_that_fills_it():
    image, side = tc.upload(PICTURE), torch.cuda.Stream()
    seen = torch.empty(EDGES.shape, dtype=torch.uint8, device="cuda")
    for cycles in (1, SLOW):
        edges = tc.upload(np.zeros_like(PICTURE))
        torch.cuda.synchronize()
        torch.cuda._sleep(cycles)
        tc.canny(image, LOW, HIGH, out=edges)
        with torch.cuda.stream(side):
            seen.copy_(torch.from_dlpack(edges))
        torch.cuda.synchronize()
    assert_same(seen, EDGES)


def test_an_exported_buffer_is_not_reused_while_another_stream_reads_it():
    image, blank, side = tc.upload(PICTURE), tc.upload(np.zeros_like(PICTURE)), torch.cuda.Stream()
    seen = torch.empty(EDGES.shape, dtype=torch.uint8, device="cuda")
    for cycles in (1, SLOW):
        with torch.cuda.stream(side):
            shared = torch.from_dlpack(tc.canny(image, LOW, HIGH))
            torch.cuda._sleep(cycles)
            seen.copy_(shared)
        del shared
        later = [tc.canny(blank, LOW, HIGH) for _ in range(4)]
        torch.cuda.synchronize()
    assert_same(seen, EDGES)
    assert not later[-1].numpy().any()


def test_a_borrowed_array_lives_until_the_work_on_it_ends():
    tensor = make("torch-gpu", PICTURE)
    tc.canny(by_interface(tensor), LOW, HIGH)
    array = by_interface(tensor)
    alive = weakref.ref(array)
    torch.cuda._sleep(SLOW)
    edges = tc.canny(array, LOW, HIGH)
    del array
    assert alive() is not None
    tc.synchronize()
    gc.collect()
    assert alive() is None
    assert_same(edges, EDGES)


def test_jax_producers_and_consumers_are_ordered():
    import jax

    @jax.jit
    def slowly(picture, weights):
        weights = jax.lax.fori_loop(0, 200, lambda _, w: jax.numpy.sin(w) + w[::-1], weights)
        return jax.numpy.where(jax.numpy.isnan(weights).any(), 0, picture)

    picture, weights = to_jax(PICTURE, "gpu"), to_jax(np.zeros(2**25, np.float32), "gpu")
    for cycles in (1, SLOW):
        assert_same(tc.canny(slowly(picture, weights), LOW, HIGH), EDGES)
        other = to_jax(scene(96, 160, seed=cycles), "gpu").block_until_ready()
        torch.cuda._sleep(cycles)
        assert_same(255 - tc.canny(other, LOW, HIGH), 255 - opencv_edges(to_numpy(other)))


@pytest.mark.parametrize("kind", ["image", "torch-gpu", "cupy"])
def test_a_result_beyond_the_gpus_memory_is_a_memory_error(kind):
    shape, frame = (4000, 8192, 8192), np.zeros((8192, 8192), np.uint8)  # 250 GiB
    if torch.cuda.get_device_properties(0).total_memory > np.prod(shape, dtype=float):
        pytest.skip("this GPU could hold it")
    with pytest.raises(MemoryError):
        if kind == "image":
            tc.upload(np.broadcast_to(frame, shape), layout="BHW")
        else:
            library = torch if kind == "torch-gpu" else pytest.importorskip("cupy")
            tc.canny(library.broadcast_to(make(kind, frame), shape), LOW, HIGH, layout="BHW")
    assert_same(tc.canny(make(kind, PICTURE), LOW, HIGH), EDGES)


def test_a_batch_beyond_32_bit_addresses():
    tile = scene(4, 512, 512)
    batch = make("torch-gpu", tile).repeat(2100, 1, 1)  # 2.05 GiB
    edges = tc.canny(batch, LOW, HIGH, layout="BHW").view(2100, 4, 512, 512)
    expected = make("torch-gpu", opencv_edges(tile, "BHW"))
    assert all(bool((part == expected).all()) for part in edges.split(100))
    del batch, edges
    torch.cuda.empty_cache()
    tc.empty_cache()


def test_the_callers_context_stays_current(tmp_path):
    program = """
        import ctypes
        cuda, own = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

        def current():
            context = ctypes.c_void_p()
            assert cuda.cuCtxGetCurrent(ctypes.byref(context)) == 0
            return context.value

        def use_everything():
            check()
            with tc.profile():
                assert np.array_equal(tc.canny(tc.upload(STEP), 100, 200).numpy(), COLUMN)
            tc.synchronize()
            tc.empty_cache()

        assert cuda.cuInit(0) == 0 and cuda.cuCtxCreate_v2(ctypes.byref(own), 0, 0) == 0
        use_everything()
        assert current() == own.value
        assert cuda.cuCtxDestroy_v2(own) == 0 and current() is None
        use_everything()
        assert current() == tc.runtime.session.device.gpu.context  # as after any call of CUDA's runtime
    """
    run_program(tmp_path, program)


def test_a_dropped_host_result_stays_whole_for_a_copy_that_is_still_pending():
    step = np.tile(np.repeat(np.array([0, 255], np.uint8), 8), (4096, 1))
    expected, flat, side = opencv_edges(step), np.zeros_like(step), torch.cuda.Stream()
    seen = torch.zeros(step.shape, dtype=torch.uint8, device="cuda")
    for _ in range(20):  # fills the pool, which may wait
        tc.canny(flat, LOW, HIGH)
    edges = torch.from_numpy(tc.canny(step, LOW, HIGH))
    assert edges.is_pinned() and expected.any()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
        seen.copy_(edges, non_blocking=True)
    del edges
    for _ in range(20):
        tc.canny(flat, LOW, HIGH)
    side.synchronize()
    assert_same(seen, expected)


def test_a_pinned_result_is_ordinary_memory_across_a_fork(tmp_path):
    program = """
        from taichi_canny.runtime import session

        step, column = np.tile(STEP, (256, 1)), np.tile(COLUMN, (256, 1))
        edges = tc.canny(step, 100, 200)
        assert session.device._pinned.pool.total_bytes >= edges.nbytes
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reader, 1)
            os._exit(0 if np.array_equal(edges, column) else 1)
        try:
            edges[:] = 1  # the write that would give the parent a page which the GPU does not know
            del edges
            assert np.array_equal(tc.canny(255 - step, 100, 200), column)
            assert not tc.canny(step * 0, 100, 200).any()
        finally:
            os.write(writer, b"x")
        assert os.waitpid(child, 0)[1] == 0
    """
    run_program(tmp_path, program)
