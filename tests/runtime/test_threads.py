"""Any thread may call."""

import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from array_kinds import HIGH, LOW, as_floats, has_nvidia_gpu, make, opencv_edges, scene, to_numpy
from programs import run_program
from systems import is_software

import taichi_canny as tc
from taichi_canny.interop.kinds import find_kind

THREADS = 8


def turns(count):
    """Software Vulkan takes tens of milliseconds a call."""
    return range(count // 20 if is_software(tc.device()) else count)


def on_threads(work):
    start = threading.Barrier(THREADS)

    def together(number):
        start.wait()
        work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(together, range(THREADS)))


def test_eight_threads_of_mixed_calls_are_all_exact(device):
    tensors = "torch-gpu" if device.backend == "cuda" and has_nvidia_gpu() else "torch"

    def work(number):
        levels = scene(2, 17 + number, 32, seed=number)
        picture, lows = levels[0], [LOW + number, LOW - number]
        image, tensor = tc.upload(picture), make(tensors, as_floats(picture, "float16"))
        edges, batch = opencv_edges(picture), opencv_edges(levels, "BHW", lows)
        dx = cv2.Sobel(picture, cv2.CV_16S, 1, 0, borderType=cv2.BORDER_REPLICATE)

        def profiled():
            with tc.profile() as receipt:
                result = tc.canny(image, LOW, HIGH)
            assert len(receipt.stages) == 3
            return result

        calls = [
            (lambda: tc.canny(picture, LOW, HIGH), edges),
            (lambda: tc.canny(tc.upload(picture), LOW, HIGH), edges),
            (lambda: tc.canny(tensor, LOW, HIGH, value_range=(0, 1)), edges / 255),
            (lambda: tc.canny(levels, lows, HIGH, layout="BHW"), batch),
            (lambda: tc.gradients(image)[0], dx),
            (profiled, edges),
        ]
        for turn in turns(500):
            call, expected = calls[(turn + number) % len(calls)]
            result = call()
            if turn % 100 == number:
                tc.empty_cache()
            assert np.array_equal(to_numpy(result), expected)

    on_threads(work)


def test_threads_share_no_state():
    def work(number):
        step, column = np.zeros((2, 16, 16), np.uint8)
        step[:, number + 2 :] = column[:, number + 1] = 255
        for _ in turns(200):
            assert np.array_equal(tc.canny(step, 100, 200), column)

    on_threads(work)


def test_the_first_calls_may_race_on_threads_that_then_end(tmp_path):
    program = """
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            for call in [pool.submit(check) for _ in range(8)]:
                call.result()
        check()
        image = tc.canny(tc.upload(STEP).to_taichi(), 100, 200, value_range=(0, 255))
        assert np.array_equal(image.to_taichi().to_numpy(), COLUMN)
    """
    run_program(tmp_path, program)


def test_a_call_may_look_at_its_arguments_while_another_thread_imports_taichi(monkeypatch):
    monkeypatch.setitem(sys.modules, "taichi", types.ModuleType("taichi"))
    assert find_kind(None) is None


def test_the_first_call_may_come_after_the_main_thread_has_ended(tmp_path):
    program = """
        import threading

        def work():
            threading.main_thread().join()
            check()
            print("done")

        threading.Thread(target=work).start()
    """
    done = run_program(tmp_path, program)
    assert done.stdout == "done\n", done.stderr


def test_the_program_may_start_taichi_again_after_only_a_worker_has_called(tmp_path):
    program = """
        from concurrent.futures import ThreadPoolExecutor

        ThreadPoolExecutor().submit(check).result()
        import taichi as ti

        ti.init(arch=getattr(ti, os.environ["TAICHI_CANNY_BACKEND"]), enable_fallback=False)
        check()
    """
    run_program(tmp_path, program)


def test_calls_work_where_no_thread_can_be_started(tmp_path):
    program = """
        import threading

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        threading.Thread.start = refuse
        large = np.tile(STEP, (128, 128))  # enough for an upload to ask for help
        assert np.array_equal(tc.upload(large).numpy(), large)
    """
    run_program(tmp_path, program)


def test_a_thread_may_be_first_to_use_the_programs_runtime(tmp_path):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import taichi as ti

        ti.init(arch=getattr(ti, os.environ["TAICHI_CANNY_BACKEND"]), enable_fallback=False)
        pending = ti.field(ti.i32, STEP.shape)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check).result()
            pool.submit(tc.synchronize).result()
            pending.from_numpy(STEP.astype(np.int32))
            edges = pool.submit(tc.canny, pending, 100, 200, value_range=(0, 255)).result()
        assert np.array_equal(edges.numpy(), COLUMN)
        later = ti.field(ti.i32, 1)
        later[0] = 5
        assert later[0] == 5
    """
    run_program(tmp_path, program)
