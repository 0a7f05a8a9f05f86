"""Two GPUs and several streams, on the stand-in driver, which logs the context of all that it is asked to do."""

import pytest
import stand_in
from programs import run_program
from systems import needs_gcc

pytestmark = [pytest.mark.backend("cpu"), needs_gcc]

TOOLS = """
    import ctypes, threading, types
    import taichi_canny.api
    cuda = ctypes.CDLL("libcuda.so.1")

    def set_device(gpu):
        context = ctypes.c_void_p()
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpu)
        cuda.cuCtxSetCurrent(context)

    def current_context():
        cuda.cuCtxGetCurrent(ctypes.byref(context := ctypes.c_void_p()))
        return context.value

    def foreign(pixels, stream=None):
        "An array of another library, on the current GPU."
        cuda.cuMemAlloc_v2(ctypes.byref(address := ctypes.c_void_p()), ctypes.c_size_t(pixels.nbytes))
        ctypes.memmove(address, pixels.ctypes.data, pixels.nbytes)
        interface = pixels.__array_interface__ | {"data": (address.value, False), "stream": stream}
        return types.SimpleNamespace(__cuda_array_interface__=interface)

    current = threading.local()  # its `stream` stands for torch's or CuPy's current one
    tc.interop.callers_cuda.current_stream = lambda gpu: getattr(current, "stream", 1)
    driver = tc.runtime.cuda.driver.driver()

    def mark():
        with open(os.environ["STAND_IN_LOG"], "a") as log:
            print(os.getpid(), -1, "mark", file=log)
"""


@pytest.fixture
def sections(tmp_path, cuda_driver):
    """Runs a program, and returns the driver's events in this process between its calls of `mark`."""

    def run(source):
        log = tmp_path / "log"
        variables = cuda_driver | {"STAND_IN_GPUS": 2, "STAND_IN_LOG": log}
        pid = int(run_program(tmp_path, TOOLS + source + "\n    print(os.getpid())", **variables).stdout)
        found = [[]]
        for event in stand_in.events(log):
            if event.pid == pid:
                found.append([]) if event.kind == "mark" else found[-1].append(event)
        return found

    return run


def test_a_rank_on_the_second_gpu_never_touches_the_first(sections):
    source = """
    set_device(1)
    tc.init()
    check()
    image = tc.upload(STEP)
    assert (tc.device().name, image.__dlpack_device__()) == ("Stand-in 1", (2, 1))
    assert tc.interop.dlpack._tensor_in(capsule := image.__dlpack__()).device_id == 1
    assert len(tc.edge_points(tc.resize(image, (16, 16)), 100, 200).xy.numpy()) == 16
    tc.synchronize(), tc.empty_cache()
    """
    (events,) = sections(source)
    assert {event.details[0] for event in events if event.kind == "context"} == {"1"}
    assert {(event.kind, event.gpu) for event in events if event.kind != "context"} == {
        (kind, 1) for kind in ("module", "buffer", "copy", "launch")
    }


def test_each_array_is_processed_on_its_own_gpu_whichever_is_current(sections):
    source = """
    arrays = []
    for gpu in (0, 1):
        set_device(gpu)
        check()
        arrays.append((foreign(STEP), tc.upload(STEP)))
    for current, gpu in [(0, 1), (1, 0), (None, 1)]:
        set_device(current) if current is not None else cuda.cuCtxSetCurrent(None)
        before = current_context()
        tc.empty_cache()
        cuda.cuCtxSetCurrent(ctypes.c_void_p(before))
        mark()
        for array in arrays[gpu]:
            edges = tc.canny(tc.dilate(array, 1), 100, 200)
            assert edges.__dlpack_device__() == (2, gpu) and np.array_equal(edges.numpy(), COLUMN)
        mark()
        assert current_context() == before
    try:
        tc.canny(arrays[0][1], 100, 200, mask=arrays[1][0])
        sys.exit("it ran")
    except ValueError as error:
        assert "image is on CUDA device 0, but mask is on 1" in str(error), error
    """
    for gpu, events in zip((1, 0, 1), sections(source)[1::2], strict=True):
        assert {event.gpu for event in events} == {gpu}
        assert {"buffer", "launch"} <= {event.kind for event in events}


