"""A plan: the memory that a call needs, and its steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from taichi_canny.interop.kind import ITEM_BYTES, Kind, Place, Spec
from taichi_canny.planning.steps import ContainerCopy, Launch, Step, Transfers
from taichi_canny.planning.view import View, packed_strides
from taichi_canny.runtime import receipt
from taichi_canny.runtime.compiler.launch import Memory
from taichi_canny.runtime.device import Device, GraphicsDevice, host_buffer
from taichi_canny.runtime.pool import Lease


def record_of(array: str) -> str:
    """The name of the kernel parameter that holds an array's strides."""
    return array.removesuffix("_words").removesuffix("_pairs") + "_at"


class Plan:
    def __init__(self, device: Device, label: str, operands: int) -> None:
        self.device, self.label = device, label
        self.spare_slots: list[Any] = []  # those after the operands'
        self.results: list[tuple[int, Kind | None, Spec]] = []  # without a kind, the slot is an `out`
        self.convert_numbers: Callable[..., int] | None = None
        self.uploaded_bytes = self.downloaded_bytes = 0
        self.borrows = False  # whether the operands must be kept alive until the work ends
        self.steps: list[Step | Launch | ContainerCopy] = []
        self._operands = operands
        self._scratch: dict[Place, dict[int, int]] = {Place.DEVICE: {}, Place.HOST: {}}  # slot -> bytes
        self._lent: list[tuple[Place | None, int]] = []
        self._free: list[tuple[Place | None, int]] = []
        self._tables: dict[int, np.ndarray] = {}
        self._unsent_tables: list[int] = []
        self._table_leases: list[Lease] = []
        self._runs: list[Step] = []

    def new_slot(self, base: int | None = None) -> int:
        self.spare_slots.append(base)
        return self._operands + len(self.spare_slots) - 1

    def scratch(
        self,
        shape: Sequence[int],
        dtype: str = "uint8",
        strides: Sequence[int] | None = None,
        place: Place = Place.DEVICE,
    ) -> View:
        """A view of private memory, with arbitrary contents."""
        strides = packed_strides(shape, range(len(shape)), ITEM_BYTES[dtype]) if strides is None else strides
        view = View(0, place, dtype, tuple(shape), tuple(strides))
        nbytes = -(-view.span // 4) * 4
        if place is Place.DEVICE:
            self.require_room(nbytes, "its working memory")
            nbytes = self.device.buffer_size(nbytes)
        slot = self._borrow(place)
        self._scratch[place][slot] = max(self._scratch[place].get(slot, 0), nbytes)
        return replace(view, slot=slot, offset=-view.bounds[0])

    def staging(self, source: View) -> View:
        """A host view as it will lie on the device, in the first of two slots that a step fills."""
        self.require_room(source.span, "an input")
        return replace(source, slot=self._borrow(None, 2), place=Place.DEVICE, offset=source.offset - source.bounds[0])

    def _borrow(self, place: Place | None, count: int = 1) -> int:
        loan = next((loan for loan in self._free if loan[0] is place), None)
        if loan:
            self._free.remove(loan)
        slot = loan[1] if loan else min(self.new_slot() for _ in range(count))
        self._lent.append((place, slot))
        return slot

    def mark(self) -> int:
        return len(self._lent)

    def release(self, mark: int) -> None:
        """Let later steps reuse the scratch that was taken since `mark`."""
        self._free = self._lent[mark:] + self._free
        del self._lent[mark:]

    def require_room(self, nbytes: int, what: str) -> None:
        if nbytes > self.device.max_buffer:
            raise ValueError(
                f"The image is too large for {self.label}: {what} takes {nbytes:,} bytes, and the limit "
                f"on {self.device.name} is {self.device.max_buffer:,}."
            )

    def table(self, values: np.ndarray) -> View:
        """Constants for kernels, as 32-bit words. Receipts do not count them."""
        words = np.ascontiguousarray(values).reshape(-1).view(np.uint32)
        self.require_room(words.nbytes, "a table")
        sent = isinstance(self.device, Transfers)
        slot = next((slot for slot, known in self._tables.items() if np.array_equal(known, words)), None)
        if slot is None:
            slot = self.new_slot(words.ctypes.data)
            self._tables[slot] = words
            if sent:
                self._unsent_tables.append(slot)
        return View(slot, Place.DEVICE if sent else Place.HOST, "uint32", words.shape, (4,))

    def word_at(self, address: int) -> View:
        """A word that kernels can reach, and that outlives the plan."""
        return View(self.new_slot(address), Place.DEVICE, "int32", (1,), (4,))

    @property
    def table_bytes(self) -> int:
        return sum(words.nbytes for words in self._tables.values())

    def takes_wide_stores(self, rows: View) -> bool:
        """Whether one-channel rows may be written 8 bytes at a time. Only memory of our own is known to suit that."""
        ours = rows.slot >= self._operands and self.device.grid.wide_stores
        return ours and rows.aligned_to(8, slice(-2)) and rows.shape[-2] * rows.itemsize % 8 == 0

    def memory(self, view: View) -> tuple[Memory, int]:
        """A kernel's array argument for a view, and the view's offset in it."""
        if isinstance(self.device, GraphicsDevice) and view.place is not Place.HOST:
            return Memory(view.slot), view.offset
        first, end = view.bounds
        start = first // 4 * 4
        return Memory(view.slot, start, -(-(end - start) // 4) * 4), view.offset - start

    def launch(
        self, kernel: Any, arguments: Mapping[str, Any], passes: Mapping[str, int], written: Sequence[View]
    ) -> None:
        """Add a launch. A `View` argument must be reachable, and brings its offset to the record named after it."""
        bound, moved = dict(arguments), [0, 0]
        for name, view in arguments.items():
            if isinstance(view, View):
                bound[name], offset = self.memory(view)
                if (record := record_of(name)) in arguments:
                    bound[record] = {**arguments[record], "offset": offset}
                if view.place is Place.HOST and view.slot not in self._tables:
                    moved[view in written] += view.span
        if isinstance(self.device, GraphicsDevice):
            self.uploaded_bytes += moved[0]
            self.downloaded_bytes += moved[1]
        self.steps.append(Launch(self.device, kernel, bound, passes, self.label, (moved[0], moved[1])))

    def seal(self) -> None:
        self._runs = [step.run if isinstance(step, Launch | ContainerCopy) else step for step in self.steps]
        self.unfinished = [  # the results that need more than filling
            (index, slot, kind, spec)
            for index, (slot, kind, spec) in enumerate(self.results)
            if kind is None or type(kind).deliver is not Kind.deliver
        ]
        self._device_scratch = list(self._scratch[Place.DEVICE].items())
        self._host_scratch = list(self._scratch[Place.HOST].items())
        self.passes = sum(len(step.passes) for step in self.steps if isinstance(step, Launch | ContainerCopy))

    def execute(self, slots: list[Any], numbers: int, into: receipt.Receipt | None) -> None:
        pool, taken, held = self.device.pool, [], []
        if self._unsent_tables:
            self._send_tables(slots)
        try:
            for slot, nbytes in self._device_scratch:
                buffer = pool.take(nbytes)
                taken.append(buffer)
                slots[slot] = buffer.handle
            for slot, nbytes in self._host_scratch:
                held.append(host_buffer(nbytes))
                slots[slot] = held[-1].handle
            if pool.overfull:  # only now, so that a call larger than the pool's limit still finds its buffers again
                pool.trim()
            if into is None:
                for run in self._runs:
                    run(slots, numbers)
            else:
                self._record(slots, numbers, into)
        finally:
            pool.returned.extend(taken[::-1])

    def _record(self, slots: list[Any], numbers: int, into: receipt.Receipt) -> None:
        for step in self.steps:
            if isinstance(step, Launch | ContainerCopy):
                step.record(slots, numbers, into)
            else:
                step(slots, numbers)
        into.uploaded_bytes += self.uploaded_bytes
        into.downloaded_bytes += self.downloaded_bytes
        into.scratch_bytes = max(into.scratch_bytes, sum(nbytes for _, nbytes in self._device_scratch))

    def _send_tables(self, slots: list[Any]) -> None:
        assert isinstance(self.device, Transfers)
        while self._unsent_tables:
            slot = self._unsent_tables[-1]
            words = self._tables[slot]
            lease = self.device.stage(words.ctypes.data, words.nbytes)
            slots[slot] = self.spare_slots[slot - self._operands] = lease.buffer.handle
            self._table_leases.append(lease)
            self._unsent_tables.pop()
