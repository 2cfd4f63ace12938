"""The routine rules that elementwise ops share. It imports no op family, so all may use it while loading."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import HALVES, DType
from headrace.core.op import OPS, Call, Op, Weight
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor

Kernel = Callable[..., Any]
Cotangents = list[Tensor | None]

_HALF_TYPES = frozenset(dtype.numpy for dtype in HALVES)


def widened(array: Array) -> Array:
    """`array` in float32 if it is in half precision, else as it is."""
    return array.astype(np.float32) if array.dtype in _HALF_TYPES else array


def same_shape(x: Tensor, **attrs: Any) -> Shape:
    """The shape rule of an op that maps one tensor."""
    return x._shape


def broadcast_shape(*operands: Tensor, **attrs: Any) -> Shape:
    """The shape rule of an op that broadcasts all of its inputs together."""
    from headrace.ops import shapes

    shape = operands[0]._shape
    for operand in operands[1:]:
        shape = shapes.broadcast_shapes(shape, operand._shape)
    return shape


def elementwise_op(signature: str, kernel: Kernel | None = None, **options: Any) -> Op:
    """An op that broadcasts its inputs. `options` are those of `Op`."""
    op = Op(
        signature, kernel_validates=kernel is not None, weight=Weight.LIGHT if kernel else None, **options
    )
    op.is_elementwise = True
    op.shape(same_shape if len(op.signature.inputs) == 1 else broadcast_shape)
    if kernel is not None:
        op.kernel(kernel)
    return op


def unary_op(name: str, dtypes: frozenset[DType], kernel: Kernel | None = None, **options: Any) -> Op:
    """An op from one tensor to another of its shape and dtype."""
    return elementwise_op(f"{name}(x: T) -> y: T", kernel, T=dtypes, **options)


def binary_op(name: str, dtypes: frozenset[DType], kernel: Kernel | None = None, **options: Any) -> Op:
    """An op from two tensors of one dtype to a third."""
    return elementwise_op(f"{name}(x: T, y: T) -> z: T", kernel, T=dtypes, **options)


def chain_rule(op: Op, slope: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Give `op` the gradient of a function whose derivative is `slope(x, y)`, where `y = op(x)`."""

    def gradient(call: Call, grad: Tensor) -> Cotangents:
        derivative = slope(call.inputs[0], call.outputs[0])
        return [grad * (OPS["Conj"](derivative) if derivative.dtype.is_complex else derivative)]

    op.gradient(gradient)


def scipy_kernel(name: str) -> Kernel:
    """A kernel that calls a function of `scipy.special`, which is imported on first use."""

    def kernel(*arrays: Array) -> Any:
        from scipy import special

        return getattr(special, name)(*map(widened, arrays))

    return kernel
