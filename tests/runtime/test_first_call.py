"""The first call imports, starts and compiles. Nothing that happens meanwhile may break the process."""

import json
import os

import pytest
from programs import run_program
from systems import posix_only

INTERRUPTED = """
    import json, signal, time
    from inside_programs import in_child

    def seconds_of_first_call():
        start = time.perf_counter()
        check()
        return time.perf_counter() - start

    def interrupt_at(moment):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        is_inside = True
        try:
            signal.setitimer(signal.ITIMER_REAL, moment)
            check()
            is_inside = False
            time.sleep(moment + 1)
            return "swallowed"
        except KeyboardInterrupt:
            check()
            assert signal.getsignal(signal.SIGALRM) is signal.default_int_handler
            return "inside" if is_inside else "after"

    seconds = min(in_child(seconds_of_first_call) for _ in range(2))
    moments = np.random.default_rng(int(os.environ["SEED"])).uniform(1e-4, seconds, 25)
    print(json.dumps([in_child(lambda: interrupt_at(moment)) for moment in moments]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("seed", range(4))
def test_an_interrupt_at_any_moment_is_delivered_and_the_next_call_is_exact(tmp_path, seed):
    done = run_program(tmp_path, INTERRUPTED, SEED=seed)
    outcomes = json.loads(done.stdout)
    assert "swallowed" not in outcomes and "inside" in outcomes
    assert done.stderr == ""


@posix_only("interval timer")
def test_no_finaliser_swallows_an_interrupt(tmp_path):
    source = """
        import signal

        image = tc.upload(STEP)
        tc.canny(image, 100, 200)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(2000):
            leases = [tc.runtime.pool.Lease(image._device.pool, 256) for _ in range(20 if turn else 200)]
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-6 + turn % 20 * 1e-6)
                leases.clear()
                for _ in range(10**8):
                    pass
                sys.exit("swallowed")
            except KeyboardInterrupt:
                pass
    """
    run_program(tmp_path, source)


@pytest.mark.parametrize("seconds", [0.1, 0.4, 0.7, 1.0, 1.5])
def test_the_program_may_end_while_a_daemon_thread_compiles(tmp_path, seconds):
    source = """
        import atexit, threading, time

        def work():
            for size in range(1, 16):
                check()
                tc.dilate(STEP, size)

        def call_on_a_thread():
            wanted.set()
            helper.join()

        wanted = threading.Event()
        helper = threading.Thread(target=lambda: wanted.wait() and check(), daemon=True)
        helper.start()
        atexit.register(call_on_a_thread)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(float(os.environ["SECONDS"]))
    """
    assert run_program(tmp_path, source, SECONDS=seconds, TI_OFFLINE_CACHE=0).stderr == ""


def test_warnings_may_be_errors(tmp_path):
    source = """
        check()
        image = tc.canny(tc.upload(STEP / 255, value_range=(0, 1)), 100, 200)
        assert np.array_equal(tc.upload(image.to_taichi()).numpy(), COLUMN / 255)
    """
    done = run_program(tmp_path, source, PYTHONWARNINGS="error", TI_OFFLINE_CACHE=0)
    assert done.stderr == ""
