"""Checks and conversions for the arguments of `Dataset`'s methods."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, TypeSpec
from headrace.core.static import partial_value, static_value
from headrace.core.tensor import Tensor
from headrace.data import shuffling, structure
from headrace.data.functions import Function
from headrace.data.staging import Scalar
from headrace.function.autograph.conversion import call_converted
from headrace.ops import casts, creation


def flag(value: Any, name: str) -> Scalar:
    """A boolean argument."""
    return Scalar(value if isinstance(value, Tensor) else bool(value), name, dtypes.bool_)


def _encoded(path: Any) -> Any:
    """Names need not be UTF-8, as other strings must."""
    return os.fsencode(path) if isinstance(path, str | os.PathLike) else path


def path(value: Any, name: str) -> Scalar:
    """A file's or folder's name."""
    return Scalar(_encoded(value), name, dtypes.string)


def paths(value: Any, name: str) -> Tensor:
    """One or more names of files, as a string tensor."""
    names = nest.map_structure(_encoded, value)
    tensor = convert_to_tensor(names, dtype_hint=dtypes.string)
    if tensor.dtype is not dtypes.string:
        raise TypeError(f"`{name}` must be strings, not {tensor.dtype.name}.")
    return tensor


def seeds(seed: Any) -> tuple[Scalar, Scalar]:
    """The two seeds of a random dataset. Its own may be a tensor that has no value yet."""
    is_late = isinstance(seed, Tensor) and static_value(seed) is None
    if isinstance(seed, Tensor) and not is_late:
        seed = static_value(seed)
    first, second = shuffling.seeds_for(1 if is_late else seed)
    return Scalar(first, "seed"), Scalar(
        casts.cast(seed, dtypes.int64) % (2**31 - 1) if is_late else second, "seed"
    )


def batch_size(size: Any, drop_remainder: Any) -> tuple[Scalar, Scalar, int | None]:
    """Both as arguments of a stage, and the size of every batch if that is certain."""
    count, drops = Scalar(size, "batch_size"), flag(drop_remainder, "drop_remainder")
    value = static_value(count.tensor) if static_value(drops.tensor) else None
    return count, drops, None if value is None or value < 0 else int(value)


def scalar_function(function: Callable[..., Any], spec: Any, what: str, dtype: DType) -> Function:
    """A traced function that must return one scalar of `dtype`."""
    traced = Function(function, spec, what)
    found = traced.output_spec
    if not isinstance(found, TypeSpec) or not TensorSpec((), dtype).is_compatible_with(found):
        raise ValueError(f"{what} must return a scalar of {dtype.name}, but returns {found}.")
    return traced


def stateful_function(
    function: Callable[..., Any], state_spec: Any, spec: Any, what: str, has_output: bool
) -> tuple[Function, Any]:
    """A function of a state and an element, and a spec for the state that is loose enough for all steps."""
    while True:
        traced = Function(function, (state_spec, spec), what)
        found = traced.output_spec
        if has_output:
            if not isinstance(found, tuple) or len(found) != 2:
                raise TypeError(f"{what} must return a pair of the new state and an element, not {found}.")
            found = found[0]
        loosened = structure.common_spec(
            [state_spec, found], f"The first state and the one that {what} returns"
        )
        if loosened == state_spec:
            return traced, state_spec
        state_spec = loosened


def generator_spec(output_types: Any, output_shapes: Any, output_signature: Any) -> Any:
    """The element spec that the arguments of `from_generator` describe."""
    if output_signature is not None:
        if output_types is not None or output_shapes is not None:
            raise TypeError(
                "Pass either `output_signature`, or `output_types` and `output_shapes`, not both."
            )
        for leaf in structure.leaves(output_signature):
            if not isinstance(leaf, TypeSpec):
                raise TypeError(
                    f"`output_signature` must be tf.TypeSpecs in tuples and dicts, but has {leaf!r}."
                )
        return output_signature
    if output_types is None:
        raise TypeError("from_generator needs `output_signature`, such as tf.TensorSpec([None], tf.float32).")
    types = structure.leaves(output_types)
    shapes = [None] * len(types)
    if output_shapes is not None:
        shapes = structure.leaves_like(output_types, output_shapes, "`output_shapes`")
    return nest.pack_sequence_as(output_types, list(map(TensorSpec, shapes, types)))


def padding(spec: Any, padded_shapes: Any, padding_values: Any) -> tuple[Any, list[Tensor], list[Tensor]]:
    """The spec of a padded element; and for each leaf its shape, with -1 for the longest, and its filling."""
    leaves = nest.flatten(spec)
    for leaf in leaves:
        if not isinstance(leaf, TensorSpec):
            raise TypeError(f"padded_batch takes only dense tensors, not {leaf}. Use batch or ragged_batch.")
    shapes = [leaf.shape for leaf in leaves]
    if padded_shapes is not None:
        shapes = structure.leaves_like(spec, padded_shapes, "`padded_shapes`")
    fills = [padding_values] * len(leaves)
    if nest.is_nested(padding_values):
        fills = structure.leaves_like(spec, padding_values, "`padding_values`")
    targets = list(map(_padded_shape, leaves, shapes))
    padded = [TensorSpec(static, leaf.dtype) for leaf, (static, _) in zip(leaves, targets)]
    return nest.pack_sequence_as(spec, padded), [t for _, t in targets], list(map(_filling, leaves, fills))


def _padded_shape(leaf: TensorSpec, shape: Any) -> tuple[TensorShape, Tensor]:
    if isinstance(shape, list | tuple | TensorShape) and (not isinstance(shape, TensorShape) or shape):
        shape = [-1 if size is None else size for size in shape]
    elif shape is None or isinstance(shape, TensorShape):
        raise ValueError("padded_batch must know each tensor's rank. Pass `padded_shapes`, such as [None].")
    elif isinstance(shape, int):
        shape = [shape]
    tensor = convert_to_tensor(shape, dtype_hint=dtypes.int64)
    sizes = partial_value(tensor) if tensor.dtype in dtypes.INDEX else None
    if sizes is None or sizes.ndim != 1:
        raise ValueError(f"A padded shape must be a vector of integers of known length, not {tensor!r}.")
    static = TensorShape([None if size is None or size < 0 else size for size in sizes.tolist()])
    pairs = zip(leaf.shape, static) if leaf.shape else ()
    if leaf.shape.rank not in (None, static.rank) or any(a and b is not None and a > b for a, b in pairs):
        raise ValueError(f"A tensor of shape {leaf.shape} cannot be padded to {static}.")
    return static, tensor


def _filling(leaf: TensorSpec, value: Any) -> Tensor:
    if value is None:
        return creation.zeros((), leaf.dtype)
    tensor = convert_to_tensor(value)
    if tensor._shape:
        raise ValueError(f"A padding value must be a scalar, but has shape {tensor.shape}.")
    if tensor.dtype is not leaf.dtype:
        raise TypeError(
            f"The padding value {value!r} is {tensor.dtype.name}, but pads tensors of {leaf.dtype.name}. "
            f"Pass tf.constant(value, tf.{leaf.dtype.name})."
        )
    return tensor


def known(argument: Scalar, what: str) -> Any:
    """The Python value of an argument that is needed now, even while tracing."""
    value = static_value(argument.tensor)
    if value is None:
        raise ValueError(f"{what} must be known while tracing. Pass a Python value.")
    return value.item()


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function with AutoGraph applied, for a function of ours to call while it is traced."""
    return functools.partial(call_converted, function)
