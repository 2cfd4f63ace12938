"""Stages that make elements from numbers, arrays and Python generators."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import errors, nest
from headrace.core.context import override
from headrace.core.convert import convert_to_tensor, to_array
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.shape import compatible
from headrace.core.spec import CompositeTensor, NoneTensorSpec, TensorSpec
from headrace.core.tensor import Array, Tensor
from headrace.data import structure
from headrace.data.optional import Optional, OptionalSpec
from headrace.data.pieces import BLOCK_ROWS, INFINITE, Block, Element, Failure, Plan, Stream
from headrace.ops import host

LARGEST = 2**63 - 1


def numbers(start: int, stop: int, step: int, dtype: DType) -> Plan:
    """The numbers of a Python range."""
    if not step:
        raise Invalid("the step of a range must not be 0.")
    count = max(0, -((start - stop) // step))

    def stream() -> Stream:
        for first in range(0, count, BLOCK_ROWS):
            size = min(BLOCK_ROWS, count - first)
            values = np.arange(size, dtype=np.int64) * step + (start + first * step)
            yield Block([values.astype(dtype.numpy, copy=False)], size)

    is_counter = stop == (LARGEST if step > 0 else -LARGEST - 1)
    return Plan(stream, INFINITE if is_counter else min(count, LARGEST))


def table(block: Block) -> Plan:
    """The rows of a block."""
    return Plan(lambda: iter([block] if block.size else []), block.size, block)


def single(arrays: Element) -> Plan:
    """One element."""
    return table(Block([array[None] for array in arrays], 1))


def listed(items: Sequence[Element]) -> Plan:
    """Elements whose shapes may differ."""
    return Plan(lambda: iter(items), len(items))


def generated(generator: Callable[..., Iterable[Any]], arguments: list[Array], spec: Any) -> Plan:
    """Copies of what a Python generator yields. It is called anew for each pass."""
    readers = [_reader(leaf) for leaf in nest.flatten(spec)]

    def read(value: Any) -> Element:
        parts = structure.leaves_like(spec, value, "What the generator yields")
        return [array for reader, part in zip(readers, parts) for array in reader(part)]

    def stream() -> Stream:
        try:
            with override(source=None):
                values = iter(generator(*[array.copy()[()] for array in arguments]))
            for value in values:
                try:
                    element = read(value)
                except (TypeError, ValueError) as error:
                    yield _python_failure(error)
                else:
                    yield element
        except Exception as error:
            yield _python_failure(error)

    return Plan(stream)


def _python_failure(error: Exception) -> Failure:
    if isinstance(error, errors.OpError):
        return Failure(error)
    kind = host.error_class(error)
    wrapped = kind(None, None, f"Dataset.from_generator: {type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return Failure(wrapped)


def _reader(spec: Any) -> Callable[[Any], list[Array]]:
    if isinstance(spec, TensorSpec):
        return functools.partial(_read_dense, spec.dtype, spec.shape._dims)
    return functools.partial(_read_composite, spec)


def _read_dense(dtype: DType, shape: Any, value: Any) -> list[Array]:
    try:
        if isinstance(value, Tensor) or hasattr(value, "__tf_tensor__"):
            array = convert_to_tensor(value, dtype)._storage
        else:
            array = to_array(value, dtype, read_tensors=True)[0]
    except (TypeError, ValueError) as error:
        raise TypeError(f"the generator yielded {reprlib.repr(value)} for {dtype.name}. {error}") from None
    if array.shape != shape and not compatible(array.shape, shape):
        raise TypeError(
            f"the generator yielded shape {array.shape} where its signature has {shape}. "
            "Write None in the signature for a size that varies."
        )
    return [array]


def _read_composite(spec: Any, value: Any) -> list[Array]:
    if value is None and isinstance(spec, NoneTensorSpec):
        return []
    if value is None and isinstance(spec, OptionalSpec):
        value = Optional.empty(spec._element_spec)
    elif getattr(spec, "ragged_rank", None) == 0:
        return _read_dense(spec.dtype, spec.shape._dims, value)
    if not isinstance(value, CompositeTensor) or not spec.is_compatible_with(value):
        raise TypeError(f"the generator yielded {reprlib.repr(value)} where its signature has {spec}.")
    return [tensor._storage for tensor in structure.tensors_of(value)]
