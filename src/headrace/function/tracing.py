"""Runs a Python function on placeholders, to make its graph."""

from __future__ import annotations

import importlib
import reprlib
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from headrace.core import nest
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype
from headrace.core.graph import Graph, Node
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.function import keys
from headrace.function.parameters import Arguments, Parameters
from headrace.ops import shapes


def exporting() -> Any:
    """The writer of graph files, which is built on this package and loads on first use."""
    return importlib.import_module("headrace.saving.graphs.exporting")


class FuncGraph(Graph):
    """The graph of a tf.function, which also knows how its inputs and outputs are nested."""

    def __init__(self, name: str, outer: Graph | None = None) -> None:
        super().__init__(name, outer)
        self.structured_input_signature: Arguments = (), {}
        self.structured_outputs: Any = None
        # While variables may be created: the first call's value of each parameter, for their initializers.
        self.argument_values: dict[int, Tensor] = {}

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the graph uses, and that still exist."""
        handles = [tensor.handle_data for tensor in self.captured]
        owners = [handle.owner() for handle in handles if handle and handle.owner]
        return tuple(owner for owner in owners if owner is not None)

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        """Those of `variables` that tapes watch by themselves."""
        return tuple(variable for variable in self.variables if variable.trainable)

    def as_graph_def(self, from_version: Any = None, add_shapes: bool = False) -> Any:
        """The graph as a `GraphDef`, with `_output_shapes` on its nodes if `add_shapes`."""
        return exporting().graph_def(self, add_shapes)

    @property
    def is_closed(self) -> bool:
        """Whether it can be called from anywhere, as it uses no tensor of a graph around it."""
        return not any(isinstance(tensor, SymbolicTensor) for tensor in self.captured)


class _Placeholders:
    """Turns example arguments into what the function is traced with, following the tokens of a key."""

    def __init__(self, graph: FuncGraph, key: keys.Key) -> None:
        self.graph = graph
        self.tokens: Iterator[keys.Token] = (token for token in key if token[0] != keys.KEYWORDS)
        self.objects: list[Any] = []  # those that the key holds by identity

    def make(self, value: Any, name: str) -> tuple[Any, Any]:
        """The stand-in for `value`, and its entry in the signature."""
        token = next(self.tokens)
        kind = token[0]
        if kind == keys.TENSOR:
            dtype, shape, name = as_dtype(token[1]), token[2], token[3] if any(token[3:]) else name
            spec = TensorSpec(() if isinstance(shape, Handle) else shape, dtype, name)
            return self.graph.parameter(dtype, shape, name), spec
        if kind == keys.NEST:
            pairs = [self.make(child, f"{name}_{label}") for label, child in nest.items_of(value)]
            return nest.sequence_like(value, [p[0] for p in pairs]), nest.sequence_like(
                value, [p[1] for p in pairs]
            )
        if kind == keys.TYPED and isinstance(token[1], TypeSpec):
            specs = nest.flatten(token[1], expand_composites=True)
            parts = [self.graph.parameter(spec.dtype, spec.shape._dims, name) for spec in specs]
            return nest.pack_sequence_as(token[1], parts, expand_composites=True), token[1]
        if kind == keys.TYPED:
            return token[1].placeholder_value(None), keys.Opaque(token, value)
        if kind == keys.OBJECT:
            self.objects.append(value.__self__ if type(value) is MethodType else value)
            return value, keys.Opaque(token, value)
        return value, value


def trace(
    function: Callable[..., Any], parameters: Parameters, call: Arguments, key: keys.Key, values: list[Any]
) -> tuple[FuncGraph, list[Any]]:
    """The graph of `function` for calls of type `key`, and the objects that it is only valid for.

    `call` is an example of such a call. `values` has its tensors if initializers may read them.
    """
    graph = FuncGraph(parameters.name, context.graph)
    with graph.as_default(), override(name_scope="", source=None):
        maker = _Placeholders(graph, key)
        named = list(parameters.named(*call))
        made = [maker.make(value, name) for name, value in named]
        args, kwargs = _arrange([stand_in for stand_in, _ in made], call)
        graph.structured_input_signature = _arrange([entry for _, entry in made], call)
        before = [_contents(stand_in) for stand_in, _ in made]
        graph.argument_values = dict(zip(map(id, graph.parameters), values))
        try:
            result = function(*args, **kwargs)
        finally:
            graph.argument_values = {}
        for (name, _), (stand_in, _), contents in zip(named, made, before):
            if not _same_contents(contents, _contents(stand_in)):
                raise ValueError(
                    f"{graph.name}() changed its argument `{name}`, which its caller would never see. "
                    "Change a copy, and return that."
                )
        graph.structured_outputs = nest.map_structure(lambda leaf: _as_output(leaf, graph), result)
        flat = nest.flatten(graph.structured_outputs, expand_composites=True)
        graph.finish([tensor for tensor in flat if tensor is not None])
    if graph.is_closed:
        graph.outer = None
    return graph, maker.objects


def _arrange(values: list[Any], like: Arguments) -> Arguments:
    count = len(like[0])
    by_name = dict(zip(sorted(like[1]), values[count:]))
    return tuple(values[:count]), {name: by_name[name] for name in like[1]}


def _contents(value: Any) -> list[tuple[Any, Any]]:
    return nest.flatten_with_tuple_paths(value)


def _same_contents(before: list[tuple[Any, Any]], after: list[tuple[Any, Any]]) -> bool:
    return len(before) == len(after) and all(a[0] == b[0] and a[1] is b[1] for a, b in zip(before, after))


def _as_output(value: Any, graph: FuncGraph) -> Any:
    if value is None or isinstance(value, Node):
        return None
    if isinstance(value, CompositeTensor):
        parts = [_as_output(part, graph) for part in nest.flatten(value, expand_composites=True)]
        return nest.pack_sequence_as(value, parts, expand_composites=True)
    try:
        tensor = convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{graph.name}() returned {reprlib.repr(value)}, a {type(value).__name__}. A tf.function can "
            "return only tensors, None, what converts to a tensor, and lists, tuples and dicts of these."
        ) from error
    return shapes.identity(tensor)
