"""Vectorizes a pure function that parses one Example with features of varying length.

Such features make no block. But a block of records can be parsed at once, and the rest of the function
can then run on each group of records whose features are equally long.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.core.graph import Graph, Node
from headrace.core.shape import is_static
from headrace.core.static import static_value
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.data import vectorized
from headrace.data.interpreter import Interpreter
from headrace.data.pieces import Block, Element, repeated

_FEW_RECORDS = 8  # a smaller group is not worth vectorizing


def _parses_varying_features(node: Node, graph: Graph) -> bool:
    if node.type != "ParseExampleV2" or not all(map(is_static, node.attrs["dense_shapes"])):
        return False
    record, names, *settings = node.inputs
    return (
        bool(node.attrs["num_sparse"] or node.attrs["ragged_value_types"])
        and any(record is parameter for parameter in graph.parameters)
        and (record._shape, names._shape) == ((), (0,))
        and all(static_value(tensor) is not None for tensor in settings)
    )


class GroupedParser:
    """A graph cut in two: its parsing op, and the rest, which has that op's outputs as parameters."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self.node = node
        self.record = next(place for place, tensor in enumerate(graph.parameters) if tensor is node.inputs[0])
        self.rest = copy.copy(graph)
        self.rest.nodes = [other for other in graph.nodes if other is not node]
        self.rest.parameters = [*graph.parameters, *node.outputs]
        self.interpreter = Interpreter(self.rest)
        self.vectorizes = True

    @classmethod
    def of(cls, graph: Graph) -> GroupedParser | None:
        """The parser for a graph that has such an op."""
        return next((cls(graph, n) for n in graph.live_nodes() if _parses_varying_features(n, graph)), None)

    def apply(self, block: Block, captured: Sequence[Tensor]) -> tuple[list[Element], int]:
        """The result for each row, and the bytes that one needed on average. Raises if any row fails."""
        results: list[Element] = [()] * block.size
        total = 0
        for rows, parsed in self._groups(block.columns[self.record]):
            group = Block([*block.gather(rows).columns, *parsed], len(rows))
            elements, row_bytes = self._finish(group, captured)
            total += row_bytes * len(rows)
            for row, element in zip(rows.tolist(), elements):
                results[row] = element
        return results, total // block.size

    def _finish(self, group: Block, captured: Sequence[Tensor]) -> tuple[list[Element], int]:
        is_vectorized = self.vectorizes and group.size >= _FEW_RECORDS
        if is_vectorized:
            try:
                result, row_bytes = vectorized.apply(self.rest, group, captured)
                return list(result), row_bytes
            except Exception:  # either a row fails, which it will do again below, or shapes vary further on
                pass
        types = [tensor.dtype for tensor in self.rest.parameters]
        outputs = [self.interpreter([*map(EagerTensor, row, types), *captured]) for row in group]
        self.vectorizes &= not is_vectorized
        elements: list[Element] = [[tensor._storage for tensor in tensors] for tensors in outputs]
        return elements, sum(array.nbytes for array in elements[0])

    def _groups(self, records: Array) -> Iterator[tuple[Array, list[Array]]]:
        """The numbers of records with equally long features, and the op's outputs for them, stacked."""
        node, attrs = self.node, self.node.attrs
        record, names, *settings = node.inputs
        inputs = [EagerTensor(records, record.dtype), EagerTensor(np.empty(0, object), names.dtype)]
        inputs += [EagerTensor(np.asarray(static_value(tensor)), tensor.dtype) for tensor in settings]
        arrays = (tensor._storage for tensor in node.op.run(inputs, attrs))
        counts = (
            [attrs["num_sparse"]] * 3 + [len(attrs["dense_shapes"])] + [len(attrs["ragged_value_types"])] * 2
        )
        indices, sparse, _, dense, ragged, splits = (list(itertools.islice(arrays, n)) for n in counts)

        bounds = [*(np.searchsorted(each[:, 0], np.arange(len(records) + 1)) for each in indices), *splits]
        kinds, kind_of = np.unique(np.diff(bounds).T, axis=0, return_inverse=True)
        order, sizes = np.argsort(kind_of.ravel(), kind="stable"), np.bincount(kind_of.ravel())
        for lengths, rows in zip(kinds.tolist(), np.split(order, np.cumsum(sizes)[:-1])):
            values = [
                flat[starts[rows, None] + np.arange(length)]
                for flat, starts, length in zip([*sparse, *ragged], bounds, lengths)
            ]
            sparse_lengths, ragged_lengths = lengths[: len(sparse)], lengths[len(sparse) :]
            yield (
                rows,
                [
                    *(repeated(np.arange(n, dtype=np.int64)[:, None], len(rows)) for n in sparse_lengths),
                    *values[: len(sparse)],
                    *(repeated(np.array([n], np.int64), len(rows)) for n in sparse_lengths),
                    *(column[rows] for column in dense),
                    *values[len(sparse) :],
                    *(repeated(np.array([0, n], s.dtype), len(rows)) for n, s in zip(ragged_lengths, splits)),
                ],
            )
