"""Kernel parameters that group scalars, at no cost to the launch."""

from types import SimpleNamespace
from typing import Any

from taichi._lib import core
from taichi.lang.expr import Expr
from taichi.lang.struct import StructType


class Record(StructType):
    """A struct parameter whose members are read where they are used.

    Taichi copies an ordinary struct into variables first, which costs every launch an extra serial task.
    Pass a record on to a `ti.func` as a template.
    """

    def from_taichi_object(self, argument: Any, path: tuple[int, ...] = ()) -> SimpleNamespace:
        members = {
            name: Expr(core.make_get_element_expr(argument.ptr, (*path, index), core.DebugInfo("")))
            for index, name in enumerate(self.members)
        }
        return SimpleNamespace(**members)
