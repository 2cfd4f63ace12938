"""An op's inputs and outputs, and the dtype rules that follow from them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor, from_array, to_array
from headrace.core.dtypes import DType, as_dtype
from headrace.core.tensor import Tensor


class WrongType(Exception):
    """Inputs have dtypes that the op does not take: TypeError while tracing, else InvalidArgumentError."""


class Argument(NamedTuple):
    name: str
    type: str  # a dtype's name, a type variable, or an attribute that holds dtypes
    is_list: bool


_FIXED = {dtype.name: dtype for dtype in dtypes.ANY}


def _parse(text: str) -> tuple[Argument, ...]:
    found = re.findall(r"(\w+): (\w+)(\[\])?", text)
    return tuple(Argument(name, type_name, bool(brackets)) for name, type_name, brackets in found)


class Signature:
    """Parsed from text such as `ConcatV2(values: T[], axis: Tidx) -> output: T`.

    `allowed` gives each type variable its dtypes. An input list whose variable is not there may
    mix dtypes. Lists arrive flattened; where an op has several, they are equally long.
    """

    def __init__(self, text: str, allowed: dict[str, frozenset[DType]]) -> None:
        head, _, outputs = text.partition("->")
        self.name, _, inputs = head.partition("(")
        self.inputs, self.outputs, self.allowed = _parse(inputs), _parse(outputs), allowed
        self._is_binary = [(argument.type, argument.is_list) for argument in self.inputs] == [
            ("T", False)
        ] * 2
        self._takes_list = any(argument.is_list for argument in self.inputs)
        self._gives_list = any(argument.is_list for argument in self.outputs)
        self.returns_one = len(self.outputs) == 1 and not self.outputs[0].is_list

    def spread(self, count: int) -> Sequence[Argument]:
        """The argument that each of `count` flattened inputs belongs to."""
        return _spread(self.inputs, count) if self._takes_list else self.inputs

    def convert(self, values: Sequence[Any]) -> list[Tensor]:
        """Make tensors of all inputs. Plain values take the dtype of tensors that share their variable."""
        if self._is_binary:  # a tensor and a number, as in `x * 2`, is most of what comes here
            x, y = values
            if isinstance(x, Tensor) and type(y) in (float, int):
                return [x, from_array(*to_array(y, x.dtype))]
            if isinstance(y, Tensor) and type(x) in (float, int):
                return [from_array(*to_array(x, y.dtype)), y]
        bound: dict[str, DType] = {}
        tensors, plain = list(values), []
        for position, (argument, value) in enumerate(zip(self.spread(len(values)), values, strict=True)):
            if not isinstance(value, Tensor):
                if not hasattr(value, "__tf_tensor__"):
                    plain.append((position, argument.type, value))
                    continue
                tensors[position] = value = convert_to_tensor(value)
            if argument.type in self.allowed:
                bound.setdefault(argument.type, value.dtype)
        for position, variable, value in plain:
            dtype, allowed = bound.get(variable) or _FIXED.get(variable), self.allowed.get(variable)
            if type(value) in (float, int):
                tensor = from_array(*to_array(value, dtype))
            else:
                tensor = convert_to_tensor(value, dtype or _index_dtype(value, allowed))
            tensors[position] = tensor
            if allowed is not None:
                bound.setdefault(variable, tensor.dtype)
        return tensors

    def check(self, inputs: Sequence[DType], attrs: dict[str, Any]) -> list[DType | tuple[DType, ...]]:
        """The dtype of each output argument (a tuple for a mixed list), if the inputs' are acceptable."""
        bound: dict[str, Any] = {}
        first: dict[str, str] = {}
        for argument, dtype in zip(self.spread(len(inputs)), inputs, strict=True):
            name, variable = argument.name, argument.type
            if variable in _FIXED:
                if dtype is not _FIXED[variable]:
                    raise WrongType(f"`{name}` must be {variable}, not {dtype.name}. {_cast(variable)}")
            elif variable not in self.allowed:
                bound[variable] = (*bound.get(variable, ()), dtype)
            elif bound.setdefault(variable, dtype) is not dtype:
                other = bound[variable]
                who = f"all `{name}`" if first[variable] == name else f"`{first[variable]}` and `{name}`"
                raise WrongType(
                    f"{who} must have one dtype, but are {other.name} and {dtype.name}. "
                    + _cast_one(other, dtype)
                )
            else:
                first.setdefault(variable, name)
        for variable in {argument.type for argument in self.outputs} | self.allowed.keys():
            if variable in attrs:
                value = attrs[variable]
                bound[variable] = tuple(map(as_dtype, value)) if type(value) is tuple else as_dtype(value)
        for variable, allowed in self.allowed.items():
            if variable in bound and bound[variable] not in allowed:
                raise WrongType(_not_allowed(first.get(variable, variable), bound[variable], allowed))
        return [_FIXED.get(argument.type) or bound.get(argument.type, ()) for argument in self.outputs]

    def spread_outputs(self, types: Sequence[DType | tuple[DType, ...]], count: int) -> list[DType]:
        """The dtype of each of `count` flattened outputs."""
        if not self._gives_list:
            return list(types)  # type: ignore[arg-type]
        if any(type(dtype) is tuple for dtype in types):
            return [each for dtype in types for each in (dtype if isinstance(dtype, tuple) else [dtype])]
        by_name: dict[Argument, Any] = dict(zip(self.outputs, types, strict=True))
        return [by_name[argument] for argument in _spread(self.outputs, count)]


def _spread(arguments: Sequence[Argument], count: int) -> Sequence[Argument]:
    lists = sum(argument.is_list for argument in arguments)
    length = (count - len(arguments) + lists) // lists
    return [argument for argument in arguments for _ in range(length if argument.is_list else 1)]


def _index_dtype(value: Any, allowed: frozenset[DType] | None) -> DType | None:
    """int32 for a list of sizes that would come out as floats: it is empty, or was computed in floats."""
    if allowed and dtypes.float32 not in allowed and _is_empty_list(value):
        return dtypes.int32
    return dtypes.int32 if allowed == dtypes.INDEX and _has_other_tensor(value, dtypes.INDEX) else None


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) and all(map(_is_empty_list, value))


def _has_other_tensor(value: Any, allowed: frozenset[DType]) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(item, Tensor) and item.dtype not in allowed for item in value
    )


def _cast(dtype_name: str) -> str:
    return f"Convert with tf.cast(x, tf.{dtype_name})."


def _cast_one(first: DType, second: DType) -> str:
    """Advice that loses no fractions, and stays with float32 where NumPy has brought in a float64."""
    source, target = sorted(
        (first, second),
        key=lambda d: (d.is_complex, d.is_floating, d.is_integer, d is dtypes.float32, d.numpy.itemsize),
    )
    return f"Convert the {source.name} one with tf.cast(..., tf.{target.name})."


def _not_allowed(name: str, dtype: DType, allowed: frozenset[DType]) -> str:
    names = sorted(each.name for each in allowed)
    likely = next((each for each in ("float32", "int32") if each in names), names[0])
    return f"`{name}` cannot be {dtype.name}; it may be {', '.join(names)}. {_cast(likely)}"
