"""From a kernel to a launch on CUDA: the compiler's process, the cache and the driver.

On the CPU backend these run against the stand-in driver, which executes the edited PTX. On CUDA they use the real one.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import stand_in
from programs import run_program, start_program
from systems import needs_gcc

from taichi_canny.runtime import cache

pytestmark = [pytest.mark.backend("cpu", "cuda"), needs_gcc]

# Prints the number of compilers that a program has started.
COUNTING = """
    import atexit, cv2, taichi_canny.api
    from taichi_canny.bench import x86_opencv
    from array_kinds import HIGH, LOW, opencv_edges, scene

    started = []
    sys.addaudithook(lambda event, details: started.append(details) if event == "subprocess.Popen" else None)
    atexit.register(lambda: print(sum("ptx_server" in str(details[1]) for details in started)))
"""
EXACT = """
    picture = scene(40, 61)
    assert np.array_equal(tc.canny(picture, LOW, HIGH), opencv_edges(picture))
"""
WITHOUT_TAICHI = """
    assert "taichi" not in sys.modules and tc.device().backend == "cuda"
"""


@pytest.fixture
def compilers_started(tmp_path, cuda_driver):
    """Runs a program with a cache of this test's own."""

    def run(source=EXACT + WITHOUT_TAICHI, folder=tmp_path, **variables):
        folder.mkdir(exist_ok=True)
        done = run_program(folder, COUNTING + source, **cuda_driver | {"XDG_CACHE_HOME": tmp_path} | variables)
        run.stderr = done.stderr
        return int(done.stdout.split()[-1])

    return run


def entries(tmp_path):
    return sorted((tmp_path / "taichi_canny").glob("*.entry"), key=lambda path: -path.stat().st_size)


def test_ten_variants_start_one_compiler_and_the_next_process_none(compilers_started):
    source = """
    tc.runtime.cuda.compiler_process.IDLE_SECONDS = 600  # however busy the machine is
    picture = scene(21, 36)
    for size in range(1, 11):
        assert np.array_equal(tc.dilate(picture, size), cv2.dilate(picture, np.ones((size, size))))
    """
    assert [compilers_started(source + "\n" + EXACT + WITHOUT_TAICHI) for _ in range(2)] == [1, 0]


def test_variants_that_trace_to_the_same_code_all_take_the_direct_route(compilers_started):
    source = """
    for aperture in (3, 5):  # a profile launches each pass alone, and the union pass knows no aperture
        with tc.profile():
            tc.canny(scene(21, 36), LOW, HIGH, aperture=aperture)
    """
    compilers_started(source + WITHOUT_TAICHI)
    assert "through Taichi" not in compilers_started.stderr


def test_sixteen_processes_fill_one_empty_cache(compilers_started, tmp_path):
    with ThreadPoolExecutor(16) as pool:
        counts = list(pool.map(lambda number: compilers_started(folder=tmp_path / str(number)), range(16)))
    assert 1 in counts
    assert (compilers_started(), len(entries(tmp_path))) == (0, 2)  # the kernel, and the passed check


@pytest.mark.parametrize("damage", ["truncated", "emptied", "flipped"])
def test_a_damaged_entry_is_compiled_again_once(compilers_started, tmp_path, damage):
    compilers_started()
    whole = entries(tmp_path)[0].read_bytes()
    damaged = {"truncated": whole[:-100], "emptied": b"", "flipped": whole.replace(b"add.s32", b"sub.s32")}[damage]
    entries(tmp_path)[0].write_bytes(damaged)
    assert [compilers_started(), compilers_started()] == [1, 0]


