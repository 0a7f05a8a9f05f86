"""How fast the backend's device copies memory: the floor under every time that is measured."""

from time import perf_counter

import taichi as ti

# Each buffer is larger than a GPU's cache, yet within the 128 MiB that every Vulkan device can bind.
_WORDS = 30 << 20
# A thread moves several words, so that enough loads are in flight to fill the bus.
_LANES = 4
_THREADS = _WORDS // _LANES
# One launch holds several passes, so that the launch's own cost does not count.
_ROUND_TRIPS = 2
_SECONDS = 0.03

_Words = ti.types.ndarray(ti.u32, 1)


@ti.func
def _copy_lanes(source: ti.template(), target: ti.template(), thread: ti.i32):  # type: ignore[valid-type, no-untyped-def]  # noqa: ANN202
    words = ti.Vector([source[thread + lane * _THREADS] for lane in ti.static(range(_LANES))])
    for lane in ti.static(range(_LANES)):
        target[thread + lane * _THREADS] = words[lane]


@ti.kernel
def _copy_there_and_back(first: _Words, second: _Words):  # type: ignore[valid-type, no-untyped-def]  # noqa: ANN202
    for _ in ti.static(range(_ROUND_TRIPS)):
        for thread in range(_THREADS):
            _copy_lanes(first, second, thread)
        for thread in range(_THREADS):
            _copy_lanes(second, first, thread)


def copy_bytes_per_second() -> float:
    """Bytes read plus bytes written, at best over a few bursts."""
    buffers = [ti.ndarray(ti.u32, _WORDS) for _ in range(2)]

    def seconds_per_launch(launches: int) -> float:
        start = perf_counter()
        for _ in range(launches):
            _copy_there_and_back(*buffers)
        ti.sync()
        return (perf_counter() - start) / launches

    seconds_per_launch(1)
    launches = max(1, int(_SECONDS / seconds_per_launch(1)))
    return 2 * _ROUND_TRIPS * 8 * _WORDS / min(seconds_per_launch(launches) for _ in range(3))
