"""The user's functions: traced once, then run on one element or on a block of them."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.context import context, override
from headrace.core.graph import Graph, Node
from headrace.core.op import Effect
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.data import staging, structure, vectorized
from headrace.data.interpreter import Interpreter
from headrace.data.pieces import Block, Element, Failure, Piece, Stream, failure, rows_per_block
from headrace.data.varying import GroupedParser
from headrace.function.autograph.conversion import call_converted
from headrace.function.tracing import FuncGraph

_FEW_ROWS = 4  # fewer are not worth vectorizing
_GROWTH = 8  # blocks grow by this factor, so that the first elements come soon and sizes are learned safely
_FEW_OPS = 8  # fewer are not worth compiling
_MUCH_WORK = 5_000  # ops in a pass: interpreting them for a few passes takes about as long as compiling
_BYTES_PER_OP = 1024  # NumPy's passes over so much of an element take about as long as calling an op
_COMPILED_SHAPES = 2  # a full batch and a last one. Elements of ever new shapes would only keep compiling


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.live_nodes():
        yield node
        for inner in node.subgraphs:
            yield from _nodes(inner)


def _as_result(result: Any, what: str) -> Any:
    try:
        return structure.normalize(tuple(result) if isinstance(result, list) else result)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{what} returned {reprlib.repr(result)}. It can return only tensors, datasets, None, what "
            "converts to a tensor, and tuples and dicts of these."
        ) from error


class Function(staging.Argument):
    """A function traced on an element spec. A plain tuple is spread over its parameters."""

    def __init__(self, function: Callable[..., Any], spec: Any, what: str) -> None:
        if not callable(function):
            raise TypeError(f"{what} must be callable, not {reprlib.repr(function)}.")
        self.graph = graph = FuncGraph(getattr(function, "__name__", "function"), context.graph)
        with graph.as_default(), override(name_scope="", source=None):
            parts = [graph.parameter(s.dtype, s.shape._dims, "args") for s in structure.flat_specs(spec)]
            element = structure.packer(spec)(parts)
            arguments = element if type(element) in (tuple, list) else (element,)
            self.result = _as_result(call_converted(function, *arguments), what)
            graph.finish(structure.tensors_of(self.result))
        if graph.is_closed:
            graph.outer = None
        self.output_spec = structure.spec_of(self.result)
        self.input_dtypes = [tensor.dtype for tensor in graph.parameters]

        nodes = list(_nodes(graph))
        self.size = sum(node.type != "Const" for node in nodes)
        self.is_pure = all(node.op.effect is Effect.NONE or node.type == "Assert" for node in nodes)
        self.makes_datasets = any(tensor.dtype is dtypes.variant for tensor in graph.outputs)
        # What runs on blocks runs on NumPy for single elements too, so that both give the same bits.
        self.compiles = not self.is_pure or any(node.type == "While" for node in nodes)
        self.vectorizes = not self.compiles and not self.makes_datasets
        self.block_rows = 1  # how many elements to take on next
        self.compiled_shapes: set[tuple[Any, ...]] = set()

    @functools.cached_property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.graph)

    @functools.cached_property
    def executable(self) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        from headrace.compiler.executable import Executable

        return Executable(self.graph)

    @functools.cached_property
    def on_block(self) -> Callable[[Block, Sequence[Tensor]], tuple[list[Piece], int]]:
        """Gives the results for a block, and the bytes that one row needed. It raises if any row fails."""
        graph, parser = self.graph, GroupedParser.of(self.graph)

        def whole(block: Block, captured: Sequence[Tensor]) -> tuple[list[Piece], int]:
            result, row_bytes = vectorized.apply(graph, block, captured)
            return [result], row_bytes

        return whole if parser is None else parser.apply

    def _staged(self) -> tuple[Sequence[Tensor], Callable[..., Bound]]:
        captured = self.graph.captured
        types = [tensor.dtype for tensor in captured]
        return captured, lambda *arrays: Bound(self, list(map(EagerTensor, arrays, types)))


class Bound:
    """A function together with the values of what it captures."""

    def __init__(self, function: Function, captured: list[Tensor]) -> None:
        self.function, self.captured = function, captured
        self.calls = 0

    def expect(self, calls: int) -> Bound:
        """Say how many calls a pass makes (negative if unknown), which decides whether compiling pays."""
        function = self.function
        if function.size > _FEW_OPS and function.compiles and not function.makes_datasets:
            self.calls = _MUCH_WORK if calls < 0 else calls
        return self

    def __call__(self, element: Element) -> Piece:
        """The result for one element, or a failure."""
        function = self.function
        inputs = [*map(EagerTensor, element, function.input_dtypes), *self.captured]
        run = (
            function.executable if self.calls and self._is_worth_compiling(element) else function.interpreter
        )
        try:
            return [tensor._storage for tensor in run(inputs)]
        except errors.OutOfRangeError as error:  # a consumer would take it for the end of the data
            return failure(errors.InvalidArgumentError, f"A dataset's function ran out of range: {error}")
        except errors.OpError as error:
            return Failure(error)

    def _is_worth_compiling(self, element: Element) -> bool:
        work = self.function.size + sum(array.nbytes for array in element) // _BYTES_PER_OP
        if self.calls * work < _MUCH_WORK:
            return False
        shapes, known = tuple(array.shape for array in element), self.function.compiled_shapes
        if len(known) < _COMPILED_SHAPES:
            known.add(shapes)
        return shapes in known

    def portions(self, stream: Stream) -> Stream:
        """The stream, cut into the blocks or single elements that this function is best run on."""
        function = self.function
        for piece in stream:
            if type(piece) is not Block:
                yield piece
                continue
            start = 0
            while start < piece.size:
                count = min(function.block_rows, piece.size - start)
                if not function.vectorizes:
                    yield from piece.part(start)
                    break
                if count < _FEW_ROWS:
                    yield piece.row(start)
                    start += 1
                else:
                    yield piece.part(start, start + count)
                    start += count

    def results(self, piece: Piece) -> list[Piece]:
        """The results for a portion: one block, or else an element or failure for each element."""
        kind, function = type(piece), self.function
        if kind is Failure:
            return [piece]
        if kind is not Block:
            result = self(piece)
            if function.vectorizes and function.block_rows == 1 and type(result) is not Failure:
                self._grow(sum(array.nbytes for array in result))
            return [result]
        try:
            results, row_bytes = function.on_block(piece, self.captured)
        except Exception:  # running the rows one by one puts an error at its own element
            results = [self(element) for element in piece]
            if not any(type(result) is Failure for result in results):
                function.vectorizes = False
            return results
        self._grow(row_bytes)
        return results

    def _grow(self, row_bytes: int) -> None:
        self.function.block_rows = min(self.function.block_rows * _GROWTH, rows_per_block(row_bytes))

    def scalar(self, element: Element) -> Any:
        """The one scalar that the function returns, as a Python value, or a failure."""
        return scalar_of(self(element))


def scalar_of(result: Piece) -> Any:
    """The Python value in a function's result, or a failure."""
    if type(result) is Failure:
        return result
    array: Array = result[0]
    if array.ndim:
        message = f"A dataset's function must return a scalar here, but returned shape {array.shape}."
        return failure(errors.InvalidArgumentError, message)
    return array.item()
