"""A running Taichi, whether this package started it or the program did."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from taichi_canny.runtime.compiler import tracing
from taichi_canny.runtime.compiler.address_space import far_gaps_closed
from taichi_canny.runtime.kernel import Array, Kernel, Variant

NUMPY_TYPES: dict[str | None, np.dtype] = {
    "u8": np.dtype(np.uint8),
    "u16": np.dtype(np.uint16),
    "u32": np.dtype(np.uint32),
    "f64": np.dtype(np.float64),
}


class TaichiRuntime:
    def __init__(self, owner: Any) -> None:
        # Taichi's Python-side runtime. Its `prog` is never stored here: that would delay its teardown past a reset.
        self.owner = owner
        config = owner.prog.config()
        self.backend: str = "cpu" if config.arch.name in ("x64", "arm64") else config.arch.name
        self.cpu_threads: int = config.cpu_max_num_threads
        try:
            self.cache_folder: bytes = config.offline_cache_file_path.encode()
        except UnicodeDecodeError as error:  # see `spelled_for_taichi`
            self.cache_folder = error.object
        self.checks_bounds: bool = config.check_out_of_bound
        # Taichi's bounds checks and its profiler work only in its own launches.
        self.watches_launches: bool = config.debug or config.check_out_of_bound or config.kernel_profiler
        self.kernels: dict[Hashable, tuple[Any, Any]] = {}  # each traced, and compiled
        self.loaded: set[Hashable] = set()
        self.before_exit: list[Callable[[], None]] = []  # called after the program's last `atexit` callback

    @property
    def has_ended(self) -> bool:
        return self.owner.prog is None

    def compiled(self, variant: Variant) -> tuple[Any, Any]:
        if variant not in self.kernels:
            kernel = variant.kernel
            constants = dict(zip(kernel.constants, variant.constants, strict=True))
            examples = [
                np.zeros(1, NUMPY_TYPES[variant.dtype_of(kind)]) if isinstance(kind, Array) else constants.get(name)
                for name, kind in kernel.parameters.items()
            ]
            self.compile(variant, kernel, examples, simd=self.backend == "cpu" and constants["grid"].simd)
        return self.kernels[variant]

    def compile(self, key: Hashable, kernel: Kernel, examples: list[Any], simd: bool = False) -> None:
        self.kernels[key] = tracing.compile_kernel(self.owner, kernel, examples, simd)

    def load(self, variant: Variant) -> None:
        """Have Taichi finish compiling a variant now, by launching it over no items."""
        if variant not in self.loaded:
            traced, compiled = self.compiled(variant)
            with self.loading(variant):
                self.owner.prog.launch_kernel(compiled, traced.make_launch_context())

    @contextlib.contextmanager
    def loading(self, key: Hashable) -> Iterator[None]:
        """Around a launch that may be a kernel's first, at which Taichi finishes compiling it."""
        is_linked_here = self.backend == "cpu" and key not in self.loaded
        with far_gaps_closed() if is_linked_here else contextlib.nullcontext():
            yield
        self.loaded.add(key)

    def synchronize(self) -> None:
        self.owner.prog.synchronize()  # `ti.sync` would also close the program's pending fields

    def new_buffer(self, nbytes: int) -> Any:
        """Unlike `ti.ndarray`, this neither fills the buffer nor waits, and leaves the freeing to `free_buffer`."""
        from taichi._lib import core

        return self.owner.prog.create_ndarray(
            core.DataType_u32, (nbytes // 4,), layout=core.Layout.NULL, zero_fill=False, dbg_info=core.DebugInfo("")
        )

    def free_buffer(self, buffer: Any) -> None:
        self.owner.prog.delete_ndarray(buffer)

    def ensure_field_tree(self) -> None:
        """On Vulkan and Metal, a kernel that was cached beside a tree of fields crashes a runtime that has none."""
        if self.owner.prog.get_snode_tree_size() == 0:
            sys.modules["taichi"].FieldsBuilder().finalize(raise_warning=False)

    def before_reset(self, prepare: Callable[[], None]) -> None:
        """Call `prepare` first when `ti.init` or `ti.reset` ends this runtime."""
        clear = self.owner.clear

        def prepare_and_clear() -> None:
            prepare()
            clear()

        self.owner.clear = prepare_and_clear

    def before_end(self, prepare: Callable[[], None]) -> None:
        """Call `prepare` first, whether a reset or the program's exit ends this runtime."""
        self.before_reset(prepare)
        self.before_exit.append(prepare)

    def abandon(self) -> None:
        """In a forked child, where tearing the runtime down would wait for threads that do not exist."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.owner.prog))
        self.before_exit.clear()
        libc = ctypes.CDLL(None)
        if self.backend == "vulkan" and hasattr(libc, "on_exit"):
            libc.on_exit(libc._exit, None)  # after Python's clean-up, and before the driver's, which would crash


_latest: TaichiRuntime | None = None


def running() -> TaichiRuntime | None:
    global _latest
    owner = getattr(sys.modules["taichi.lang.impl"], "pytaichi", None) if "taichi.lang.impl" in sys.modules else None
    if owner is None or owner.prog is None:
        return None
    if _latest is None or _latest.owner is not owner:
        _latest = TaichiRuntime(owner)
    return _latest
