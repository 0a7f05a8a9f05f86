"""What can be shown of other Vulkan drivers, and of Metal, without having them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from programs import run_program

pytestmark = pytest.mark.backend("vulkan")

DEBIAN_LAVAPIPE = Path("/usr/share/vulkan/icd.d/lvp_icd.x86_64.json")

EXPORT = """
import importlib, pkgutil
import every_kernel, spirv_export
from taichi_canny import kernels
from taichi_canny.runtime import kernel, read_back, session

spirv_export.start_tracing()
for call in every_kernel.CALLS.values():
    call()
session.device.taichi().compiled(kernel.Variant(read_back.read_back, ()))

names = [found.name for found in pkgutil.walk_packages(kernels.__path__, "taichi_canny.kernels.")]
modules = [importlib.import_module(name) for name in names] + [read_back]
defined = {value for module in modules for value in vars(module).values() if isinstance(value, kernel.Kernel)}
is_narrow = lambda kind: isinstance(kind, kernel.Array) and (kind.dtype == "u8" or kind.depth_from)
defined = {each for each in defined if not any(map(is_narrow, each.parameters.values()))}  # those are the CPU's
defined = {each for each in defined if each.name != "paint"}  # it needs 64-bit stores
defined = {each for each in defined if each.name != "sort_by_digits"}  # it is serial, for the CPU
used = {variant[0] for variant in spirv_export.save(os.environ["FOLDER"])}
assert defined == used, defined - used
"""


def tool(name):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return lambda *arguments: subprocess.run([name, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    tool("spirv-val")
    folder = tmp_path_factory.mktemp("spirv")
    run_program(folder, EXPORT, FOLDER=folder, TI_OFFLINE_CACHE=0)
    found = sorted(folder.glob("*.spv"))
    assert len(found) > 60
    return found


def test_every_task_is_valid_spirv_with_32_bit_types_only(tasks):
    validate, disassemble = tool("spirv-val"), tool("spirv-dis")
    for task in tasks:
        validate("--target-env", "vulkan1.1", task)
        text = disassemble(task)
        assert set(re.findall(r"OpCapability (\w+)", text)) == {"Shader"}, task.name
        assert set(re.findall(r"OpType(?:Int|Float) (\d+)", text)) == {"32"}, task.name


def test_every_task_translates_to_metal_without_a_barrier(tasks):
    """A barrier that not all of a group's threads reach is undefined there."""
    translate = tool("spirv-cross")
    sources = {
        task.name: translate("--msl", "--msl-version", "20100", "--msl-decoration-binding", task) for task in tasks
    }
    assert all("kernel void" in source for source in sources.values())
    assert any("atomic_compare_exchange" in source for source in sources.values())
    assert [name for name, source in sources.items() if "barrier" in source] == []


def test_a_driver_that_gives_wrong_edges_is_refused_by_name(tmp_path):
    source = """
        from taichi_canny.ops import self_check
        from taichi_canny.runtime.vulkan import adapters as vulkan

        right, self_check.DIGEST = self_check.DIGEST, "another"
        try:
            check()
        except RuntimeError as error:
            assert vulkan.choose_adapter().name in str(error) and "refused" in str(error), error
        else:
            sys.exit("it ran")
        self_check.DIGEST = right
        check()
    """
    run_program(tmp_path, source, TI_OFFLINE_CACHE=0)  # or an earlier pass is remembered


@pytest.mark.skipif(not DEBIAN_LAVAPIPE.exists() and not os.environ.get("CI"), reason="needs mesa-vulkan-drivers")
def test_the_systems_own_lavapipe_is_exact(tmp_path):
    """Debian 12's drops threads at a memory barrier."""
    source = """
        import cv2
        from taichi_canny.bench import scenes
        noise = np.random.default_rng(0).integers(0, 256, (700, 901), np.uint8)
        assert np.array_equal(tc.canny(noise, 100, 1000), cv2.Canny(noise, 100, 1000))
        for scene in scenes.MOSTLY_WEAK:
            given = scenes.draw(scene, 700, 901), scene.low, scene.high
            assert np.array_equal(tc.canny(*given), cv2.Canny(*given)), scene.name
    """
    run_program(tmp_path, source, VK_DRIVER_FILES=DEBIAN_LAVAPIPE, VK_ICD_FILENAMES=DEBIAN_LAVAPIPE)
