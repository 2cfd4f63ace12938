"""Ops that ask for a tensor's shape, or show the same elements in another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes, nest
from headrace.core.composite import CompositeTensor
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, from_array
from headrace.core.dtypes import ANY, INDEX, DType, as_dtype
from headrace.core.errors import Invalid, NotKnown
from headrace.core.graph import shape_or_handle
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape as Dims
from headrace.core.shape import TensorShape, as_dims, compatible, is_static, merge, refines
from headrace.core.static import normalize_axis, require_rank, static_value, value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, creation, extents

_QUERY: dict[str, Any] = {"attrs": {"out_type": dtypes.int32}, "differentiable": False, "out_type": INDEX}
_VIEW: dict[str, Any] = {"kernel_validates": True, "rearranges": True, "T": ANY}

Shape = Op("Shape(input: T) -> output: out_type", kernel_validates=True, T=ANY, **_QUERY)
Shape.shape(lambda x, out_type: (x.ndim,))
Shape.kernel(lambda x, out_type: np.array(x.shape, out_type.numpy))
Shape.known(lambda x, out_type: x._shape)

ShapeN = Op("ShapeN(input: T[]) -> output: out_type[]", T=ANY, **_QUERY)
ShapeN.composite(lambda *inputs, out_type: [shape_of(x, out_type) for x in inputs])

Size = Op("Size(input: T) -> output: out_type", T=ANY, **_QUERY)
Size.shape(lambda x, out_type: ())
Size.kernel(lambda x, out_type: np.array(x.size, out_type.numpy))
Size.known(lambda x, out_type: None if x._shape is None else extents.known_product(x._shape))

Rank = Op("Rank(input: T) -> output: int32", differentiable=False, T=ANY)
Rank.shape(lambda x: ())
Rank.kernel(lambda x: x.ndim)
Rank.known(lambda x: x.ndim)


def _query(op: Op, x: Tensor, name: str | None, **attrs: DType) -> Tensor:
    """Apply Shape, Size or Rank. A static answer is a constant, which does not keep `x` alive in a graph."""
    if context.graph is not None and op.known_rule is not None and is_static(x._shape):
        dtype = attrs.get("out_type", dtypes.int32)
        if dtype in INDEX and math.prod(x._shape) <= dtype.max:
            return from_array(np.array(op.known_rule(x, **attrs), dtype.numpy), dtype, name or op.name)
    return op(x, name=name, **attrs)


@dispatch.overloadable
def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The extents of `input`, as an integer vector.

    >>> tf.shape(tf.zeros([5, 3])).numpy()
    array([5, 3], dtype=int32)
    """
    return _query(Shape, convert_to_tensor(input), name, out_type=as_dtype(out_type or dtypes.int32))


def shape_n(input: Sequence[Any], out_type: Any = dtypes.int32, name: str | None = None) -> list[Tensor]:
    """The shape of each tensor in a list."""
    return [shape(x, out_type, name) for x in input]


@dispatch.overloadable
def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements in `input`."""
    return _query(Size, convert_to_tensor(input), name, out_type=as_dtype(out_type or dtypes.int32))


@dispatch.overloadable
def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes of `input`."""
    return _query(Rank, convert_to_tensor(input), name)


def shape_of(x: Tensor, dtype: DType = dtypes.int32) -> Tensor:
    """The shape of `x` as a vector: a constant if it is static."""
    if dtype is dtypes.int32 and is_static(x._shape):
        return extents.index_tensor(x._shape)
    return shape(x, dtype)


def dims(x: Tensor) -> list[Any]:
    """An int for each static extent of `x` and an int32 scalar tensor for each other. Needs the rank."""
    require_rank(x)
    return list(x._shape) if is_static(x._shape) else extents.elements(Shape(x))


def extent(x: Tensor, axis: Any) -> Any:
    """The extent of one axis of `x`: an int if it is static, else an int32 scalar tensor."""
    if x._shape is not None and not isinstance(axis, Tensor):
        if not -len(x._shape) <= axis < len(x._shape):
            raise ValueError(f"A tensor of shape {x.shape} has no axis {axis}.")
        if x._shape[axis] is not None:
            return x._shape[axis]
    return shape_of(x)[axis]


Reshape = Op("Reshape(tensor: T, shape: Tshape) -> output: T", Tshape=INDEX, **_VIEW)


