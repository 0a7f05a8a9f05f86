"""Two GPUs and several streams, on the stand-in driver, which logs the context of all that it is asked to do."""

import sys

import pytest
import stand_in
from programs import run_program

pytestmark = [pytest.mark.backend("cpu"), pytest.mark.skipif(sys.platform != "linux", reason="needs gcc")]

TOOLS = """
    import ctypes, threading, types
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
    assert len(tc.edge_points(tc.resize(image, (16, 16)), 100, 200).xy.numpy()) == 16
    tc.synchronize(), tc.empty_cache()
    """
    (events,) = sections(source)
    assert {event.details[0] for event in events if event.kind == "context"} == {"1"}
    assert {(event.kind, event.gpu) for event in events if event.kind != "context"} == {
        (kind, 1) for kind in ("module", "buffer", "launch")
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
    assert [event.details for event in found[-1] if event.kind == "wait"] == [["1"]]  # the download, for the image
