"""Turns a registered op into a function that takes TensorFlow's argument names as keywords."""

from __future__ import annotations

import collections
import inspect
import keyword
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import as_dims
from headrace.core.tensor import Tensor

_SHAPE_ATTRS = frozenset({"shape", "element_shape"})

# Where the Python function's keyword differs from the name in the op's definition.
_AXIS_NAMES = frozenset({"reduction_indices", "split_dim", "squeeze_dims"})
_KEYWORDS = {
    ("ExpandDims", "dim"): "axis",
    ("ReduceJoin", "reduction_indices"): "reduction_indices",
    ("Select", "t"): "x",
    ("Select", "e"): "y",
    ("Where", "input"): "condition",
}


def _keyword(op: Op, name: str) -> str:
    return _KEYWORDS.get((op.name, name), "axis" if name in _AXIS_NAMES else name)


def raw_function(op: Op) -> Callable[..., Any]:
    """The `tf.raw_ops` function for `op`."""
    defaults = {argument.name: REQUIRED for argument in op.signature.inputs} | op.attrs | {"name": None}
    defaults = {_keyword(op, name): default for name, default in defaults.items()}
    derived = _derived_attrs(op)
    output_names = [argument.name for argument in op.signature.outputs]
    record = collections.namedtuple(op.name, output_names, rename=True)  # type: ignore[misc]

    def function(*args: Any, **kwargs: Any) -> Any:
        if args:
            raise TypeError(f"tf.raw_ops.{op.name} only takes keyword arguments: {', '.join(defaults)}.")
        if unknown := kwargs.keys() - defaults.keys() - derived:
            raise TypeError(f"tf.raw_ops.{op.name} takes {', '.join(defaults)}, not {', '.join(unknown)}.")
        given = defaults | {key: value for key, value in kwargs.items() if value is not None}
        if missing := [key for key, value in given.items() if value is REQUIRED and key not in kwargs]:
            raise TypeError(f"tf.raw_ops.{op.name} is missing {', '.join(missing)}.")
        given = {key: None if value is REQUIRED else value for key, value in given.items()}
        attrs = {key: _attribute(op, key, given[_keyword(op, key)]) for key in op.attrs}
        inputs = _inputs(op, given)
        outputs = _group(op, op.apply(inputs, attrs, given["name"]), inputs, attrs)
        if not outputs:
            return None if context.graph is None else context.graph.nodes[-1]
        return outputs[0] if len(outputs) == 1 else record(*outputs)

    parameter = inspect.Parameter
    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Runs the op {op.name}. All arguments are keywords."
    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            parameter(key, parameter.KEYWORD_ONLY, default=parameter.empty if value is REQUIRED else value)
            for key, value in defaults.items()
            if not keyword.iskeyword(key) and not key.startswith("_")
        ]
    )
    return function


def _derived_attrs(op: Op) -> set[str]:
    """The attributes that follow from the inputs. They may be given, and are then checked."""
    inputs = op.signature.inputs
    names = {argument.type for argument in inputs} - {dtype.name for dtype in dtypes.ANY}
    return (names | {"N"} if any(argument.is_list for argument in inputs) else names) - op.attrs.keys()


def _attribute(op: Op, name: str, value: Any) -> Any:
    """`value` in the hashable form that the engine keeps attributes in."""
    if name in _SHAPE_ATTRS:
        return as_dims(value)
    if name.endswith("dense_shapes"):
        return tuple(as_dims([None if size == -1 else size for size in shape]) for shape in value)
    if isinstance(value, Tensor | np.generic) or (isinstance(value, np.ndarray) and name != "value"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple):
        return tuple(_attribute(op, name, item) for item in value)
    if name in op.signature.allowed or any(name == argument.type for argument in op.signature.outputs):
        return dtypes.as_dtype(value)
    return value.decode() if isinstance(value, bytes) else value


def _inputs(op: Op, given: dict[str, Any]) -> list[Any]:
    derived = _derived_attrs(op) & given.keys()
    flat: list[Any] = []
    for argument in op.signature.inputs:
        values = given[_keyword(op, argument.name)]
        if not argument.is_list:
            values = [values]
        elif not isinstance(values, list | tuple):
            raise TypeError(f"`{argument.name}` of tf.raw_ops.{op.name} must be a list, not {values!r}.")
        elif "N" in derived and given["N"] != len(values):
            raise ValueError(f"N is {given['N']}, but `{argument.name}` has {len(values)} tensors.")
        if argument.type in derived:
            stated = given[argument.type]
            types = stated if isinstance(stated, list | tuple) else [stated] * len(values)
            values = [convert_to_tensor(value, dtype) for value, dtype in zip(values, types, strict=True)]
        flat.extend(values)
    return flat


def _group(op: Op, tensors: Sequence[Tensor], inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    """The flat outputs, with an item for each output argument."""
    arguments = op.signature.outputs
    lists = sum(argument.is_list for argument in arguments)
    length = (len(tensors) - len(arguments)) // lists + 1 if lists else 0
    remaining = iter(tensors)
    if lists > 1:
        types = op.output_types(op.signature.convert(inputs), attrs)
        if all(type(each) is tuple for each in types):  # each list has a length of its own
            return [[next(remaining) for _ in each] for each in types]
    return [[next(remaining) for _ in range(length)] if a.is_list else next(remaining) for a in arguments]
