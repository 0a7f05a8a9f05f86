"""Each public function as an operator, `torch.ops.taichi_canny.<name>`. Importing this module registers them.

An operator has the function's parameters, less `out`. Its `low` and `high` are numbers, and arrays of them go in
`low_per_image` and `high_per_image`. Sizes and other options that may be one number or several are lists. A `size`
that is a footprint goes to the operator's overload `footprint`, as a tensor.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.ma import MaskedArray
from PIL.Image import Image as Picture

from taichi_canny import api  # noqa: F401 (it fills PUBLIC, in a program that imports only this module)
from taichi_canny.interop.kind import dtype_name
from taichi_canny.interop.placeholder import Counted, Placeholder
from taichi_canny.interop.tracers import reading_tensors
from taichi_canny.planning import symbolic
from taichi_canny.transforms.signature import (
    PUBLIC,
    SEQUENCES,
    TAKE_FOOTPRINTS,
    THRESHOLDS,
    Batched,
    Signature,
    is_footprint,
    with_batch_axis,
)

NAMESPACE = "taichi_canny"
_PER_IMAGE = {f"{name}_per_image": name for name in THRESHOLDS}
# These parameters come last and have defaults, so that programs which were saved without them still load.
_OPTIONAL = {
    "canny": ("sigma",),
    "auto_thresholds": ("sigma", "mask"),
    "edge_points": ("sigma", "components"),
    **dict.fromkeys(TAKE_FOOTPRINTS, ("iterations",)),
}
_FOOTPRINT = ".footprint"
_NUMBERS = (int, float, np.generic, torch.SymInt, torch.SymFloat)
# For each type in a schema, Python's types that it holds unchanged.
_HELD = {"int": (int,), "SymInt": (int,), "float": (int, float), "Scalar": (int, float), "str": (str,)}


def _schema_type(name: str, parameter: Any) -> str:
    annotation = getattr(parameter.annotation, "__name__", None) if "[" not in str(parameter.annotation) else None
    text, optional = annotation or str(parameter.annotation), "?" * (parameter.default is None)
    if name in THRESHOLDS or name == "dtype":
        return "str" if name == "dtype" else "Scalar"
    if "[" in text:
        return ("float[]" if "float" in text else "SymInt[]") + optional
    return text.removesuffix(" | None").replace("Any", "Tensor") + optional


def _defaults(signature: Signature) -> dict[str, Any]:
    return {name: signature.defaults[name] for name in _OPTIONAL.get(signature.function.__name__, ())}


def _schema_types(signature: Signature) -> dict[str, str]:
    types = {name: _schema_type(name, each) for name, each in signature.parameters.items() if name != "out"}
    types |= {name: "Tensor?" for name, threshold in _PER_IMAGE.items() if threshold in types}
    return {name: types[name] for name in sorted(types, key=_defaults(signature).__contains__)}


_TYPES = {name: _schema_types(signature) for name, signature in PUBLIC.items() if name != "upload"}
_TYPES |= {name + _FOOTPRINT: _TYPES[name] | {"size": "Tensor"} for name in TAKE_FOOTPRINTS}


def _signature(name: str) -> Signature:
    return PUBLIC[name.removesuffix(_FOOTPRINT)]


def call(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A public function's call, while torch is tracing or batching."""
    signature = PUBLIC[name]
    named = signature.bind(arguments, options)
    overload = name + _FOOTPRINT if name in TAKE_FOOTPRINTS and is_footprint(named["size"]) else name
    if (wrong_type := _wrong_type(overload, named)) or not _fits_operator(overload, named):
        return without_operator(name, named, functools.partial(signature.function, **named), reason=wrong_type)
    return fill_traced(signature, signature.as_returned(_through_operator(overload, named)), named.get("out"))


def fill_traced(signature: Signature, returned: Any, out: Any) -> Any:
    """What the function returns if it is given `out`, from what it returned without."""
    if out is None:
        return returned
    targets, results = ([out], [returned]) if signature.result_count == 1 else (list(out), list(returned))
    for target, result in zip(targets, results, strict=True):
        if (target.shape, target.dtype) != (result.shape, result.dtype):
            raise TypeError("While torch traces, `out` must be a tensor of the result's shape and dtype.")
        target.copy_(result)
    return signature.as_returned(targets)


