"""The C function behind a custom op:

    int kernel(const void *const *inputs, void *const *outputs,
               const int64_t *const *shapes, const double *attrs);

`shapes` has a row for each input and then each output: the rank, and then the extents.
"""

from __future__ import annotations

import array
import ctypes
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.native import Addresses, NativeCall
from headrace.core.shape import is_static
from headrace.core.signature import Signature
from headrace.core.tensor import Array, Tensor


class CKernel:
    """The functions of a shared library that serve one op, by dtype."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        symbol: str | Mapping[Any, str],
        signature: Signature,
        allowed: dict[str, frozenset[DType]],
        attrs: dict[str, Any],
    ) -> None:
        varying = [name for name, options in allowed.items() if len(options) > 1]
        input_types = [argument.type for argument in signature.inputs]
        self._symbols: dict[DType | None, str]
        if isinstance(symbol, str) and not varying:
            self._chooser, self._symbols = None, {None: symbol}
        elif isinstance(symbol, Mapping) and len(allowed) == 1 and allowed.keys() <= set(input_types):
            ((variable, options),) = allowed.items()
            self._chooser = input_types.index(variable)
            self._symbols = {as_dtype(dtype): name for dtype, name in symbol.items()}
            if options != self._symbols.keys():
                raise ValueError(f"`symbol` and `types` must list the same dtypes for {variable}.")
        else:
            raise ValueError(
                "A C function serves one set of dtypes. Name them in the signature, or use one type variable "
                "among the inputs, and a `symbol` such as {tf.float32: 'single', tf.float64: 'wide'}."
            )
        named = {each.name for options in allowed.values() for each in options}
        named |= {argument.type for argument in signature.inputs + signature.outputs}
        if opaque := [each.name for each in dtypes.ANY if each.numpy.hasobject and each.name in named]:
            raise ValueError(f"A C function takes numbers, not {opaque[0]}. Use a NumPy kernel.")
        self._attr_names = list(attrs)
        self._prepared = functools.lru_cache(maxsize=64)(self._prepare)
        if not all(isinstance(value, int | float) for value in attrs.values()):
            raise ValueError(f"The attributes of a C function must be numbers, not {attrs}.")
        try:
            self._library = ctypes.CDLL(os.path.abspath(path))
            self._addresses = {
                name: ctypes.cast(self._library[name], ctypes.c_void_p).value
                for name in self._symbols.values()
            }
        except (OSError, AttributeError) as error:
            raise errors.NotFoundError(
                None, None, f"The kernel of {signature.name} cannot load: {error}"
            ) from None

    def call(
        self, inputs: Sequence[Tensor], output_shapes: Sequence[Any], attrs: dict[str, Any]
    ) -> NativeCall:
        """The call for inputs of these static shapes."""
        if not all(map(is_static, output_shapes)):
            raise Invalid(f"a C function needs whole output shapes, but the shape rule gave {output_shapes}.")
        if not all(isinstance(value, int | float) for value in attrs.values()):
            raise Invalid(f"the attributes of a C function must be numbers, not {attrs}.")
        name = self._symbols[None if self._chooser is None else inputs[self._chooser].dtype]
        shapes = (*(tensor._shape for tensor in inputs), *output_shapes)
        values = array.array("d", [attrs[key] for key in self._attr_names]).tobytes()  # -0.0 is not 0.0
        return self._prepared(name, len(inputs), shapes, values)

    def _prepare(self, name: str, input_count: int, shapes: Sequence[Any], values: bytes) -> NativeCall:
        rows = [(ctypes.c_int64 * (len(shape) + 1))(len(shape), *shape) for shape in shapes]
        table = (ctypes.c_void_p * len(rows))(*map(ctypes.addressof, rows))
        numbers = (ctypes.c_double * len(self._attr_names)).from_buffer_copy(values)
        arguments = (
            Addresses(tuple(range(input_count))),
            Addresses(tuple(range(input_count, len(shapes)))),
            ctypes.addressof(table),
            ctypes.addressof(numbers),
        )
        return NativeCall(name, self._addresses[name] or 0, arguments, (self._library, rows, table, numbers))

    def run(
        self, inputs: Sequence[Tensor], types: Sequence[DType], shapes: Sequence[Any], attrs: dict[str, Any]
    ) -> list[Array]:
        """The outputs, computed now."""
        call = self.call(inputs, shapes, attrs)
        outputs = [np.empty(shape, dtype.numpy) for shape, dtype in zip(shapes, types)]
        call.run([*(np.asarray(tensor._storage, order="C") for tensor in inputs), *outputs])
        return outputs