def test_a_cache_that_cannot_be_written_is_still_read(compilers_started, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside it
    unwritable = {"XDG_CACHE_HOME": tmp_path / "file"}
    assert [compilers_started(**unwritable), compilers_started(**unwritable)] == [1, 1]
    compilers_started()
    read_only = """
    def refuse(event, details):
        if event in ("os.mkdir", "os.utime") or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            raise PermissionError("read-only file system")

    sys.addaudithook(refuse)
    """
    assert compilers_started(read_only + "\n" + EXACT + WITHOUT_TAICHI) == 0


def has_ended(process):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def compiler_of(program):
    """Once it has imported Taichi."""
    while program.poll() is None:
        for child in psutil.Process(program.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, IndexError):
                if "ptx_server" in child.cmdline()[-1] and any("taichi_python" in m.path for m in child.memory_maps()):
                    return child
        time.sleep(0.01)
    raise AssertionError("it started no compiler")


def test_a_kill_during_compilation_ends_the_compiler_and_keeps_finished_kernels(
    compilers_started, cuda_driver, tmp_path
):
    source = """
        check()
        if os.fork() == 0:  # it inherits the compiler's pipes
            sys.stdin.read()
            os._exit(0)
        print("first done", flush=True)
        for channels in (4, 3, 2):
            tc.canny(np.zeros((9, 9, channels), np.uint16), 1, 2, aperture=7, l2=True)
    """
    with start_program(tmp_path, source, **cuda_driver, XDG_CACHE_HOME=tmp_path) as program:
        compiler = compiler_of(program)
        assert program.stdout.readline() == "first done\n"
        while compiler.status() != psutil.STATUS_RUNNING:
            time.sleep(0.001)
        program.kill()
        assert has_ended(compiler)
    assert compilers_started() == 0


def test_a_compiler_that_is_killed_is_replaced(cuda_driver, tmp_path):
    with start_program(tmp_path, "    check()" + WITHOUT_TAICHI, **cuda_driver, XDG_CACHE_HOME=tmp_path) as program:
        compiler_of(program).send_signal(signal.SIGKILL)
        assert program.wait() == 0


def test_no_compiler_outlives_a_data_loaders_worker(cuda_driver, tmp_path):
    source = """
        import psutil, torch

        class Hints(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                check()
                return [child.pid for child in psutil.Process().children()]

        for pids in torch.utils.data.DataLoader(Hints(), None, num_workers=2, multiprocessing_context="fork"):
            print(*pids)
    """
    pids = run_program(tmp_path, source, **cuda_driver, XDG_CACHE_HOME=tmp_path).stdout.split()
    assert pids and all(has_ended(psutil.Process(int(pid))) for pid in pids if psutil.pid_exists(int(pid)))


def test_an_idle_compiler_ends_and_another_starts_when_needed(compilers_started):
    source = """
    import psutil, time
    check()
    tc.runtime.cuda.compiler_process.IDLE_SECONDS = 0.01
    assert np.array_equal(tc.gaussian_blur(STEP, 1), STEP)  # one kernel, so that the compiler cannot end halfway
    while psutil.Process().children():
        time.sleep(0.01)
    assert np.array_equal(tc.dilate(STEP, 1), STEP)
    """
    assert compilers_started(source + "\n" + WITHOUT_TAICHI) == 2


@pytest.mark.parametrize(
    "trouble, cause",
    [
        ("sys.frozen = True", "not run by a Python interpreter"),
        ("sys.executable = '/nowhere/python'", "no process could be started"),
        ("tc.runtime.cuda.compiler_process._SERVER = 'this'", "ended without an answer"),
        ("ptx.with_arguments = lambda code, nbytes: code.replace('add.s32', 'odd.s32')", "cuModuleLoadData failed"),
        ("ptx.with_arguments = lambda *given: edit(*given).replace('13573', '3573')", "gave wrong edges"),
    ],
)
def test_taichis_own_launch_takes_over_and_says_why(compilers_started, trouble, cause):
    source = f"""
    from taichi_canny.runtime.cuda import ptx
    edit = ptx.with_arguments
    {trouble}
    picture = scene(40, 61)
    for image in (picture, tc.upload(picture)):
        assert np.array_equal(tc.canny(image, LOW, HIGH), opencv_edges(picture))
        assert tc.edge_points(image, LOW, HIGH).xy.shape == (np.count_nonzero(opencv_edges(picture)), 2)
    assert "taichi" in sys.modules
    """
    compilers_started(source)
    assert compilers_started.stderr.count("through Taichi, which is slower") == 1
    assert cause in compilers_started.stderr


@pytest.mark.backend("cpu")
@pytest.mark.parametrize(
    "fault, words",
    [("crash", "crashed in a trial"), ("hang", "hung for 15 seconds in a trial"), ("fail", "failed in a trial")],
)
def test_a_driver_that_crashes_or_hangs_is_refused_and_the_program_goes_on(compilers_started, tmp_path, fault, words):
    source = f"""
    import psutil
    tc.runtime.cuda.compiler_process.TRIAL_SECONDS = {15 if fault == "hang" else 600}
    check()
    assert tc.device().backend == "cpu" and not psutil.Process().children()
    """
    compilers_started(source, STAND_IN_FAULT=fault, TAICHI_CANNY_BACKEND=None)
    assert f"the cuda driver of Stand-in 0 {words}" in compilers_started.stderr
    assert not entries(tmp_path)


@pytest.mark.backend("cpu")
def test_a_second_gpu_that_is_refused_is_tried_once_and_the_first_goes_on(compilers_started):
    source = """
    import pytest
    from taichi_canny.ops.self_check import gives_known_answer
    check()
    for _ in range(3):
        with pytest.raises(RuntimeError, match="Stand-in 1 crashed in a trial process, and is refused"):
            tc.runtime.session.on_gpu(1, gives_known_answer)
    check()
    """
    assert compilers_started(source, STAND_IN_GPUS=2, STAND_IN_FAULT="crash", STAND_IN_FAULTY_GPU=1) == 2


@pytest.mark.backend("cpu")
def test_a_compiler_that_aborts_as_it_starts_is_not_the_drivers_fault(compilers_started, tmp_path):
    (tmp_path / "aborting.py").write_text("import os; os.abort()")
    compilers_started("    tc.runtime.cuda.compiler_process._SERVER = 'aborting'" + EXACT)
    assert "through Taichi" in compilers_started.stderr and "refused" not in compilers_started.stderr


def test_ctrl_c_while_the_compiler_works_leaves_no_stray_answer(compilers_started):
    source = """
    import signal
    check()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        tc.canny(scene(9, 9, 4), 1, 2, aperture=7)
        sys.exit("it was not interrupted")
    except KeyboardInterrupt:
        assert np.array_equal(tc.dilate(STEP, 1), STEP)
    """
    assert compilers_started(source + "\n" + WITHOUT_TAICHI) == 2


@pytest.mark.backend("cpu")
@pytest.mark.parametrize("capability", [75, 90])
def test_the_edited_ptx_is_exact_and_assembles_for_an_old_and_a_new_gpu(compilers_started, tmp_path, capability):
    source = """
    picture = scene(30, 41, 4)  # four channels at aperture 7 are too large for Taichi to inline
    assert np.array_equal(tc.canny(picture, 9e3, 3e4, aperture=7), cv2.Canny(picture, 9e3, 3e4, apertureSize=7))
    assert np.array_equal(tc.gaussian_blur(picture, 5), x86_opencv.GaussianBlur(picture, (5, 5), 0))
    assert np.array_equal(tc.resize(picture, (12, 9), "area"), x86_opencv.resize(picture, (12, 9), interpolation=3))
    """
    log = tmp_path / "log"
    compilers_started(source + "\n" + EXACT + WITHOUT_TAICHI, STAND_IN_CAPABILITY=capability, STAND_IN_LOG=log)
    assert {event.details[2] for event in stand_in.events(log, "launch") if "canny" in event.details[3]} >= {
        "128",
        "256",
    }
    modules = [json.loads(stored)[0] for path in entries(tmp_path) if (stored := path.read_bytes()[32:])]
    assert len(modules) >= 4 and any("cvta.param" in module for module in modules)
    folders = [*(os.path.join(path, "nvidia/cuda_nvcc/bin") for path in sys.path), os.environ["PATH"]]
    ptxas = shutil.which("ptxas", path=os.pathsep.join(folders))
    assert ptxas, "install the `test` extra, which brings NVIDIA's assembler"
    for module in modules:
        assert ("griddepcontrol" in module) == (capability == 90)
        (tmp_path / "module.ptx").write_text(module)
        subprocess.run([ptxas, f"-arch=sm_{capability}", "module.ptx"], cwd=tmp_path, check=True)


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path])
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.delenv("TI_OFFLINE_CACHE", raising=False)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(max(tmp_path.iterdir(), key=os.path.getmtime), (age, age))
    assert cache.read("a") == bytes(1000)
    cache.write("d", bytes(1000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]
    monkeypatch.setattr(cache, "source_digest", lambda: "another")
    assert cache.read("a") is None