def _fits_operator(name: str, named: dict[str, Any]) -> bool:
    """Whether it is from tensors to tensors, with no tensor among the options, whose values a trace would fix."""
    if name not in _TYPES or not isinstance(named[_signature(name).names[0]], torch.Tensor):
        return False
    for parameter, value in named.items():
        if parameter == "out":
            fits = value is None or are_tensors(value)
        elif isinstance(value, (MaskedArray, Picture)):  # a tensor would lose the mask, or the mode
            fits = False
        elif parameter in THRESHOLDS or _TYPES[name][parameter].startswith("Tensor"):
            fits = isinstance(value, torch.Tensor) or not _holds_tensors(value)
        else:
            fits = not _holds_tensors(value)
        if not fits:
            return False
    return True


def _wrong_type(name: str, named: dict[str, Any]) -> str | None:
    """Says which option torch would refuse in its own words, or convert in silence, as it does `l2=2` to True."""
    for parameter, kind in _TYPES.get(name, {}).items():
        is_converted_by_us = kind.startswith("Tensor") or parameter == "dtype"
        if is_converted_by_us or (named[parameter] is None and kind.endswith("?")):
            continue
        if not all(_schema_holds(kind.rstrip("[]?"), item) for item in _flattened(named[parameter])):
            return f"{parameter} is {named[parameter]!r}, but its operator takes {kind.rstrip('?')}"
    return None


def _schema_holds(kind: str, value: Any) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    if value is not None and type(value) not in (bool, int, float, str):
        return True  # an array or a symbol, which `_fits_operator` judges
    return value in (False, True) if kind == "bool" else type(value) in _HELD[kind]


def are_tensors(value: Any) -> bool:
    return all(isinstance(item, torch.Tensor) for item in _flattened(value))


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(item, torch.Tensor) for item in _flattened(value))


def _flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flattened(item)] if isinstance(value, tuple | list) else [value]


@torch.compiler.disable
def without_operator(
    name: str, named: dict[str, Any], work: Callable[..., Any], *arguments: Any, reason: str | None = None
) -> Any:
    """torch.compile leaves its graph for this. Other tracers cannot, and would miss what it reads and writes."""
    is_recorded = torch._C._is_tracing() or torch.fx.experimental.proxy_tensor.get_proxy_mode()
    tensors = [item for item in _flattened([*named.values()]) if isinstance(item, torch.Tensor)]
    if (is_recorded and tensors) or any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        reason = reason or (
            "only an operation from tensors to tensors, whose options are plain numbers, whose thresholds are numbers "
            "or one tensor each, and that has no masked array or PIL image"
        )
        raise TypeError(f"torch cannot record or batch this call of {name}: {reason}.")
    with reading_tensors():
        return work(*arguments)


def _through_operator(name: str, named: dict[str, Any]) -> list[Any]:
    values = _signature(name).defaults | named
    for per_image, threshold in _PER_IMAGE.items():
        if isinstance(given := values.get(threshold), SEQUENCES):
            given = torch.tensor(list(given), dtype=torch.float64, device="cpu")
        if given is not None and not isinstance(given, _NUMBERS):
            values[per_image], values[threshold] = given, 0.0
    operands = [_as_operand(values.get(parameter), kind) for parameter, kind in _TYPES[name].items()]
    overloads = getattr(torch.ops.taichi_canny, name.removesuffix(_FOOTPRINT))
    results = (overloads.footprint if name.endswith(_FOOTPRINT) else overloads.default)(*operands)
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _as_operand(value: Any, kind: str) -> Any:
    if value is None:
        return None
    if kind.startswith("Tensor"):
        return _as_tensor(value).detach()
    if "[]" in kind:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return [_as_operand(item, "number") for item in _flattened(value)]
    if kind == "str" and not isinstance(value, str):  # a dtype
        return dtype_name(value) if isinstance(value, torch.dtype) else np.dtype(value).name
    return value.item() if isinstance(value, np.generic) else value


def _as_tensor(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, np.ndarray):
        value = value.copy()  # torch refuses a flipped array, and warns of a read-only one
    return torch.as_tensor(value, device="cpu")


def _named(name: str, operands: tuple[Any, ...]) -> dict[str, Any]:
    """The function's arguments again, from the operator's. torch leaves off those that have their defaults."""
    named = dict(zip(_TYPES[name], operands, strict=False))
    for parameter, value in named.items():
        if isinstance(value, list | tuple):
            named[parameter] = value[0] if len(value) == 1 else tuple(value)
    for per_image, threshold in _PER_IMAGE.items():
        if (array := named.pop(per_image, None)) is not None:
            named[threshold] = array
    return named


