"""Builds the compiler's graph. As each value is made it is simplified, shared and hoisted."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from headrace.compiler import rewrites
from headrace.compiler.index import Window
from headrace.compiler.ir import Block, Origin, Value
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.source import current_source
from headrace.core.tensor import Array

PREDICATES = frozenset({"eq", "ne", "lt", "le"})


class Program:
    """`lengths` is shared by the plans of a function: what each of its sums was first seen to have."""

    def __init__(self, disabled: frozenset[str], lengths: dict[Hashable, int]) -> None:
        self.disabled, self._lengths = disabled, lengths
        self._sums: Counter[Hashable] = Counter()
        self.root = self.block = Block(None)
        self.origin = Origin("", current_source())
        self._order = itertools.count()
        self._made: dict[tuple[Any, ...], Value] = {}

    def varies(self, kind: str, length: int, results: int) -> bool:
        """Whether the sum being lowered has had another length, in a plan where it had as many results."""
        site = self.origin, kind
        self._sums[site] += 1
        key = site, self._sums[site], results
        if self._lengths.setdefault(key, length) != length:
            self._lengths[key] = -1
        return self._lengths[key] < 0

    def node(
        self,
        op: str,
        inputs: Sequence[Value],
        attr: Any,
        size: int = 0,
        dtype: DType = dtypes.bool_,
        *,
        block: Block | None = None,
        boxed: bool = False,
    ) -> Value:
        """A value of its own, exactly as given."""
        order = next(self._order)
        return Value(op, tuple(inputs), attr, size, dtype, block or self.block, order, self.origin, boxed)

    def pure(self, op: str, inputs: Sequence[Value], attr: Any, size: int, dtype: DType) -> Value:
        """A value that depends only on its inputs."""
        if size == 0:
            return self.constant(np.empty(0, dtype.numpy), dtype)
        key = (op, *inputs, attr, size, dtype)
        value = self._made.get(key)
        if value is None or not value.block.is_open:
            value = self.node(op, inputs, attr, size, dtype, block=self._home(inputs))
            value.bounds = rewrites.bounds(value)
            value = self._made[key] = rewrites.simplify(self, value, "simplify" not in self.disabled)
        return value

    def _home(self, inputs: Sequence[Value]) -> Block:
        """The block for a new value: outside every loop that it does not depend on."""
        block, deepest = self.block, max((value.block.depth for value in inputs), default=0)
        while block.is_loop and block.depth > deepest and block.parent and "hoist" not in self.disabled:
            block = block.parent
        return block

    def constant(self, array: Array, dtype: DType) -> Value:
        flat = np.ascontiguousarray(array, dtype.numpy).reshape(-1)
        bits = flat.view(f"u{flat.itemsize}")
        if flat.size > 1 and bits[0] == bits[-1] and (bits == bits[0]).all():
            return self.fill(flat[0], flat.size, dtype)
        key = ("const", flat.tobytes() if flat.size <= 1024 else next(self._order), dtype)
        if key not in self._made:
            value = self._made[key] = self.node("const", (), flat, flat.size, dtype, block=self.root)
            if dtype.is_integer and flat.size:
                value.bounds = int(flat.min()), int(flat.max())
        return self._made[key]

    def fill(self, number: Any, size: int, dtype: DType) -> Value:
        return self.view(self.constant(np.array(number, dtype.numpy), dtype), Window.of([size], [0]))

    def view(self, source: Value, window: Window, shift: Value | None = None) -> Value:
        inputs = (source,) if shift is None else (source, shift)
        return self.pure("view", inputs, window, window.size, source.dtype)

    def apply(self, op: str, *operands: Value, dtype: DType | None = None) -> Value:
        """An elementwise op. Its dtype is the last operand's, unless given or the op is a comparison."""
        dtype = dtype or (dtypes.bool_ if op in PREDICATES else operands[-1].dtype)
        return self.pure(op, operands, None, operands[0].size, dtype)

    def place(self, base: Value, pieces: Sequence[tuple[Window, Value]]) -> Value:
        kept = [(window, piece) for window, piece in pieces if piece.size]
        windows = tuple(window for window, _ in kept)
        return self.pure("place", (base, *(piece for _, piece in kept)), windows, base.size, base.dtype)

    def undefined(self, size: int, dtype: DType) -> Value:
        """Memory whose every element will be written before it is read."""
        return self.node("place", (), (), size, dtype) if size else self.fill(0, 0, dtype)
