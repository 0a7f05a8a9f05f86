"""A `Record` as a Taichi type."""

from types import SimpleNamespace
from typing import Any

import taichi as ti
from taichi._lib import core
from taichi.lang import impl
from taichi.lang.expr import Expr
from taichi.lang.struct import StructType

from taichi_canny.runtime.kernel import Record


class RecordType(StructType):
    """A struct parameter whose members are read where they are used.

    Taichi copies an ordinary struct into variables first, which costs every launch an extra serial task. Setting
    each word costs too, so on CUDA and the CPU a word has 64 bits and carries two members.
    """

    def __init__(self, record: Record) -> None:
        self._types = {name: getattr(ti, number.taichi_type) for name, number in record.members.items()}

    @property
    def _per_word(self) -> int:
        return 2 if core.arch_uses_llvm(impl.current_cfg().arch) else 1

    @property
    def members(self) -> dict[str, Any]:
        """What Taichi declares the parameter with: a word for each name."""
        return dict.fromkeys(list(self._types)[:: self._per_word], ti.u64 if self._per_word == 2 else ti.u32)

    def from_taichi_object(self, argument: Any, path: tuple[int, ...] = ()) -> SimpleNamespace:
        members = {}
        for position, (name, kind) in enumerate(self._types.items()):
            index, is_upper = divmod(position, self._per_word)
            word = Expr(core.make_get_element_expr(argument.ptr, (*path, index), core.DebugInfo("")))
            members[name] = ti.bit_cast(ti.cast(word >> 32 if is_upper else word, ti.u32), kind)
        return SimpleNamespace(**members)
