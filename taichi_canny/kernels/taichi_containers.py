"""Bare copies between a caller's Taichi container and a flat buffer of its own element type.

Only these kernels may use an optional device type, and only because the caller's container already does.
"""

from taichi_canny.runtime.compiler.language import ti
from taichi_canny.runtime.kernel import Array, Static

Flat = Array(dtype=None)


@ti.func
def exchange(cell: Static, flat: Static, index, store: Static):
    if ti.static(store):
        cell = flat[index]  # a template argument is a reference
    else:
        flat[index] = cell


@ti.func
def copy_cells(container: Static, flat: Static, origin: Static, element: Static, store: Static):
    """`origin` is the container's first index, and `element` the shape of one of its cells."""
    for place in ti.grouped(ti.ndrange(*container.shape)):
        index = 0
        for axis in ti.static(range(len(origin))):
            index = index * container.shape[axis] + place[axis]
        cell = place + ti.Vector(origin)
        if ti.static(len(element) == 0):
            exchange(container[cell], flat, index, store)
        elif ti.static(len(element) == 1):
            for i in ti.static(range(element[0])):
                exchange(container[cell][i], flat, index * element[0] + i, store)
        else:
            for i, j in ti.static(ti.ndrange(*element)):
                exchange(container[cell][i, j], flat, (index * element[0] + i) * element[1] + j, store)


@ti.kernel
def copy_field(container: Static, flat: Flat, origin: Static, element: Static, store: Static):
    copy_cells(container, flat, origin, element, store)


@ti.kernel
def copy_ndarray(container: Array(dtype=None, rank=None), flat: Flat, origin: Static, element: Static, store: Static):
    """For Vulkan and Metal, which bind an ndarray only as its own type and rank."""
    copy_cells(container, flat, origin, element, store)
