"""A good guest: the program's state stays as it was, and its own Taichi runtime is adopted as it is."""

import os
import sys

import pytest
from programs import run_program

import taichi_canny as tc
from taichi_canny.runtime import session

OWN_INIT = """
        import taichi as ti
        from inside_programs import refuses

        def init(**options):
            ti.init(arch=getattr(ti, os.environ["TAICHI_CANNY_BACKEND"]), enable_fallback=False, **options)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads signal handlers as Linux lays them out")
def test_import_and_first_use_leave_the_program_as_it_was(tmp_path):
    program = """
        import ctypes, faulthandler, logging, random, signal, threading, warnings

        HEAVY = {"torch", "jax", "cupy", "cv2", "ml_dtypes", "PIL", "ray", "av"}
        assert not (HEAVY | {"taichi"}) & set(sys.modules) and threading.active_count() == 1

        def handler(number):
            action = (ctypes.c_size_t * 32)()
            ctypes.CDLL(None).sigaction(number, None, action)
            return action[0]

        def state():
            return {
                "subnormals": (np.float32([1e-38]) * np.float32(0.01)).tobytes(),
                "random": (random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]),
                "environment": dict(os.environ),
                "warnings": list(warnings.filters),
                "logging": (logging.root.level, list(logging.root.handlers)),
                "streams": (sys.stdout, sys.stderr, sys.excepthook),
                "signals": [handler(getattr(signal, f"SIG{name}")) for name in "SEGV BUS ABRT FPE INT TERM".split()],
                "folder": (os.getcwd(), sys.getdlopenflags(), list(sys.path)),
            }

        def refuse_network(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
                os._exit(3)

        faulthandler.enable()
        sys.addaudithook(refuse_network)
        before = state()
        check()
        tc.canny(tc.upload(STEP / 255, value_range=(0, 1)), 100, 200).to_taichi()
        changed = [name for name, value in state().items() if value != before[name]]
        assert not changed, changed
        assert not HEAVY & set(sys.modules), HEAVY & set(sys.modules)
        for thread in threading.enumerate():  # such as Taichi's version check
            assert thread is threading.main_thread() or thread.name.startswith("taichi_canny"), thread
    """
    done = run_program(tmp_path, program, TI_ARCH="nonsense", TI_SKIP_VERSION_CHECK=None, XDG_CACHE_HOME=tmp_path)
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("trouble", ["no home", "no cache folder", "no chosen folder"])
def test_no_usable_cache_folder_is_needed(trouble, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside it
    (temporary := tmp_path / "temporary").mkdir()
    variables = {
        "no home": {"HOME": None, "XDG_CACHE_HOME": None},
        "no cache folder": {"XDG_CACHE_HOME": tmp_path / "file" / "cache"},
        "no chosen folder": {"TI_OFFLINE_CACHE_FILE_PATH": tmp_path / "file" / "cache"},
    }
    program = """
        import pwd

        def unknown(uid):
            raise KeyError(uid)

        pwd.getpwuid = unknown  # as in a container run with --user
        check()
        private = os.listdir(os.environ["TMPDIR"])
        if (child := os.fork()) == 0:
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0 and os.listdir(os.environ["TMPDIR"]) == private
    """
    run_program(tmp_path, program, TMPDIR=temporary, MESA_SHADER_CACHE_DISABLE="true", **variables[trouble])
    assert not list(temporary.glob("taichi_canny*"))


def test_the_programs_runtime_is_adopted_with_its_options(tmp_path):
    program = """
        from array_kinds import HIGH, LOW, as_floats, assert_same, opencv_edges, scene

        init(default_ip=ti.i64, default_fp=ti.f64, debug=True)
        kept = ti.field(int, 2)
        kept[1] = 2**40
        for shape in [(1, 1, 1), (2, 5, 9), (3, 21, 35)]:  # with bounds checked, where the backend can
            levels, low = scene(*shape), np.linspace(LOW, HIGH, shape[0])
            expected = opencv_edges(levels, "BHW", low)
            assert_same(tc.canny(levels, low, HIGH, layout="BHW"), expected)
            assert_same(tc.canny_stages(levels, low, HIGH, layout="BHW").edges, expected)
            image = tc.upload(as_floats(levels, "float16"), layout="BHW", value_range=(0, 1))[::-1]
            assert_same(tc.canny(image, low, HIGH), as_floats(opencv_edges(levels[:, ::-1], "BHW", low), "float16"))
        field = ti.field(ti.i32, STEP.shape)
        assert_same(tc.canny(STEP, 100, 200, out=field), COLUMN.astype(np.int32))
        assert_same(tc.upload(STEP).to_taichi(), STEP.astype(np.int32))

        @ti.kernel
        def wide() -> float:
            whole, part = 2**20, 1.0
            return whole * whole + part / 4

        assert (wide(), kept[1], ti.lang.impl.current_cfg().debug) == (2**40 + 0.25, 2**40, True)
    """
    run_program(tmp_path, OWN_INIT + program)


def test_a_later_init_is_adopted_and_what_came_before_is_stale(tmp_path):
    program = """
        import gc

        def is_stale(call, *words):
            refuses(call, "later ti.init()", *words, error=ValueError)

        shares = tc.device().backend in ("cpu", "cuda")
        image, edges = tc.upload(STEP), tc.canny(STEP, 100, 200)
        array, field, capsule = image.to_taichi(), ti.field(ti.i32, STEP.shape), shares and image.__dlpack__()
        tc.canny(STEP, 100, 200, out=field)
        with tc.profile(capacity=3):
            init()
            kept = ti.field(ti.i32, 1)
            kept[0] = 5
            check()
        survives = tc.device().backend == "cuda"  # there an image's memory is not Taichi's
        for call in (image.numpy, image[1:].to_taichi, *[image.__dlpack__] * shares):
            call() if survives else is_stale(call, "Upload it again")
        for stale in (image, array, field)[survives:]:
            is_stale(lambda: tc.canny(stale, 100, 200, value_range=(0, 255)), "image cannot be used")
            is_stale(lambda: tc.canny(STEP, 100, 200, out=stale), "out cannot be used")
        fresh = tc.upload(255 - STEP)
        del image, array, field, stale, call
        gc.collect()
        tc.empty_cache()
        if shares:
            import torch

            assert np.array_equal(torch.from_dlpack(capsule).cpu(), STEP)
        assert np.array_equal(fresh.numpy(), 255 - STEP) and np.array_equal(edges, COLUMN) and kept[0] == 5

        ti.reset()
        if survives:
            assert np.array_equal(fresh.numpy(), 255 - STEP)
        else:
            is_stale(fresh.numpy)
        check()
    """
    run_program(tmp_path, "        check()\n" + OWN_INIT + program)


@pytest.mark.backend("vulkan", "metal")
def test_an_adopted_runtime_gets_a_tree_of_fields_and_keeps_its_own_open(tmp_path):
    """Taichi crashes on loading a kernel that was cached beside a tree, if there is none."""
    program = """
        init()
        block, field = ti.root.dense(ti.i, 4), ti.field(ti.i32)
        check()
        assert ti.lang.impl.get_runtime().prog.get_snode_tree_size() == 1
        block.place(field)
        field.fill(3)
        assert field.to_numpy().tolist() == [3] * 4
    """
    run_program(tmp_path, OWN_INIT + program)


@pytest.mark.backend("cpu")
def test_a_runtime_that_is_not_the_named_backend_is_refused(tmp_path):
    program = """
        init()
        os.environ["TAICHI_CANNY_BACKEND"] = "vulkan"
        refuses(check, "vulkan backend was named", "already running on cpu")
        os.environ["TAICHI_CANNY_BACKEND"] = "opengl"
        refuses(check, "TAICHI_CANNY_BACKEND is 'opengl'", "auto, cuda, metal, vulkan, cpu", error=ValueError)
        tc.init("cpu")
        check()
    """
    run_program(tmp_path, OWN_INIT + program)


@pytest.mark.backend("cpu")
@pytest.mark.skipif(sys.platform == "darwin", reason="Metal cannot be hidden")
def test_without_a_gpu_a_named_one_raises_and_auto_warns_once(tmp_path):
    program = """
        for backend in ("cuda", "metal", "vulkan"):
            try:
                tc.init(backend)
            except RuntimeError as error:
                print(error)
        check()
        check()
        print(tc.device().backend)
    """
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "VK_DRIVER_FILES": os.devnull, "VK_ICD_FILENAMES": os.devnull}
    done = run_program(tmp_path, program, TAICHI_CANNY_BACKEND=None, **hidden)
    assert [line.partition(":")[0] for line in done.stdout.splitlines()] == [
        *(f"The {backend} backend is not available" for backend in ("cuda", "metal", "vulkan")),
        "cpu",
    ]
    assert done.stderr.count("taichi_canny is running on the CPU") == 1


def test_the_backend_is_chosen_once(device, monkeypatch):
    monkeypatch.setattr(session, "_named", None)
    tc.init()
    tc.init(device.backend)
    with pytest.raises(RuntimeError, match=f"already running on {device.backend}"):
        tc.init("vulkan" if device.backend == "cpu" else "cpu")
    with pytest.raises(ValueError, match="backend is 'gpu', but must be one of auto"):
        tc.init("gpu")
    assert session.device is device
    assert tc.device() == (device.backend, device.name)
