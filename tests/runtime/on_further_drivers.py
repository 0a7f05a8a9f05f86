"""Every kernel on a further Vulkan driver, under the validation layer. Only `scripts/run_tests.py` collects this."""

import multiprocessing
import os
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from every_kernel import CALLS, results_of
from numpy.testing import assert_allclose, assert_array_equal
from programs import run_program

import taichi_canny as tc

validation = runpy.run_path(str(Path(__file__).parents[2] / "scripts/validation.py"))["validation"]

# Fills one buffer FILLS times, with no barrier in between.
FILL = """
    import vulkan as vk

    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(), None)
    queue = vk.VkDeviceQueueCreateInfo(queueCount=1, pQueuePriorities=[1.0])
    adapter = vk.vkEnumeratePhysicalDevices(instance)[0]
    device = vk.vkCreateDevice(adapter, vk.VkDeviceCreateInfo(pQueueCreateInfos=[queue]), None)
    buffer = vk.vkCreateBuffer(device, vk.VkBufferCreateInfo(size=4, usage=vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT), None)
    memory = vk.vkAllocateMemory(device, vk.VkMemoryAllocateInfo(allocationSize=4096), None)
    vk.vkBindBufferMemory(device, buffer, memory, 0)
    pool = vk.vkCreateCommandPool(device, vk.VkCommandPoolCreateInfo(), None)
    wanted = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    commands = vk.vkAllocateCommandBuffers(device, wanted)[0]
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    for word in range(int(os.environ["FILLS"])):
        vk.vkCmdFillBuffer(commands, buffer, 0, 4, word)
"""


def test_the_layer_is_loaded_with_the_device(device):
    assert device.backend == "vulkan"
    assert "libVkLayer_khronos_validation.so" in Path("/proc/self/maps").read_text()


def test_a_missing_barrier_fails_the_run_though_every_program_succeeds(tmp_path):
    def run(*fills):
        with validation(os.environ["VK_LAYER_PATH"]) as variables:
            for count in fills:
                run_program(tmp_path, FILL, FILLS=count, **variables)

    run(1)
    with pytest.raises(SystemExit, match="WRITE-AFTER-WRITE"):
        run(2, 1)


@pytest.fixture(scope="module")
def cpu():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tc.init, ["cpu"]) as process:
        yield process


@pytest.mark.parametrize("name", CALLS)
def test_the_driver_agrees_with_the_cpu(cpu, device, name):
    """The other tests hold the CPU to OpenCV."""
    if "SwiftShader" in device.name and "L2 thresholds" in name:
        pytest.skip("SwiftShader takes minutes and gigabytes to compile it")
    reference = cpu.submit(results_of, name)
    for result, expected in zip(results_of(name), reference.result(), strict=True):
        if name.startswith("edge_points"):  # a GPU's divisions and square roots need not round correctly
            assert_allclose(result, expected, rtol=1e-6, atol=1e-5)
        else:
            assert_array_equal(result, expected, strict=True)
        assert np.any(expected), "a kernel that did nothing would pass"
