"""Kernel parameters that group 32-bit numbers, at the least cost to a launch."""

import struct
from types import SimpleNamespace
from typing import Any

import taichi as ti
from taichi._lib import core
from taichi.lang import impl
from taichi.lang.expr import Expr
from taichi.lang.struct import StructType

_FORMATS = {"i32": "<i", "u32": "<I", "f32": "<f"}


def bits_of(kind: Any, value: float) -> int:
    """A number as the 32 bits of its Taichi type. Taichi would wrap one that does not fit."""
    try:
        return int.from_bytes(struct.pack(_FORMATS[kind.to_string()], value), "little")
    except struct.error:
        raise ValueError(f"The image is too large: {value:,} does not fit a 32-bit index.") from None


class Record(StructType):
    """A struct parameter whose members are read where they are used. Pass it on to a `ti.func` as a template.

    Taichi copies an ordinary struct into variables first, which costs every launch an extra serial task. Setting
    each word costs too, so on CUDA and the CPU a word has 64 bits and carries two members.
    """

    def __init__(self, **fields: Any) -> None:
        self.fields = fields

    @property
    def per_word(self) -> int:
        return 2 if core.arch_uses_llvm(impl.current_cfg().arch) else 1

    @property
    def words(self) -> list[list[str]]:
        """The names of the members in each word, lowest first."""
        names, count = list(self.fields), self.per_word
        return [names[first : first + count] for first in range(0, len(names), count)]

    @property
    def members(self) -> dict[str, Any]:
        """What Taichi declares the parameter with."""
        return {names[0]: ti.u64 if self.per_word == 2 else ti.u32 for names in self.words}

    def from_taichi_object(self, argument: Any, path: tuple[int, ...] = ()) -> SimpleNamespace:
        members = {}
        for index, names in enumerate(self.words):
            word = Expr(core.make_get_element_expr(argument.ptr, (*path, index), core.DebugInfo("")))
            for place, name in enumerate(names):
                members[name] = ti.bit_cast(ti.cast(word >> 32 if place else word, ti.u32), self.fields[name])
        return SimpleNamespace(**members)