def test_work_goes_to_the_arrays_stream_with_scratch_of_its_own_and_no_event(sections):
    source = """
    set_device(0)
    check()
    for stream in (100, 200, 100):
        array, out = foreign(STEP, stream), foreign(STEP, stream)
        mark()
        tc.canny(array, 100, 200, out=out)
        mark()
    mark()
    assert np.array_equal(tc.canny(array, 100, 200).numpy(), COLUMN)
    """
    found = sections(source)
    for stream, new_buffers, events in zip(("100", "200", "100"), (1, 1, 0), found[1:6:2], strict=True):
        assert [event.details[0] for event in events if event.kind in ("launch", "wait")] == [stream] * 3
        assert sum(event.kind == "buffer" for event in events) == new_buffers
    assert set(waiting_streams(found[-1])) == {"1"}  # the download, for the image


def waiting_streams(events):
    return [event.details[0] for event in events if event.kind == "wait"]


def test_a_shared_image_is_always_ordered_with_the_default_stream(sections):
    source = """
    image = tc.upload(STEP)
    capsule, current.stream = image.__dlpack__(), 100
    tc.canny(image, 100, 200)
    mark()
    tc.canny(image, 100, 200)
    """
    events = [(event.kind, event.details[0]) for event in sections(source)[-1] if event.kind in ("wait", "launch")]
    assert events[:4] == [("wait", "100"), *[("launch", "100")] * 3] and ("wait", "1") in events[4:]


def test_an_image_that_two_threads_read_remembers_both(sections):
    source = """
    image, copy = tc.upload(STEP), driver.cuMemcpyDtoHAsync

    def read_on_another_stream():
        current.stream = 300
        tc.canny(image, 100, 200)
        mark()

    def copy_meanwhile(*arguments):
        (other := threading.Thread(target=read_on_another_stream)).start()
        other.join()
        return copy(*arguments)

    current.stream, driver.cuMemcpyDtoHAsync = 200, copy_meanwhile
    image.numpy()
    """
    assert waiting_streams(sections(source)[-1]) == ["200"]


def test_an_upload_to_the_per_thread_stream_stays_on_its_thread(sections):
    source = """
    check()
    threads, copy = set(), driver.cuMemcpyHtoDAsync
    driver.cuMemcpyHtoDAsync = lambda *arguments: threads.add(threading.current_thread()) or copy(*arguments)
    current.stream = 2
    for _ in range(5):
        tc.upload(np.zeros((2160, 3840, 3), np.uint8))
    assert threads == {threading.current_thread()}
    """
    sections(source)


def test_many_streams_share_one_limit_on_idle_memory(sections):
    source = """
    tc.runtime.cuda.streams.IDLE_BYTES = 3 * 2**20
    for current.stream in range(100, 120):
        tc.upload(np.zeros((1024, 1024), np.uint8))
    pools = [tc.runtime.session.device.stream(handle).pool for handle in range(100, 120)]
    assert [pool.total_bytes // 2**20 for pool in pools] == [0] * 16 + [1] * 4
    """
    sections(source)


def test_empty_cache_frees_what_was_held_until_a_foreign_array_had_been_read(sections):
    source = """
    set_device(0)
    tc.canny(foreign(STEP), 100, 200, mask=tc.upload(COLUMN))
    tc.empty_cache()
    assert tc.runtime.session.device.pool.total_bytes == 0
    """
    sections(source)


def test_to_taichi_refuses_an_image_once_taichi_has_moved_to_the_cpu(sections):
    source = """
    import contextlib, pytest
    image = tc.upload(STEP)
    del os.environ["TAICHI_CANNY_BACKEND"]
    with contextlib.redirect_stdout(sys.stderr):
        import taichi as ti
        ti.init(ti.cpu)
    mark()
    with pytest.raises(ValueError, match="Upload it again"):
        image.to_taichi()
    """
    assert not [event for event in sections(source)[-1] if event.kind == "launch"]
