"""Vulkan devices as the loader lists them. Taichi tells Python neither their names nor their limits."""

import ctypes
import os
import struct
import sys
from typing import NamedTuple

LOADERS = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}
INTEGRATED, DISCRETE, VIRTUAL, SOFTWARE = 1, 2, 3, 4  # VkPhysicalDeviceType


class Adapter(NamedTuple):
    number: int
    name: str
    kind: int
    max_buffer: int


def adapters() -> list[Adapter]:
    try:
        loader = ctypes.CDLL(LOADERS.get(sys.platform, "libvulkan.so.1"))
    except OSError as error:
        raise RuntimeError("the Vulkan loader is not installed (libvulkan1 on Debian and Ubuntu)") from error
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    create_info = struct.pack("i60x", 1)  # a VkInstanceCreateInfo with nothing but its type
    if loader.vkCreateInstance(create_info, None, ctypes.byref(instance)):
        return []
    try:
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
        handles = (ctypes.c_void_p * count.value)()
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
        found = []
        for number, handle in enumerate(handles):
            properties = ctypes.create_string_buffer(1024)  # a VkPhysicalDeviceProperties
            loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
            kind, name, storage_range = struct.unpack_from("16xI256s48xI", properties)
            found.append(Adapter(number, name.partition(b"\0")[0].decode(errors="replace"), kind, storage_range))
        return found
    finally:
        loader.vkDestroyInstance(instance, None)


def choose_adapter() -> Adapter:
    """The one that `TI_VISIBLE_DEVICE` numbers, or else the first of the best kind, as Taichi ranks them."""
    found, wanted = adapters(), os.environ.get("TI_VISIBLE_DEVICE")
    if not found:
        raise RuntimeError("the Vulkan loader found no device; install the GPU's Vulkan driver")
    if wanted:
        if wanted not in [str(adapter.number) for adapter in found]:
            names = ", ".join(f"{adapter.number} ({adapter.name})" for adapter in found)
            raise RuntimeError(f"TI_VISIBLE_DEVICE={wanted!r} is none of the Vulkan devices: {names}")
        return found[int(wanted)]
    return min(found, key=lambda adapter: {DISCRETE: 0, INTEGRATED: 1, VIRTUAL: 2}.get(adapter.kind, 3))
