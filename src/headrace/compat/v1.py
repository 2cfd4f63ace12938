"""TensorFlow 1's functions, where they do something other than their successors."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.shape import Dimension, as_dims, is_static
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, control_flow, host, shapes
from headrace.ops import gather as gathering
from headrace.ops.sparse import structure
from headrace.ops.sparse.tensor import SparseTensor


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor of the current graph that has a dtype and a shape, but no value."""
    if context.graph is None:
        raise RuntimeError(
            "A placeholder can only be made inside a graph. Use `with tf.Graph().as_default():`, call "
            "tf.compat.v1.disable_eager_execution() first, or pass the value to a tf.function."
        )
    return context.graph.placeholder(as_dtype(dtype), as_dims(shape), name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """A sparse tensor whose components are placeholders."""
    dims = as_dims(shape)
    rank = None if dims is None else len(dims)
    values = placeholder(dtype, [None], name and f"{name}/values")
    indices = placeholder(dtypes.int64, [None, rank], name and f"{name}/indices")
    if is_static(dims):
        return SparseTensor(indices, values, convert_to_tensor(dims, dtypes.int64))
    result = SparseTensor(indices, values, placeholder(dtypes.int64, [rank], name and f"{name}/shape"))
    result.set_shape(dims)
    return result


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor that is `input` unless it is fed."""
    from headrace.ops.legacy.others import PlaceholderWithDefault

    return PlaceholderWithDefault(input, shape=as_dims(shape), name=name)


def Print(
    input_: Any,
    data: Any,
    message: str | None = None,
    first_n: int | None = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`input_`, once the first elements of each of `data` are on standard error, for the `first_n` runs."""
    shown, runs = 3 if summarize is None else summarize, itertools.count()

    def show(tensors: list[Tensor]) -> list[Tensor]:
        if first_n is None or first_n < 0 or next(runs) < first_n:
            sys.stderr.write(f"{message or ''}{''.join(_first_elements(x, shown) for x in tensors)}\n")
        return []

    host.PyFunc(*data, token=show, Tout=())
    with control_flow.control_dependencies([control_flow.last_node()] if context.graph else []):
        return shapes.identity(input_, name)


def _first_elements(tensor: Tensor, count: int) -> str:
    elements = tensor._storage.flat[: None if count < 0 else count]
    words = [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in elements]
    return f"[{' '.join(words)}{'...' if len(words) < tensor._storage.size else ''}]"


def dimension_value(dimension: Any) -> int | None:
    """An entry of a shape as an int or None, even if it is a `Dimension`."""
    return dimension.value if isinstance(dimension, Dimension) else dimension


def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None
) -> Any:
    """`ref.assign(value)`."""
    return ref.assign(value, name=name)


def assign_add(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """`ref.assign_add(value)`."""
    return ref.assign_add(value, name=name)


def assign_sub(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
    """`ref.assign_sub(value)`."""
    return ref.assign_sub(value, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """Like `tf.where`, but a vector `condition` chooses whole rows."""
    condition = convert_to_tensor(condition)
    if x is not None and condition.ndim == 1:
        rank = require_rank(convert_to_tensor(x))
        condition = shapes.reshape(condition, [-1] + [1] * (rank - 1))
    return gathering.where(condition, x, y, name)


def cond(
    pred: Any,
    true_fn: Any = None,
    false_fn: Any = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Any = None,
    fn2: Any = None,
) -> Any:
    """Like `tf.cond`, but without `strict` a list or tuple of one result is unwrapped."""
    result = control_flow.cond(pred, true_fn or fn1, false_fn or fn2, name)
    return result[0] if not strict and type(result) in (list, tuple) and len(result) == 1 else result


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Like `tf.while_loop`, but without `return_same_structure` a lone loop variable is unwrapped."""
    result = control_flow.while_loop(
        cond, body, loop_vars, shape_invariants, parallel_iterations, back_prop, swap_memory,
        maximum_iterations, name,
    )  # fmt: skip
    is_lone = len(loop_vars) == 1 and isinstance(result, list | tuple)
    return result[0] if is_lone and not return_same_structure else result


def sparse_concat(
    axis: Any,
    sp_inputs: Any,
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: Any = None,
    expand_nonconcat_dims: bool | None = None,
) -> SparseTensor:
    """`tf.sparse.concat`, with its older parameters."""
    axis = concat_dim if axis is None else axis
    return structure.concat(axis, sp_inputs, bool(expand_nonconcat_dim or expand_nonconcat_dims), name)


def scatter_update(ref: Any, indices: Any, updates: Any, use_locking: bool = True, name: Any = None) -> Any:
    """Replace the rows of a variable at `indices`."""
    return ref.scatter_update(_rows(ref, indices, updates), name=name)


def scatter_add(ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: Any = None) -> Any:
    """Add to the rows of a variable at `indices`."""
    return ref.scatter_add(_rows(ref, indices, updates), name=name)


def scatter_sub(ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: Any = None) -> Any:
    """Subtract from the rows of a variable at `indices`."""
    return ref.scatter_sub(_rows(ref, indices, updates), name=name)


def _rows(variable: Any, indices: Any, updates: Any) -> IndexedSlices:
    return IndexedSlices(convert_to_tensor(updates, variable.dtype), convert_to_tensor(indices))


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` as in Python 2, which rounds down for integers."""
    x = convert_to_tensor(x)
    return (arithmetic.floordiv if x.dtype.is_integer else arithmetic.divide)(x, y, name)


def to_double(x: Any, name: str = "ToDouble") -> Tensor:
    """`x` as float64."""
    return casts.cast(x, dtypes.float64, name)


def to_float(x: Any, name: str = "ToFloat") -> Tensor:
    """`x` as float32."""
    return casts.cast(x, dtypes.float32, name)


def to_int32(x: Any, name: str = "ToInt32") -> Tensor:
    """`x` as int32."""
    return casts.cast(x, dtypes.int32, name)


def to_int64(x: Any, name: str = "ToInt64") -> Tensor:
    """`x` as int64."""
    return casts.cast(x, dtypes.int64, name)


def py_func(func: Any, inp: Any, Tout: Any, stateful: bool = True, name: str | None = None) -> Any:
    """`tf.numpy_function`."""
    return host.numpy_function(func, inp, Tout, stateful, name)


def enable_resource_variables() -> None:
    """Nothing to do: all variables are resource variables."""


def enable_v2_tensorshape() -> None:
    """Nothing to do: a shape's entries are always ints or None."""


def tf_record_iterator(path: Any, options: Any = None) -> Any:
    """The records of a TFRecord file. `options` is a `TFRecordOptions` or the name of a compression."""
    from headrace.wire import files, records

    return records.read(path, files.check_compression(getattr(options, "compression_type", options)))
