"""A public function under JAX's transforms: a callback that works in XLA's own buffers, on XLA's stream."""

from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from taichi_canny.interop import dlpack
from taichi_canny.interop.gpu_arrays import LentBuffer
from taichi_canny.interop.masked import MASKED
from taichi_canny.interop.placeholder import Placeholder
from taichi_canny.runtime import session
from taichi_canny.transforms.signature import PUBLIC, SEQUENCES, THRESHOLDS, Batched, Signature, with_batch_axis


def refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("out cannot be used while JAX traces: JAX arrays cannot be changed.")


def call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    signature = PUBLIC[name]
    named = signature.bind(arguments, options)
    if "out" not in named:
        raise TypeError(f"JAX cannot trace {name}, whose result is no JAX array of a known size. Call it outside jit.")
    refuse_out(named.pop("out"))
    for parameter, value in named.items():
        takes_array = signature.parameters[parameter].annotation is Any
        if isinstance(value, jax.Array):  # an option must be known now, and JAX raises if it is not
            named[parameter] = jax.lax.stop_gradient(value) if takes_array else np.asarray(value)
        elif parameter in THRESHOLDS and isinstance(value, (*SEQUENCES, np.ndarray)):
            named[parameter] = np.array(value, subok=True)  # not a JAX array, which would round it to float32
        elif takes_array and _jax_holds_exactly(value):
            named[parameter] = jax.numpy.asarray(value)
    return signature.as_returned(_batchable(signature, named))


def _jax_holds_exactly(value: Any) -> bool:
    """JAX has no masked arrays, and by default narrows 64 bits to 32."""
    is_plain = isinstance(value, np.ndarray) and not MASKED.accepts(value) and value.dtype.isnative
    return is_plain and jax.dtypes.canonicalize_dtype(value.dtype) == value.dtype


def _batchable(signature: Signature, named: dict[str, Any]) -> list[Any]:
    traced = [name for name, value in named.items() if isinstance(value, jax.Array)]
    fixed = {name: None if name in traced else value for name, value in named.items()}

    @jax.custom_batching.custom_vmap
    def apply(*arrays: Any) -> list[Any]:
        return _through_callback(signature, fixed, dict(zip(traced, arrays, strict=True)))

    @apply.def_vmap
    def apply_to_batch(size: int, are_batched: list[bool], *arrays: Any) -> tuple[list[Any], list[bool]]:
        # vmap hands on a NumPy batch as it came.
        given = dict(zip(traced, map(Batched, map(jax.numpy.asarray, arrays), are_batched), strict=True))
        given |= {name: Batched(fixed[name], False) for name in THRESHOLDS if isinstance(fixed.get(name), np.ndarray)}
        ordered = {name: given[name] for name in signature.names if name in given}
        results = _batchable(signature, with_batch_axis(fixed, ordered, size, _broadcast_to))
        return results, [True] * len(results)

    return apply(*(named[name] for name in traced))


def _broadcast_to(array: Any, shape: tuple[int, ...]) -> Any:
    return (np if isinstance(array, np.ndarray) else jax.numpy).broadcast_to(array, shape)


def _through_callback(signature: Signature, fixed: dict[str, Any], arrays: dict[str, Any]) -> list[Any]:
    if (first := signature.names[0]) not in arrays:  # the call would run, and not just plan, on the placeholders
        raise TypeError(
            f"{first} cannot be used while JAX traces {' and '.join(arrays)}: it must be a JAX array, or a plain NumPy "
            "array of a dtype that JAX has."
        )
    placeholders = {name: Placeholder(array.shape, array.dtype.name, None) for name, array in arrays.items()}
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in signature.results_of(fixed | placeholders)]

    def fill(context: Any, outs: list[Any], *buffers: Any) -> None:
        on_host = buffers[0].__dlpack_device__()[0] == dlpack.CPU
        lent = [np.asarray(each) if on_host else LentBuffer(each, context.stream) for each in (*buffers, *outs)]
        given, out = dict(zip(arrays, lent, strict=False)), lent[len(buffers) :]
        signature.function(**fixed | given, out=out[0] if len(out) == 1 else out)

    def through_host(*values: Any) -> list[Any]:
        return signature.results_of(fixed | dict(zip(arrays, map(np.asarray, values), strict=True)))

    assert session.device  # planning has started it
    if jax.default_backend() == "cpu" or session.device.cuda_ordinal is not None:
        return buffer_callback(fill, shapes)(*arrays.values())
    return jax.pure_callback(through_host, shapes, *arrays.values())