def _resolve_reshape(source: Dims, wanted: tuple[Any, ...]) -> tuple[Any, ...]:
    if wanted.count(-1) > 1 or any(extent is not None and extent < -1 for extent in wanted):
        raise Invalid(f"the shape {list(wanted)} may hold one -1, and no other negative size.")
    result = tuple(None if extent == -1 else extent for extent in wanted)
    if not is_static(source) or result.count(None) > 1:
        return result
    given = [extent for extent in result if extent is not None]
    count, room = math.prod(source), math.prod(given)
    if None not in result:
        if count == room:
            return result
    elif room == 0 and -1 not in wanted:
        return result
    elif room or not count:
        if room == 0:  # any size would do, so the sizes that are not zero decide
            count, room = math.prod(filter(None, source)), math.prod(filter(None, given))
        if count % room == 0:
            return tuple(count // room if extent is None else extent for extent in result)
    raise Invalid(
        f"the {math.prod(source)} elements of shape {list(source)} do not fit the shape {list(wanted)}."
    )


@Reshape.shape
def _reshape_shape(x: Tensor, shape: Tensor) -> Dims:
    wanted = value_as_shape(shape)
    return None if wanted is None else _resolve_reshape(x._shape, wanted)


@Reshape.kernel
def _reshape_kernel(x: Array, shape: Array) -> Array:
    if shape.ndim > 1:
        raise ValueError
    wanted = shape.tolist() if shape.ndim else [shape.item()]
    if x.size and min(wanted, default=0) >= -1:
        return x.reshape(wanted)
    return x.reshape(_resolve_reshape(x.shape, tuple(wanted)))


def _restore_shape(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    """The gradient of every op that only changes the shape of its first input."""
    return [Reshape(cotangent, shape_of(call.inputs[0])), *[None] * (len(call.inputs) - 1)]


Reshape.gradient(_restore_shape)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1 to be worked out.

    >>> tf.reshape([1, 2, 3, 4, 5, 6], [-1, 3]).numpy()
    array([[1, 2, 3],
           [4, 5, 6]], dtype=int32)
    """
    return Reshape(tensor, extents.index_tensor(shape), name=name)


ExpandDims = Op("ExpandDims(input: T, dim: Tdim) -> output: T", Tdim=INDEX, **_VIEW)
ExpandDims.gradient(_restore_shape)


def _with_unit_axis(sizes: Sequence[Any], axis: int) -> tuple[Any, ...]:
    axis = normalize_axis(axis, len(sizes) + 1)
    return (*sizes[:axis], 1, *sizes[axis:])


@ExpandDims.shape
def _expand_dims_shape(x: Tensor, dim: Tensor) -> Dims:
    axis = extents.known_scalar(dim, "axis")
    if x._shape is None:
        return None
    return (None,) * (len(x._shape) + 1) if axis is None else _with_unit_axis(x._shape, axis)


@ExpandDims.kernel
def _expand_dims_kernel(x: Array, dim: Array) -> Array:
    return x.reshape(_with_unit_axis(x.shape, dim.item()))


@ExpandDims.composite
def _expand_dims_body(x: Tensor, dim: Tensor) -> Tensor:
    return reshape(x, _with_unit_axis(dims(x), extents.required_scalar(dim)))


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    """`input` with a new axis of size 1 at position `axis`.

    >>> tf.expand_dims([1, 2, 3], -1).shape
    TensorShape([3, 1])
    """
    if axis is None:
        raise ValueError("tf.expand_dims needs an axis, not None.")
    return ExpandDims(input, extents.index_tensor(axis), name=name)


Squeeze = Op("Squeeze(input: T) -> output: T", attrs={"squeeze_dims": ()}, **_VIEW)
Squeeze.gradient(_restore_shape)


def _kept_axes(sizes: Dims, squeeze_dims: tuple[int, ...]) -> list[int]:
    if sizes is None or (not squeeze_dims and None in sizes):
        raise NotKnown("Which axes have size 1 is not known while tracing.")
    dropped = {normalize_axis(axis, len(sizes)) for axis in squeeze_dims}
    for axis in dropped:
        if sizes[axis] not in (1, None):
            raise Invalid(f"axis {axis} of shape {list(sizes)} cannot be squeezed, as its size is not 1.")
    return [axis for axis, extent in enumerate(sizes) if (axis not in dropped if dropped else extent != 1)]


@Squeeze.shape
def _squeeze_shape(x: Any, squeeze_dims: tuple[int, ...]) -> Dims:
    return tuple(x._shape[axis] for axis in _kept_axes(x._shape, squeeze_dims))


@Squeeze.kernel
def _squeeze_kernel(x: Array, squeeze_dims: tuple[int, ...]) -> Array:
    return x.reshape([x.shape[axis] for axis in _kept_axes(x.shape, squeeze_dims)])


@Squeeze.composite
def _squeeze_body(x: Tensor, squeeze_dims: tuple[int, ...]) -> Tensor:
    sizes = dims(x)
    return reshape(x, [sizes[axis] for axis in _kept_axes(x._shape, squeeze_dims)])


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`input` without the given axes of size 1, or without all of them.

    >>> tf.squeeze(tf.zeros([1, 4, 1]), axis=0).shape
    TensorShape([4, 1])
    """
    axes = () if axis is None else (axis,) if isinstance(axis, int | np.integer) else axis
    return Squeeze(input, squeeze_dims=tuple(map(int, axes)), name=name)


Transpose = Op("Transpose(x: T, perm: Tperm) -> y: T", Tperm=INDEX, weight=Weight.LIGHT, **_VIEW)


@Transpose.shape
def _transpose_shape(x: Tensor, perm: Tensor) -> Dims:
    order = extents.known_vector(perm, "perm")
    if order is None or x._shape is None:
        count = x.ndim if order is None else len(order)
        return None if count is None else (None,) * count
    count = len(x._shape)
    axes = [normalize_axis(axis, count) for axis in order if axis is not None]
    if len(order) != count or len(set(axes)) != len(axes):
        raise Invalid(f"`perm` must name each of the {count} axes once, but is {list(order)}.")
    return tuple(None if axis is None else x._shape[axis] for axis in order)


@Transpose.kernel
def _transpose_kernel(x: Array, perm: Array) -> Array:
    if perm.ndim != 1:
        raise ValueError
    return x.transpose(perm.tolist())


@Transpose.gradient
def _transpose_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    perm = call.inputs[1]
    order = static_value(perm)
    if order is None:
        inverse = InvertPermutation(perm % arithmetic.maximum(size(perm, perm.dtype), 1))
    else:
        inverse = np.argsort(order % max(order.size, 1)).tolist()
    return [transpose(cotangent, inverse), None]


ConjugateTranspose = Op("ConjugateTranspose(x: T, perm: Tperm) -> y: T", T=ANY, Tperm=INDEX)
ConjugateTranspose.composite(lambda x, perm: transpose(x, perm, conjugate=True))


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """`a` with axis `perm[i]` as axis i, or with its axes reversed. May also conjugate.

    >>> tf.transpose(tf.zeros([2, 3, 5]), [2, 0, 1]).shape
    TensorShape([5, 2, 3])
    """
    a = convert_to_tensor(a)
    if perm is None:
        perm = creation.range(rank(a) - 1, -1, -1) if a.ndim is None else tuple(range(a.ndim))[::-1]
    if conjugate and a.dtype.is_complex:
        a = casts.conj(a)
    return Transpose(a, extents.index_tensor(perm), name=name)


InvertPermutation = Op("InvertPermutation(x: T) -> y: T", differentiable=False, T=INDEX)


@InvertPermutation.shape
def _invert_permutation_shape(x: Tensor) -> Dims:
    if not compatible(x._shape, (None,)):
        raise Invalid(f"a permutation must be a vector, but this has shape {x.shape}.")
    return x._shape or (None,)


@InvertPermutation.kernel
def _invert_permutation_kernel(x: Array) -> Array:
    inverse = np.argsort(x)
    if not np.array_equal(x[inverse], np.arange(x.size)):
        raise Invalid(f"{x} is not a permutation: it must hold each of 0 to {x.size - 1} once.")
    return inverse


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """The permutation `y` for which `y[x[i]] == i`."""
    return InvertPermutation(x, name=name)


def broadcast_shapes(a: Dims, b: Dims) -> Dims:
    """The shape to which both broadcast. Raises `Invalid` if there is none."""
    if a is None or b is None:
        return None
    if a == b or not b:
        return a
    result = []
    for x, y in zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b):
        if x != y and x not in (1, None) and y not in (1, None):
            raise Invalid(
                f"the shapes {list(a)} and {list(b)} do not broadcast: "
                "aligned at their ends, each pair of sizes must be equal or hold a 1."
            )
        result.append(y if x == 1 or (x is None and y != 1) else x)
    return tuple(result)


BroadcastTo = Op("BroadcastTo(input: T, shape: Tidx) -> output: T", rearranges=True, T=ANY, Tidx=INDEX)
BroadcastTo.kernel(lambda x, shape: np.broadcast_to(x, shape.tolist()))
BroadcastTo.gradient(lambda call, cotangent: [arithmetic.unbroadcast(cotangent, call.inputs[0]), None])


@BroadcastTo.shape
def _broadcast_to_shape(x: Tensor, shape: Tensor) -> Dims:
    wanted = extents.known_vector(shape, "shape")
    extents.check_sizes(wanted or (), "shape")
    if wanted is None or not x._shape:
        return wanted
    needed = (None,) * (len(wanted) - len(x._shape)) + tuple(None if n == 1 else n for n in x._shape)
    if not compatible(needed, wanted):
        raise Invalid(f"the shape {list(x._shape)} does not broadcast to {list(wanted)}.")
    return merge(needed, wanted)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """`input` repeated along new leading axes and its axes of size 1, to fill `shape`."""
    return BroadcastTo(input, extents.index_tensor(shape), name=name)


BroadcastArgs = Op("BroadcastArgs(s0: T, s1: T) -> r0: T", differentiable=False, T=INDEX)
BroadcastArgs.kernel(lambda s0, s1: broadcast_shapes(tuple(s0.tolist()), tuple(s1.tolist())))


@BroadcastArgs.known
def _broadcast_args_known(s0: Tensor, s1: Tensor) -> Dims:
    return broadcast_shapes(extents.known_vector(s0, "shape_x"), extents.known_vector(s1, "shape_y"))


@BroadcastArgs.shape
def _broadcast_args_shape(s0: Tensor, s1: Tensor) -> Dims:
    known = _broadcast_args_known(s0, s1)
    return (None if known is None else len(known),)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """The shape vector to which two shape vectors broadcast."""
    return BroadcastArgs(shape_x, shape_y)


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    """The TensorShape to which two TensorShapes broadcast."""
    try:
        return TensorShape(broadcast_shapes(as_dims(shape_x), as_dims(shape_y)))
    except Invalid as error:
        raise ValueError(f"tf.broadcast_static_shape: {error}") from None


Identity = Op("Identity(input: T) -> output: T", **_VIEW)
Identity.shape(shape_or_handle)
Identity.kernel(lambda x: x)


@Identity.gradient
def _pass_on(call: Call, cotangent: Any) -> list[Any]:
    return [cotangent]


_pass_on.accepts_slices = True  # type: ignore[attr-defined]

IdentityN = Op("IdentityN(input: T[]) -> output: T[]")
IdentityN.composite(lambda *inputs: [Identity(x) for x in inputs])

StopGradient = Op("StopGradient(input: T) -> output: T", differentiable=False, **_VIEW)
StopGradient.shape(shape_or_handle)
StopGradient.kernel(lambda x: x)


def _on_components(op: Op, value: Any, name: str | None) -> Any:
    if isinstance(value, CompositeTensor) and not hasattr(value, "assign"):
        return nest.map_structure(
            lambda part: None if part is None else op(part, name=name), value, expand_composites=True
        )
    return op(value, name=name)


def identity(input: Any, name: str | None = None) -> Any:
    """A new tensor with the value that `input` has now."""
    return _on_components(Identity, input, name)


def identity_n(input: Sequence[Any], name: str | None = None) -> list[Tensor]:
    """A new tensor for each in a list."""
    return IdentityN(*input, name=name)


def guarantee_const(input: Any, name: str | None = None) -> Tensor:
    """`input` itself. The promise that it is constant is a hint that the compiler does not need."""
    return identity(input, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Any:
    """The value of `input`, which gradients treat as a constant."""
    return _on_components(StopGradient, input, name)


EnsureShape = Op("EnsureShape(input: T) -> output: T", attrs={"shape": REQUIRED}, rearranges=True, T=ANY)
EnsureShape.kernel(lambda x, shape: x)
EnsureShape.gradient(_pass_on)


@EnsureShape.shape
def _ensure_shape_shape(x: Tensor, shape: Dims) -> Any:
    if not compatible(x._shape, shape):
        raise Invalid(f"the shape {x.shape} is not compatible with the expected {TensorShape(shape)}.")
    return x.handle_data or merge(x._shape, shape)


@EnsureShape.composite
def _ensure_shape_body(x: Tensor, shape: Dims) -> Tensor:
    if not refines(x._shape, shape):
        raise NotKnown("The shape can only be checked when the graph runs.")
    return Identity(x)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, known from here on to have `shape`. Raises, at the latest when it runs, if it has not."""
    return EnsureShape(x, shape=as_dims(shape), name=name)
