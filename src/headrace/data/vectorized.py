"""Runs a pure function of one element on a whole block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.graph import Graph, Node
from headrace.core.op import Op
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.data.interpreter import Interpreter
from headrace.data.pieces import Block, join, repeated
from headrace.ops import random_bits
from headrace.transforms.rows import Rows
from headrace.transforms.vectorize import Vectorizer

_FEW_RANDOM_BLOCKS = 64  # for each row: more are made faster by machine code, row by row
# Each op costs Python's time once for a block, so a long function takes larger blocks than suit the cache.
_OPS_PER_BLOCK, _MOST_BLOCKS = 25, 8


class _BlockVectorizer(Vectorizer):
    """Vectorizes eagerly, and notes the largest value, from which the size of the next block follows."""

    largest = 0  # bytes
    ops = 0

    def _apply(self, node: Node, operands: list[Rows]) -> list[Rows]:
        results = super()._apply(node, operands)
        self.ops += 1
        for tensor, varies in results:
            if varies:
                self.largest = max(self.largest, _bytes(tensor))
        return results

    def expand(self, op: Op, operands: list[Rows], attrs: dict[str, Any]) -> list[Rows]:
        if op is not random_bits.Philox or attrs["blocks"] > _FEW_RANDOM_BLOCKS:
            return super().expand(op, operands, attrs)
        # Each word is a column, so that rows go down and blocks go across.
        key, counter = (
            list(each.stacked(self.size)._storage.T[..., None].astype(np.uint64)) for each in operands
        )
        counters = random_bits.counter_plus(counter, np.arange(attrs["blocks"], dtype=np.uint64))
        words = np.stack(random_bits.rounds(key, *counters), -1).astype(np.uint32)
        return [Rows(EagerTensor(words, dtypes.uint32), True)]

    def loop(self, graph: Graph, inputs: Sequence[Rows]) -> list[Tensor]:
        run, results = Interpreter(graph), []
        for row in range(self.size):
            tensors = [EagerTensor(t._storage[row, ...], t.dtype) if varies else t for t, varies in inputs]
            results.append([tensor._storage for tensor in run(tensors)])
            if [array.shape for array in results[-1]] != [array.shape for array in results[0]]:
                raise ValueError("The results differ in shape, so they make no block.")
        return list(map(EagerTensor, join(results).columns, [tensor.dtype for tensor in graph.outputs]))


def _bytes(tensor: Tensor) -> int:
    array = tensor._storage
    if tensor.dtype is dtypes.string and array.size:
        return array.size * (array.itemsize + len(array.flat[0]))  # an estimate
    return array.nbytes


def _as_rows(column: Array, dtype: Any) -> Rows:
    varies = bool(column.strides[0])
    return Rows(EagerTensor(column if varies else column[0, ...], dtype), varies)


def apply(graph: Graph, block: Block, captured: Sequence[Tensor]) -> tuple[Block, int]:
    """The results for all rows, and the bytes that one row counts for. Raises if any row fails."""
    inputs = [_as_rows(column, tensor.dtype) for column, tensor in zip(block.columns, graph.parameters)]
    vectorizer = _BlockVectorizer(block.size)
    results = vectorizer.replay(graph, [*inputs, *(Rows(tensor, False) for tensor in captured)])
    columns = [t._storage if varies else repeated(t._storage, block.size) for t, varies in results]
    result = Block(columns, block.size)
    row_bytes = max(result.row_bytes, vectorizer.largest // block.size)
    return result, row_bytes // min(vectorizer.ops // _OPS_PER_BLOCK + 1, _MOST_BLOCKS)
