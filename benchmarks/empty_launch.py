"""The least that a three-task Taichi kernel can cost: the limit for images too small to keep a GPU busy."""

from functools import cache

import taichi_canny as tc
from taichi_canny.bench.contenders.base import Contender, Runner, is_resident_on_cuda
from taichi_canny.runtime import session

TASKS = 3


@cache
def _launcher():
    import taichi as ti

    # Taichi deletes a loop that does nothing, so each task stores one word.
    @ti.kernel
    def three_tasks(words: ti.types.ndarray(ti.u32, 1)):
        for task in ti.static(range(TASKS)):
            for thread in range(2):
                words[2 * task + thread] = ti.u32(1)

    words = ti.ndarray(ti.u32, 2 * TASKS)
    # The private route, which skips Taichi's Python argument handling.
    program = ti.lang.impl.get_runtime().prog
    kernel = three_tasks._primal.compiled_kernels[three_tasks._primal.ensure_compiled(words)]
    compiled = program.compile_kernel(program.config(), program.get_device_caps(), kernel)

    def launch():
        context = kernel.make_launch_context()
        context.set_arg_ndarray((0,), words.arr)
        program.launch_kernel(compiled, context)

    return launch


def _load():
    import taichi as ti

    return ".".join(map(str, ti.__version__))


def _prepare(workload, backend):
    with session.active():  # Taichi allocates only in a CUDA context that is already current
        return Runner([()], _launcher(), tc.synchronize, None)


EMPTY_LAUNCH = Contender("empty launch", is_resident_on_cuda, _load, _prepare)
