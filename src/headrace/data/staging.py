"""The host ops through which datasets, iterators and optionals are made and used, eagerly or in a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import Shape
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Array, EagerTensor, Tensor, boxed

VARIANT, RESOURCE = TensorSpec((), dtypes.variant), TensorSpec((), dtypes.resource)
BOOL, INT64 = TensorSpec((), dtypes.bool_), TensorSpec((), dtypes.int64)

Run = Callable[..., Sequence[Array]]


def _shapes(*inputs: Tensor, run: Run, Tout: Sequence[DType], shapes: Sequence[Shape]) -> Sequence[Shape]:
    return shapes


def _kernel(*inputs: Tensor, run: Run, Tout: Sequence[DType], shapes: Sequence[Shape]) -> list[Tensor]:
    return list(map(EagerTensor, run(*[tensor._storage for tensor in inputs]), Tout))


def _host_op(name: str, effect: Effect) -> Op:
    op = Op(
        f"{name}(input: Tin[]) -> output: Tout[]",
        attrs={"run": REQUIRED, "Tout": REQUIRED, "shapes": REQUIRED},
        effect=effect,
        differentiable=False,
        kernel_validates=True,
        on_tensors=True,
    )
    op.is_host_only = True
    op.shape(_shapes)
    op.kernel(_kernel)
    return op


Inspect = _host_op("_DataInspect", Effect.NONE)
Build = _host_op("_DataBuild", Effect.READS)  # two equal shuffles or caches each have their own state
Consume = _host_op("_DataConsume", Effect.WRITES)


def call(op: Op, run: Run, inputs: Sequence[Tensor], outputs: Sequence[TensorSpec]) -> list[Tensor]:
    """Apply `run`, a function of arrays, to tensors: now, or whenever the graph being traced runs."""
    types, shapes = tuple(spec.dtype for spec in outputs), tuple(spec.shape._dims for spec in outputs)
    return op(*inputs, run=run, Tout=types, shapes=shapes)


class Argument:
    """An argument of a stage that is made of tensors, such as a dataset or a function with captures."""

    __slots__ = ()

    def _staged(self) -> tuple[Sequence[Tensor], Callable[..., Any]]:
        """Its tensors, and a function from their arrays to what the stage receives."""
        raise NotImplementedError


class Arrays(Argument):
    """Tensors that a stage receives as a list of arrays."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors

    def _staged(self) -> tuple[Sequence[Tensor], Callable[..., Any]]:
        return self.tensors, lambda *arrays: list(arrays)


class Scalar(Argument):
    """A number, flag or name that may be a tensor, and that a stage receives as a Python value."""

    def __init__(self, value: Any, name: str, dtype: DType = dtypes.int64) -> None:
        try:
            self.tensor = convert_to_tensor(value, dtype)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"`{name}` must be a scalar of {dtype.name}, not {value!r}.") from None
        if self.tensor._shape:
            raise ValueError(f"`{name}` must be a scalar, but has shape {self.tensor.shape}.")

    def _staged(self) -> tuple[Sequence[Tensor], Callable[..., Any]]:
        return [self.tensor], lambda array: array.item()


def apply(op: Op, run: Run, arguments: Sequence[Any], outputs: Sequence[TensorSpec]) -> list[Tensor]:
    """Like `call`, for a function of the values of `Argument`s. Other arguments are passed as they are."""
    staged = [each._staged() if isinstance(each, Argument) else ((), _constant(each)) for each in arguments]
    readers = [(len(tensors), read) for tensors, read in staged]

    def on_arrays(*arrays: Array) -> Sequence[Array]:
        values, start = [], 0
        for count, read in readers:
            values.append(read(*arrays[start : start + count]))
            start += count
        return run(*values)

    return call(op, on_arrays, [tensor for tensors, _ in staged for tensor in tensors], outputs)


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


def build(stage: Callable[..., Any], *arguments: Any) -> Tensor:
    """A variant tensor that holds the plan that `stage` makes of `arguments`."""

    def run(*values: Any) -> list[Array]:
        return [boxed(stage(*values)._replace(recipe=(stage, values)))]

    return apply(Build, run, arguments, [VARIANT])[0]


def unbox(array: Array) -> Any:
    """The Python object in a variant or resource scalar."""
    return array[()]
