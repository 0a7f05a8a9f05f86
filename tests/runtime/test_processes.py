"""Workers: spawned ones and those forked before first use work, and those forked later say to use spawn."""

import os
import sys

import pytest
from programs import run_program, run_python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@needs_fork
def test_a_fork_works_before_first_use_and_raises_after(tmp_path):
    program = """
        import threading
        from inside_programs import in_child, refuses
        from taichi_canny.runtime import locking

        def refused():
            for call in (check, tc.init, tc.device, tc.synchronize, tc.empty_cache, image.numpy, image.to_taichi):
                refuses(call, "spawn")

        in_child(check)
        image = tc.upload(STEP)
        check()

        def hold_the_lock():
            with locking.lock:
                held.set()
                forked.wait()

        held, forked = threading.Event(), threading.Event()
        threading.Thread(target=hold_the_lock, daemon=True).start()
        held.wait()
        in_child(refused)
        forked.set()
        check()
    """
    run_program(tmp_path, program)


@needs_fork
def test_a_forked_child_that_cannot_start_cuda_is_told_of_spawn(tmp_path):
    program = """
        import contextlib, ctypes

        with contextlib.suppress(OSError):
            ctypes.CDLL("libcuda.so.1").cuInit(0)  # as torch does
        if os.fork() == 0:
            try:
                tc.init("cuda")
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "multiprocessing_context='spawn'" in run_program(tmp_path, program).stdout


@needs_fork
def test_data_loader_workers_work_or_name_spawn(tmp_path):
    program = """
        import torch

        class Hints(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return tc.canny(torch.from_numpy(STEP), 100, 200)

        def load(start):
            loader = torch.utils.data.DataLoader(Hints(), 2, num_workers=2, multiprocessing_context=start, timeout=200)
            assert np.array_equal(torch.cat(list(loader)), [COLUMN] * 4)

        if __name__ == "__main__":
            load("fork")
            check()
            load("spawn")
            try:
                load("fork")
            except RuntimeError as error:
                print(error)
    """
    assert "multiprocessing_context='spawn'" in run_program(tmp_path, program).stdout


@needs_fork
def test_a_fork_is_noticed_before_any_name_has_been_used():
    program = """
import os, taichi as ti, taichi_canny as tc
ti.init(ti.cpu)
if os.fork() == 0:
    try:
        tc.device()
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "spawn" in run_python("-c", program, timeout=120).stdout


@pytest.mark.backend("cpu")
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores of Linux")
@pytest.mark.parametrize("threads", [2, 1])
def test_the_threads_that_work_have_a_core_each_unless_they_are_fewer(tmp_path, threads):
    program = f"""
        cores = sorted(os.sched_getaffinity(0))[:2]
        os.sched_setaffinity(0, cores)
        check()

        def waits(thread):
            status = open(f"/proc/self/task/{{thread}}/status").read()
            return int(status.split("voluntary_ctxt_switches:")[1].split()[0])

        before = {{int(thread): waits(thread) for thread in os.listdir("/proc/self/task")}}
        for _ in range(200):
            check()
        pool = [thread for thread in before if thread != os.getpid() and waits(thread) > before[thread] + 10]
        allowed = sorted(sorted(os.sched_getaffinity(thread)) for thread in pool)
        assert allowed == ([cores[:1], cores[1:]] if {threads} == 2 else [cores]), allowed
        assert os.sched_getaffinity(0) == set(cores)
    """
    run_program(tmp_path, program, TI_CPU_MAX_NUM_THREADS=threads)


@needs_fork
def test_a_fork_while_another_thread_loads_the_library_leaves_the_child_usable():
    source = """if True:
        import os, sys, threading, time
        import taichi_canny as tc
        threading.Thread(target=lambda: tc.canny).start()
        while "taichi_canny.ops.canny" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            import signal
            signal.alarm(60)
            os._exit(0 if callable(tc.dilate) else 1)
        sys.exit(os.wait()[1] != 0)
    """
    run_python("-c", source, timeout=120)
