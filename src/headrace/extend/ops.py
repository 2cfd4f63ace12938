"""Custom ops, whose kernel is made of other ops, is a NumPy function, or is a C function."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, to_array
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import CUSTOM, OPS, Call, Effect, Op
from headrace.core.shape import Shape, TensorShape, as_dims, compatible, is_static
from headrace.core.signature import Signature
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.extend.c_kernels import CKernel
from headrace.transforms.custom_gradient import custom_gradient

Rule = Callable[..., Any]

_ARGUMENTS = r"\w+: \w+(?:, \w+: \w+)*"
_SIGNATURE = re.compile(rf"[A-Z]\w*\((?:{_ARGUMENTS})?\) -> {_ARGUMENTS}", re.ASCII)
_VALUES = frozenset(dtype for dtype in dtypes.ANY if dtype.is_numpy_compatible)
_ATTRIBUTE_TYPES = (bool, int, float, str, DType)


class CustomOp:
    """What `register_op` returns. Call it with the inputs, and with attributes by keyword."""

    def __init__(self, op: Op) -> None:
        self.op, self.__name__ = op, op.name.removeprefix(CUSTOM)

    def __call__(self, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        op = self.op
        if len(inputs) != len(op.signature.inputs) or attrs.keys() - op.attrs.keys():
            takes = [argument.name for argument in op.signature.inputs] + [f"{key}=..." for key in op.attrs]
            raise TypeError(f"Call this op as {self.__name__}({', '.join(takes)}).")
        if attrs:
            attrs = {key: _attribute(key, value) for key, value in attrs.items()}
        return op(*inputs, name=name or self.__name__, **attrs)

    def __repr__(self) -> str:
        return f"<custom op {self.__name__}>"


def register_op(
    signature: str,
    *,
    types: Mapping[str, Iterable[Any]] | None = None,
    attrs: Mapping[str, Any] | None = None,
    shape: Rule | None = None,
    gradient: Rule | None = None,
    composite: Rule | None = None,
    numpy: Rule | None = None,
    library: str | os.PathLike[str] | None = None,
    symbol: str | Mapping[Any, str] | None = None,
    stateful: bool = False,
) -> CustomOp:
    """Add an op, and return the function that applies it. Give one of `composite`, `numpy` and `library`.

    Args:
      signature: the name, inputs and outputs, as in "Scale(x: T, factor: float32) -> y: T".
      types: the dtypes that each type variable may take. One that is left out takes any.
      attrs: the attributes, with their defaults. Every rule gets them by keyword.
      shape: from a `TensorShape` for each input to the output's shape, or to a list of the outputs'.
        It refuses inputs by raising ValueError. A composite needs none.
      gradient: from the call (with `inputs`, `outputs` and `attrs`) and a gradient for each output to one,
        or None, for each input. A composite needs none.
      composite: from input tensors to output tensors, by other ops.
      numpy: from read-only input arrays to output arrays.
      library: the path of a shared library that has the C function `symbol`.
      symbol: that function's name, or a name for each dtype of the op's one type variable.
      stateful: the kernel has side effects or results that vary, so each call must run, in order.
    """
    if not _SIGNATURE.fullmatch(signature):
        raise ValueError(
            f"A signature is written like 'Scale(x: T, by: float32) -> y: T', not {signature!r}."
        )
    if sum(kernel is not None for kernel in (composite, numpy, library)) != 1:
        raise ValueError("An op needs exactly one of `composite`, `numpy` and `library`.")
    if (library is None) != (symbol is None):
        raise ValueError("`library` and `symbol` go together.")
    if composite is None and shape is None:
        raise ValueError("An op with a NumPy or C kernel needs a `shape` rule.")
    if composite is not None and stateful:
        raise ValueError("A composite cannot be stateful. Make it a plain function of ops.")
    for label, rule in {"shape": shape, "gradient": gradient, "composite": composite, "numpy": numpy}.items():
        if rule is not None and not callable(rule):
            raise TypeError(f"`{label}` must be a function, not {rule!r}.")
    parsed = Signature(signature, {})
    if CUSTOM + parsed.name in OPS:
        raise ValueError(f"An op named {parsed.name} is already registered.")
    defaults = {key: _attribute(key, value) for key, value in (attrs or {}).items()}
    allowed = _allowed_types(parsed, types or {}, defaults, symbol)
    in_c = None if library is None or symbol is None else CKernel(library, symbol, parsed, allowed, defaults)

    effect = Effect.WRITES if stateful else Effect.NONE
    # The kernels ask the shape rule themselves, as they need its answer.
    op = Op(CUSTOM + signature, attrs=defaults, effect=effect, kernel_validates=True, **allowed)  # type: ignore[arg-type]
    shape_rule = shape and _shape_rule(op, shape)
    gradient_rule = gradient and _gradient_rule(op, gradient)
    if composite is not None:
        op.composite(_body(op, composite, shape_rule, gradient_rule))
        return CustomOp(op)
    op.shape_rule, op.gradient_rule = shape_rule, gradient_rule
    if in_c is not None:
        op.native(lambda *inputs, **attrs: in_c.call(inputs, _output_shapes(op, inputs, attrs), attrs))
    op.kernel(_kernel(op, in_c.run if in_c else _in_numpy(op, numpy)))
    return CustomOp(op)


def _attribute(name: str, value: Any) -> Any:
    """`value` in the hashable form that graphs keep, and that a file can hold."""
    if isinstance(value, list | tuple):
        return tuple(_attribute(name, item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    if name == "name" or name.startswith("_"):
        raise ValueError(f"An attribute cannot be called {name!r}.")
    if not isinstance(value, _ATTRIBUTE_TYPES):
        raise TypeError(
            f"The attribute `{name}` must be a number, string or dtype, or a list of those, not {value!r}. "
            "A tensor belongs among the inputs."
        )
    return value


def _allowed_types(
    signature: Signature, types: Mapping[str, Iterable[Any]], attrs: dict[str, Any], symbol: Any
) -> dict[str, frozenset[DType]]:
    fixed = {dtype.name for dtype in dtypes.ANY}
    bound = {argument.type for argument in signature.inputs} - fixed
    variables = bound | {argument.type for argument in signature.outputs} - fixed
    if free := variables - bound - attrs.keys():
        raise ValueError(
            f"The type {', '.join(sorted(free))} is no dtype, and no input or attribute sets it."
        )
    if unused := types.keys() - variables:
        raise ValueError(f"`types` has {', '.join(sorted(unused))}, which the signature does not.")
    if misspelt := [name for name in bound if name.islower()]:
        raise ValueError(f"{misspelt[0]!r} is no dtype. A type variable starts with a capital, as T does.")
    unstated = symbol if isinstance(symbol, Mapping) else _VALUES
    return {name: frozenset(map(as_dtype, types.get(name, unstated))) for name in variables}


def _per_output(op: Op, result: Any, who: str) -> list[Any]:
    count = len(op.signature.outputs)
    if count == 1:
        return [result]
    if not isinstance(result, list | tuple) or len(result) != count:
        raise Invalid(f"its {who} must return a list of {count}, one for each output, not {result!r}.")
    return list(result)


def _shape_rule(op: Op, rule: Rule) -> Rule:
    def shapes(*inputs: Tensor, **attrs: Any) -> Any:
        try:
            result = rule(*(tensor.shape for tensor in inputs), **attrs)
        except (ValueError, IndexError, TypeError) as error:
            # A rule need not expect what tracing leaves open: it is asked again once that is known.
            if not all(is_static(tensor._shape) for tensor in inputs):
                raise NotKnown(str(error)) from None
            if isinstance(error, TypeError):
                raise
            raise Invalid(str(error)) from None
        found = [as_dims(each) for each in _per_output(op, result, "shape rule")]
        return found[0] if len(found) == 1 else found

    return shapes


def _output_shapes(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Shape]:
    assert op.shape_rule is not None
    return op.as_list(op.shape_rule(*inputs, **attrs))


def _require_shapes(op: Op, outputs: Sequence[Any], shapes: Sequence[Shape]) -> None:
    for argument, output, shape in zip(op.signature.outputs, outputs, shapes):
        if not compatible(as_dims(output.shape), shape):
            raise Invalid(
                f"its kernel gave `{argument.name}` the shape {output.shape}, but its shape rule says "
                f"{TensorShape(shape)}."
            )


def _gradient_rule(op: Op, rule: Rule) -> Rule:
    def gradient(call: Call, *cotangents: Any) -> list[Any]:
        result = rule(call, *cotangents)
        found = list(result) if isinstance(result, list | tuple) else [result]
        if len(found) != len(call.inputs):
            raise ValueError(
                f"The gradient of {op.name} must return a value or None for each of {len(call.inputs)} "
                f"inputs, but returned {len(found)}."
            )
        for tensor, each in zip(call.inputs, found):
            if isinstance(each, Tensor) and not (
                each.dtype is tensor.dtype and compatible(each._shape, tensor._shape)
            ):
                raise ValueError(
                    f"The gradient of {op.name} gave {each.dtype.name} of shape {each.shape} for an input "
                    f"that is {tensor.dtype.name} of shape {tensor.shape}."
                )
        return found

    return gradient


def _body(op: Op, composite: Rule, shape_rule: Rule | None, gradient_rule: Rule | None) -> Rule:
    """The op's composite rule. It carries the gradient with it, so that both can be saved as plain ops."""

    def forward(inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
        try:
            shapes = shape_rule and op.as_list(shape_rule(*inputs, **attrs))
        except NotKnown:
            shapes = None
        graph = context.graph
        effect = graph and graph.effect
        outputs = [convert_to_tensor(each) for each in _per_output(op, composite(*inputs, **attrs), "body")]
        if graph is not None and graph.effect != effect:
            raise Invalid("a composite cannot use variables, random numbers or other state. Pass values in.")
        for argument, output, dtype in zip(op.signature.outputs, outputs, op.output_types(inputs, attrs)):
            if output.dtype is not dtype:
                raise Invalid(f"its body gave `{argument.name}` as {output.dtype.name}, not {dtype.name}.")
        _require_shapes(op, outputs, shapes or ())
        return outputs

    def body(*inputs: Tensor, **attrs: Any) -> Any:
        def with_gradient(*inputs: Tensor) -> Any:
            assert gradient_rule is not None
            outputs = forward(inputs, attrs)
            call = Call(op, inputs, outputs, attrs, [True] * len(inputs))
            return outputs, lambda *cotangents: gradient_rule(call, *cotangents)

        outputs = forward(inputs, attrs) if gradient_rule is None else custom_gradient(with_gradient)(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    return body


def _kernel(op: Op, compute: Rule) -> Rule:
    """The array kernel around `compute(input tensors, output dtypes, output shapes, attrs)`."""

    def kernel(*arrays: Array, **attrs: Any) -> Any:
        inputs = [EagerTensor(array, as_dtype(array.dtype)) for array in arrays]
        outputs = compute(inputs, op.output_types(inputs, attrs), _output_shapes(op, inputs, attrs), attrs)
        return outputs[0] if len(outputs) == 1 else outputs

    return kernel


def _in_numpy(op: Op, function: Any) -> Rule:
    def compute(inputs: Sequence[Tensor], types: Sequence[DType], shapes: Sequence[Shape], attrs: Any) -> Any:
        result = function(*(tensor.__array__(copy=False) for tensor in inputs), **attrs)
        outputs = [_owned(each, dtype) for each, dtype in zip(_per_output(op, result, "kernel"), types)]
        _require_shapes(op, outputs, shapes)  # compiled code trusts the rule
        return outputs

    return compute


def _owned(result: Any, dtype: DType) -> Array:
    """A copy of a kernel's result, as the kernel may keep the array and write to it again."""
    if dtype is dtypes.string:
        return to_array(result, dtype)[0]
    array = np.asarray(result)
    kinds = "biufVc" if dtype.is_complex else "biufV" if dtype.is_floating else "biu"  # V: bfloat16
    if array.dtype.kind not in kinds:
        raise Invalid(f"its kernel returned {array.dtype}, where {dtype.name} is declared.")
    return np.array(array, dtype.numpy, order="C")
