"""What a plan does when it runs. Every step is called with the slots' bases and the call's numbers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from taichi_canny.interop.dlpack import array_interface
from taichi_canny.interop.kind import Spec
from taichi_canny.planning.view import View
from taichi_canny.runtime import receipt
from taichi_canny.runtime.compiler import containers
from taichi_canny.runtime.compiler.launch import Launcher, Memory
from taichi_canny.runtime.cuda.device import CudaDevice
from taichi_canny.runtime.cuda.launch import DirectLauncher, launches_directly
from taichi_canny.runtime.device import Device, GraphicsDevice
from taichi_canny.runtime.vulkan.device import DirectVulkanDevice

Step = Callable[[Sequence[Any], int], None]
# The devices that move host data themselves. Elsewhere a kernel is given it.
Transfers = CudaDevice | DirectVulkanDevice


def _launch_and_account(
    launcher: Launcher, device: Device, host_bytes: tuple[int, int], slots: Sequence[Any], numbers: int
) -> None:
    launcher(slots, numbers)
    device.launched(*host_bytes)


class Launch:
    """One Taichi launch of one or more passes, given as name -> bytes written."""

    def __init__(
        self,
        device: Device,
        kernel: Any,
        arguments: Mapping[str, Any],
        passes: Mapping[str, int],
        label: str,
        host_bytes: tuple[int, int] = (0, 0),
    ) -> None:
        self._device, self._kernel, self._arguments = device, kernel, arguments
        self.passes, self._label, self._host_bytes = passes, label, host_bytes
        self._on_grid = "grid" in arguments  # its items are counted from its numbers, and it uses no containers
        self._make = DirectLauncher if self._on_grid and launches_directly(device) else Launcher
        self._launcher = self._make(device, kernel, arguments)
        self._singles: dict[str, Launcher] = {}
        # Where a launch needs no accounting, a call goes straight to it.
        self.run: Step = self._launcher.__call__
        if isinstance(device, GraphicsDevice):  # not a method, whose cycle would keep a caller's container alive
            self.run = functools.partial(_launch_and_account, self._launcher, device, host_bytes)

    def record(self, slots: Sequence[Any], numbers: int, into: receipt.Receipt) -> None:
        """Launch and time the passes one by one."""
        for name, nbytes in self.passes.items():
            launcher = self._launcher
            if len(self.passes) > 1:
                if name not in self._singles:
                    self._singles[name] = self._make(self._device, self._kernel, {**self._arguments, "passes": (name,)})
                launcher = self._singles[name]
            if self._on_grid:
                launcher.load()
            seconds = self._device.timed(functools.partial(launcher, slots, numbers))
            into.stages.append(receipt.Pass(f"{self._label}.{name}", seconds, nbytes))
        self._device.launched(*self._host_bytes)


@dataclass
class ContainerCopy:
    """Copies between a caller's Taichi container and a buffer. It is planned per call, for that container."""

    device: Device
    container: View
    flat: Memory
    store: bool
    label: str

    @property
    def passes(self) -> Mapping[str, int]:
        return {"copy": self.container.nbytes}

    def run(self, slots: Sequence[Any], numbers: int) -> None:
        self._launch(slots).run(slots, numbers)

    def record(self, slots: Sequence[Any], numbers: int, into: receipt.Receipt) -> None:
        self._launch(slots).record(slots, numbers, into)

    def _launch(self, slots: Sequence[Any]) -> Launch:
        import taichi as ti

        from taichi_canny.kernels import taichi_containers

        held, view = slots[self.container.slot], self.container
        origin = containers.first_index(held)
        arguments = {"flat": self.flat, "origin": origin, "element": containers.cell_shape(held), "store": self.store}
        kernel = taichi_containers.copy_field
        if isinstance(held, ti.Ndarray):
            assert isinstance(self.device, GraphicsDevice)
            kernel = taichi_containers.copy_ndarray
            containers.keep_until_wait(held, view.nbytes, self.device)
        return Launch(self.device, kernel, {"container": held, **arguments}, self.passes, self.label)


def as_numpy(view: View, slots: Sequence[Any]) -> np.ndarray:
    spec = Spec("NumPy", view.place, view.dtype, view.shape, view.strides, view.offset)
    return np.asarray(SimpleNamespace(__array_interface__=array_interface(spec, slots[view.slot])))


def host_copy(source: View, target: View, table: np.ndarray | None = None) -> Step:
    """Copy with NumPy, narrowing float64 to float32, or through a table of 256 values."""

    def step(slots: Sequence[Any], numbers: int) -> None:
        values = as_numpy(source, slots)
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            as_numpy(target, slots)[...] = values if table is None else table[values]

    return step


def upload(device: CudaDevice, source: View, target: View) -> Step:
    """Move the bytes that a view spans to another with the same strides."""
    move, source_start, target_start, nbytes = device.uploader.upload, source.bounds[0], target.bounds[0], source.span

    def step(slots: Sequence[Any], numbers: int) -> None:
        move(slots[target.slot] + target_start, slots[source.slot] + source_start, nbytes)

    return step


def stage(device: DirectVulkanDevice, source: View, slot: int) -> Step:
    """Fill a slot with a buffer of the bytes that a view spans. The next slot holds its lease."""
    start, nbytes = source.bounds[0], source.span

    def step(slots: Any, numbers: int) -> None:
        slots[slot + 1] = None  # so that an earlier part's buffer can be reused
        slots[slot + 1] = lease = device.stage(slots[source.slot] + start, nbytes)
        slots[slot] = lease.buffer.handle

    return step


def download(device: Transfers, source: View, target: View) -> Step:
    """The reverse of `upload`."""
    source_start, target_start, nbytes = source.bounds[0], target.bounds[0], source.span

    def step(slots: Sequence[Any], numbers: int) -> None:
        device.download(slots[target.slot] + target_start, slots[source.slot], source_start, nbytes)

    return step