def _as_schema_has_them(name: str, results: list[Any]) -> Any:
    return results if _signature(name).choices else results[0] if len(results) == 1 else tuple(results)


def _run(name: str, *operands: Any) -> Any:
    with reading_tensors():
        results = _signature(name).results_of(_named(name, operands))
    return _as_schema_has_them(name, results)


def _fake(name: str, *operands: Any) -> Any:
    """The planner checks the example's sizes, and the results' shapes follow torch's symbols without any guard."""
    derivation, like = symbolic.Derivation(operator.index), operands[0]

    def stand_in(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            gpu = value.device.index if value.is_cuda else None
            return Placeholder(stand_in(tuple(value.shape)), dtype_name(value.dtype), gpu)
        if isinstance(value, torch.SymInt):
            return derivation.symbol(value, value.node.hint or 1)  # there is no hint for a data-dependent size
        return tuple(map(stand_in, value)) if isinstance(value, tuple) else value

    named = {key: stand_in(value) for key, value in _named(name, operands).items()}
    # No shape depends on a threshold, which may be symbolic.
    named |= {key: 0 for key in THRESHOLDS if key in named and type(named[key]) is not Placeholder}
    if name.endswith(_FOOTPRINT):  # nor on a footprint, whose cells are not known yet
        named["size"] = 1
    planned = _signature(name).results_of(named)
    count_of = functools.cache(lambda things: torch.library.get_ctx().new_dynamic_size())

    def as_torch_size(size: Any) -> Any:
        return count_of(size.things) + size.plus if isinstance(size, Counted) else derivation.follow(size)

    shapes = [[*map(as_torch_size, result.shape)] for result in planned]
    results = [
        like.new_empty(shape, dtype=getattr(torch, each.dtype)) for shape, each in zip(shapes, planned, strict=True)
    ]
    return _as_schema_has_them(name, results)


def _batched(name: str, info: Any, axes: tuple[Any, ...], *operands: Any) -> tuple[Any, Any]:
    if name in _DATA_DEPENDENT:
        raise TypeError(f"{name} cannot be batched by vmap, since its results differ in length. Pass it the batch.")
    if name.endswith(_FOOTPRINT) and axes[1] is not None:
        raise TypeError("size cannot be batched by vmap: one footprint serves all the images of a call.")
    paired = [
        Batched(value if axis is None else value.movedim(axis, 0), axis is not None)
        if isinstance(value, torch.Tensor)
        else value
        for value, axis in zip(operands, axes, strict=True)
    ]
    given = zip(_TYPES[name], paired, strict=False)
    tensors = {parameter: value for parameter, value in given if type(value) is Batched and parameter != "size"}
    arrays = {_PER_IMAGE.get(parameter, parameter): value for parameter, value in tensors.items()}
    results = _through_operator(
        name, with_batch_axis(_named(name, operands), arrays, info.batch_size, torch.broadcast_to)
    )
    return (results[0], 0) if len(results) == 1 else (tuple(results), (0,) * len(results))


# Every operation takes `out`, unless the length of its results depends on the pixels.
_DATA_DEPENDENT = {name for name in _TYPES if "out" not in _signature(name).parameters}


def _register(name: str) -> None:
    defaults = _defaults(_signature(name))
    parameters = ", ".join(
        f"{kind} {parameter}" + (f"={defaults[parameter]}" if parameter in defaults else "")
        for parameter, kind in _TYPES[name].items()
    )
    results = "Tensor[]" if _signature(name).choices else f"({', '.join(['Tensor'] * _signature(name).result_count)})"
    tags = [torch.Tag.dynamic_output_shape] if name in _DATA_DEPENDENT else []
    if tags or name.endswith(_FOOTPRINT):  # the host reads a count, or the cells
        tags.append(torch.Tag.cudagraph_unsafe)
    registered = torch.library.custom_op(
        f"{NAMESPACE}::{name}",
        functools.partial(_run, name),
        mutates_args=(),
        schema=f"({parameters}) -> {results}",
        tags=tags,
    )
    registered.register_fake(functools.partial(_fake, name))
    registered.register_vmap(functools.partial(_batched, name))


for _name in _TYPES:
    _register(_name)
