"""TensorFlow 1's functions, where they do something other than their successors."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.shape import Dimension, as_dims, is_static
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import casts, control_flow, host, joining, shapes, sorting
from headrace.ops import gather as gathering
from headrace.ops.sparse import structure
from headrace.ops.sparse.tensor import SparseTensor
from headrace.transforms import symbolic
from headrace.transforms.sources import UnconnectedGradients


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


def boolean_mask(tensor: Any, mask: Any, name: str | None = "boolean_mask", axis: Any = None) -> Any:
    """`tf.boolean_mask`, with `name` before `axis`."""
    return gathering.boolean_mask(tensor, mask, axis, name)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Any:
    """`tf.gather`, with `name` before `axis`."""
    return gathering.gather(params, indices, validate_indices, axis, batch_dims, name)


def gather_nd(
    params: Any, indices: Any, name: str | None = None, batch_dims: int = 0, bad_indices_policy: str = ""
) -> Any:
    """`tf.gather_nd`, with `name` before `batch_dims`."""
    return gathering.gather_nd(params, indices, batch_dims, name, bad_indices_policy)


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", name: str | None = None, constant_values: Any = 0
) -> Tensor:
    """`tf.pad`, with `name` before `constant_values`."""
    return joining.pad(tensor, paddings, mode, constant_values, name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Any:
    """Like `tf.where`, but a vector `condition` chooses whole rows."""
    condition = convert_to_tensor(condition)
    if x is not None and condition.ndim == 1:
        rank = require_rank(convert_to_tensor(x))
        condition = shapes.reshape(condition, [-1] + [1] * (rank - 1))
    return gathering.where(condition, x, y, name)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """`tf.math.in_top_k`, with the predictions first."""
    return sorting.in_top_k(targets, predictions, k, name)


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


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """`tf.gradients`, with a placement hint that changes nothing on one device."""
    return symbolic.gradients(
        ys, xs, grad_ys, name, gate_gradients, aggregation_method, stop_gradients, unconnected_gradients
    )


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
