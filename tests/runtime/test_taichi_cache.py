"""Where Taichi is the runtime it writes the cache's files, and we mend them."""

import importlib.util
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from programs import run_program
from systems import WINDOWS

pytestmark = pytest.mark.backend("cpu", "vulkan", "metal")


def compiles(folder, cache):
    folder.mkdir(exist_ok=True)
    source = "check(); tc.canny(STEP, 100, 200, aperture=5)"  # a trial process may have compiled the first
    done = run_program(folder, source, XDG_CACHE_HOME=cache, TI_OFFLINE_CACHE=1, TI_LOG_LEVEL="debug")
    return "Cache kernel 'canny" in done.stdout + done.stderr


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert [compiles(cache, cache), compiles(cache, cache)] == [True, False]
    return cache / "taichi_canny"


@pytest.mark.parametrize("variable", ["TI_OFFLINE_CACHE_FILE_PATH", "XDG_CACHE_HOME"])
def test_a_relative_folder_stays_where_it_was_at_the_start(variable, tmp_path):
    program = f"""
        os.chdir({str(tmp_path)!r})
        check()
        tc.canny(STEP, 100, 200, aperture=5)  # a trial process may have compiled the first
        os.mkdir("gone"), os.chdir("gone")
        if sys.platform != "win32":
            os.rmdir(os.getcwd())
    """
    run_program(tmp_path, program, TI_OFFLINE_CACHE=1, **{"TI_OFFLINE_CACHE_FILE_PATH": None, variable: "kernels"})
    assert list((tmp_path / "kernels").rglob("*.tic"))


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


DAMAGE = {
    "a truncated kernel": lambda folder: cut(next(folder.glob("*.tic"))),
    "a changed kernel": lambda folder: (path := next(folder.glob("*.tic"))).write_bytes(
        path.read_bytes().replace(b"name", b"nome")
    ),
    "a missing kernel": lambda folder: next(folder.glob("*.tic")).unlink(),
    "a truncated index": lambda folder: cut(folder / "ticache.tcb"),
    "a missing index": lambda folder: (folder / "ticache.tcb").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_costs_one_compilation(warm_cache, tmp_path, damage):
    damage(shutil.copytree(warm_cache, tmp_path / "taichi_canny"))
    assert [compiles(tmp_path, tmp_path), compiles(tmp_path, tmp_path)] == [True, False]


def test_a_stale_lock_costs_no_compilation(warm_cache, tmp_path):
    (shutil.copytree(warm_cache, tmp_path / "taichi_canny") / "ticache.lock").touch()
    assert not compiles(tmp_path, tmp_path)


@pytest.mark.backend("cpu")
def test_sixteen_processes_fill_one_empty_cache(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        assert any(list(pool.map(lambda number: compiles(tmp_path / str(number), tmp_path), range(16))))
    assert not compiles(tmp_path, tmp_path)


FILTERS = """
image = np.zeros((4, 8, 3), np.uint8)
tc.pack_chw(tc.canny(tc.dilate(tc.gaussian_blur(tc.to_gray(image, "rgb"), 3), 3), 1, 2))
"""


@pytest.mark.backend("cpu")
def test_cached_filters_are_found_again_and_suit_any_processor(tmp_path):
    """The cache holds LLVM's IR, which becomes machine code for the host each time that it is loaded."""
    kernels = []
    for _ in range(2):
        run_program(tmp_path, FILTERS, XDG_CACHE_HOME=tmp_path, TI_OFFLINE_CACHE=1)
        kernels.append(set((tmp_path / "taichi_canny").glob("*.tic")))
    assert kernels[0] and kernels[1] == kernels[0]
    code = b"".join(path.read_bytes() for path in kernels[0])
    assert b"load <256 x i8>" in code  # a whole run at once
    assert not re.search(rb'@llvm\.x86\.|"target-cpu"="(?!x86-64"|apple-m1")|\+(avx|sse[34]|ssse3|bmi|fma)', code)


@pytest.mark.parametrize("name", ["José", "李明 Ω"], ids=["accented", "outside-the-code-page"])
def test_the_cache_works_in_a_folder_of_any_name(tmp_path, name):
    assert [compiles(tmp_path, tmp_path / name), compiles(tmp_path, tmp_path / name)] == [True, False]
    assert {path.name for path in tmp_path.iterdir()} == {"program.py", name}  # and no garbled twin
    assert any((tmp_path / name / "taichi_canny").glob("*.tic"))


@pytest.mark.skipif(not WINDOWS, reason="only Windows has folders that Taichi cannot name")
def test_a_profile_that_taichi_cannot_name_gets_a_cache_for_the_process(tmp_path):
    profile, shared = tmp_path / "李明 Ω", tmp_path / "ProgramData"
    profile.mkdir(), shared.mkdir()
    program = """
        import ctypes

        ctypes.windll.kernel32.GetShortPathNameW = lambda *_: 0  # as on a volume that keeps no short names
        check()
        assert len(os.listdir(os.environ["PROGRAMDATA"])) == 1
    """
    run_program(tmp_path, program, USERPROFILE=profile, TEMP=profile, XDG_CACHE_HOME=None, PROGRAMDATA=shared)
    assert not any(shared.iterdir())


@pytest.mark.skipif(not WINDOWS, reason="only Windows has folders that Taichi cannot name")
def test_taichi_may_be_installed_in_a_folder_outside_the_code_page(tmp_path):
    shutil.copytree(Path(importlib.util.find_spec("taichi").origin).parent, tmp_path / "李明 Ω/taichi")
    program = """
        sys.path.insert(0, os.environ["PACKAGES"])
        check()
        assert sys.modules["taichi"].__file__.startswith(os.environ["PACKAGES"])
    """
    run_program(tmp_path, program, PACKAGES=tmp_path / "李明 Ω")


@pytest.mark.backend("vulkan")
def test_a_kernel_cached_beside_fields_runs_in_a_process_without_any(tmp_path):
    cache = {"TI_OFFLINE_CACHE": 1, "TI_OFFLINE_CACHE_FILE_PATH": tmp_path / "cache"}
    call = "assert np.array_equal(tc.canny(STEP, 100, 200, aperture=5), COLUMN)"
    run_program(tmp_path, f"tc.init(); import taichi as ti; ti.field(ti.i32, 4).fill(1); {call}", **cache)
    run_program(tmp_path, call, **cache)
