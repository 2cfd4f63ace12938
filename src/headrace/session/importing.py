"""`tf.import_graph_def`: each `NodeDef` becomes one op of a `tf.Graph`, under its own name."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.context import context, init_scope, override
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.graph import Node, shape_or_handle
from headrace.core.names import name_scope
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.source import current_source
from headrace.core.tensor import Tensor
from headrace.ops.legacy import dataflow
from headrace.saving.graphs import attributes
from headrace.saving.graphs.importing import (
    MALFORMED,
    Library,
    Reference,
    Unrunnable,
    in_order,
    parse_reference,
)
from headrace.saving.graphs.registry import find_op
from headrace.saving.sandbox import Sandbox
from headrace.session import iterators
from headrace.session.graph import Graph, get_default_graph
from headrace.session.lowering import lower
from headrace.session.resources import TABLES, Resources, unshared
from headrace.wire import graph_protos

_SCALAR_PLACEHOLDERS = 22  # before this version, an empty shape meant an unknown one
_MOST_OUTPUTS = 1 << 16

# Stands for a node that we cannot run. It keeps its place in the graph, so its outputs can be fed.
Opaque = Op(
    "_Opaque(inputs: Tin[]) -> outputs: Tout[]",
    attrs={"Tout": REQUIRED, "problem": REQUIRED, "library": REQUIRED},
    effect=Effect.WRITES,
)


@Opaque.kernel
def _fail(*inputs: Any, problem: Unrunnable, **attrs: Any) -> None:
    raise problem.error()


# A table that a function of the library makes, and that each call of it finds again by name.
_NamedTable = Op("_NamedTable() -> handle: resource", attrs={"table": REQUIRED}, effect=Effect.READS)
_NamedTable.shape(lambda table: ())
_NamedTable.kernel(lambda table: table._storage)


def _likely_types(node_def: Any, count: int) -> tuple[DType, ...]:
    """The dtypes of at least `count` outputs of an op whose definition we lack."""
    name, attr = node_def.op, node_def.attr
    if "Dataset" in name:
        return (dtypes.variant,) * count
    if name.removesuffix("V2").endswith(("Iterator", "Queue", "Reader", "FromStringHandle")):
        return (dtypes.resource,) * count
    found: tuple[Any, ...] = (dtypes.string,) if "Summary" in name or "Reader" in name else (dtypes.float32,)
    for key in ("T", "dtype", "out_type", "dtypes", "Tout", "component_types", "output_types"):
        if key in attr and "Summary" not in name:
            with contextlib.suppress(*MALFORMED):  # a dtype that we lack
                value = attributes.from_proto(attr[key])
                types = value if isinstance(value, tuple) else (value,)
                found = types if types and all(isinstance(each, DType) for each in types) else found
    return found + found[-1:] * (count - len(found))


class _Importer:
    def __init__(
        self, graph: Graph, graph_def: Any, mapped: dict[Reference, Any], sandbox: Sandbox | None
    ) -> None:
        self.graph, self.graph_def, self.mapped = graph, graph_def, mapped
        self.library = Library(graph_def.library, sandbox)
        self.library.handlers |= dict.fromkeys(TABLES, self._table)
        self.tables: dict[str, Tensor] = {}
        self.nodes: dict[str, Node] = {}
        self.frames: dict[str, str] = {}
        self.definitions = {node.name: node for node in graph_def.node}
        if len(self.definitions) < len(graph_def.node):
            twice = Counter(node.name for node in graph_def.node).most_common(1)[0][0]
            raise ValueError(f"The graph has two nodes named {twice!r}.")
        self.inputs = {node.name: [*map(parse_reference, node.input)] for node in graph_def.node}
        self.used: Counter[str] = Counter()  # how many outputs each node must have
        for reference in (each for listed in self.inputs.values() for each in listed):
            self.used[reference.node] = max(self.used[reference.node], reference.position + 1)

    def _is_back_edge(self, reference: Reference) -> bool:
        source = self.definitions.get(reference.node)
        return source is not None and source.op.endswith("NextIteration") and reference.position >= 0

    def _in_order(self) -> Iterator[Any]:
        forward = dict(self.definitions)
        for name, node in self.definitions.items():
            if node.op.endswith("Merge"):
                kept = [text for text in node.input if not self._is_back_edge(parse_reference(text))]
                forward[name] = graph_protos.NodeDef(name=name, input=kept)
        return (self.definitions[node.name] for node in in_order(forward, list(forward)))

    def run(self, scope: str) -> None:
        self.graph.imported_functions |= self.library.definitions
        loops = []
        # Helper nodes get a scope of their own, so that they take no name that the file uses.
        with override(name_scope=f"{scope}imported/"):
            for node_def in self._in_order():
                references = self.inputs[node_def.name]
                later = [r for r in references if node_def.op.endswith("Merge") and self._is_back_edge(r)]
                data = [self.element(r) for r in references if r.position >= 0 and r not in later]
                node = self.nodes[node_def.name] = self._add(node_def, data)
                node.control_inputs += [self.element(r) for r in references if r.position < 0]  # type: ignore[operator]
                self.graph.rename(node, self.graph.unique_name(scope + node_def.name))
                node.node_def_proto = self._kept(node, node_def, scope)
                if later:
                    loops.append((node, later))
                    node.outputs[0]._shape = None  # type: ignore[misc]
        for node, later in loops:
            node.inputs += map(self.element, later)

    def element(self, reference: Reference) -> Any:
        if reference in self.mapped:
            found = self.mapped[reference]
            return (
                getattr(found, "op", found) if reference.position < 0 and isinstance(found, Tensor) else found
            )
        node = self.nodes[reference.node]
        if reference.position >= len(node.outputs):
            raise ValueError(
                f"The graph uses output {reference.position} of {node.name!r}, which has no such."
            )
        return node if reference.position < 0 else node.outputs[reference.position]

    def _add(self, node_def: Any, inputs: list[Tensor]) -> Node:
        try:
            if node_def.op in ("Placeholder", "PlaceholderV2"):
                self._placeholder(node_def)
            elif node_def.op in iterators.LATE_OPS:
                raise Unrunnable(f"The node {node_def.name!r} ({node_def.op}) runs only in a session.")
            else:
                self.library.add_node(node_def, inputs)
        except Unrunnable as problem:
            count = min(max(self.used[node_def.name], 1), _MOST_OUTPUTS)
            Opaque(*inputs, Tout=_likely_types(node_def, count), problem=problem, library=self.library)
        return self.graph.nodes[-1]

    def _table(self, library: Library, node_def: Any, inputs: list[Tensor], name: str | None) -> list[Tensor]:
        op: Any = find_op(node_def.op)
        attrs = library.attrs_of(node_def, op)
        if context.graph is self.graph:
            return op.apply([], attrs)
        key = attrs["shared_name"] or node_def.name
        if key not in self.tables:
            with init_scope():
                self.tables[key] = unshared(op, attrs)
        return [_NamedTable(table=self.tables[key])]

    def _placeholder(self, node_def: Any) -> None:
        attr = node_def.attr
        shape = attributes.read_shape(attr["shape"].shape) if "shape" in attr else None
        if shape == () and self.graph_def.versions.producer < _SCALAR_PLACEHOLDERS:
            shape = None
        try:
            self.graph.placeholder(attributes.read_dtype(attr["dtype"].type), shape)
        except MALFORMED as error:
            raise Unrunnable(f"The placeholder {node_def.name!r} cannot be used. {error}") from None

    def _kept(self, node: Node, node_def: Any, scope: str) -> Any:
        """What to write if the graph is exported again. A loop gets a name that no other has."""
        if node.op not in dataflow.ENTERS and "_class" not in node_def.attr:
            return node_def
        copy = graph_protos.NodeDef()
        copy.CopyFrom(node_def)
        copy.attr.pop("_class", None)
        if node.op in dataflow.ENTERS:
            frame = node.attrs["frame_name"]
            if frame not in self.frames:
                self.frames[frame] = self.graph.unique_name(f"{scope}{frame}/frame")
            node.attrs["frame_name"], copy.attr["frame_name"].s = (
                self.frames[frame],
                self.frames[frame].encode(),
            )
        return copy


def import_into(
    graph: Graph,
    graph_def: Any,
    input_map: Any,
    wanted: Sequence[str],
    name: str,
    sandbox: Sandbox | None = None,
) -> tuple[list[Any], str]:
    """Add a `GraphDef`'s nodes to `graph`. Returns the elements named in `wanted`, and the names' prefix."""
    if not hasattr(graph_def, "SerializeToString") or not hasattr(graph_def, "node"):
        raise TypeError(f"`graph_def` must be a GraphDef, not {type(graph_def).__name__}.")
    graph_def = graph_protos.GraphDef.FromString(graph_def.SerializeToString())  # ours to keep, of our class
    with graph.as_default(), override(source=current_source()._replace(entered=())):
        mapped: dict[Reference, Any] = {
            parse_reference(key): value
            if isinstance(value, Node)
            else graph.capture(convert_to_tensor(value))
            for key, value in (input_map or {}).items()
        }
        importer = _Importer(graph, graph_def, mapped, sandbox)
        references = [parse_reference(text if ":" in text else f"^{text}") for text in wanted]
        for reference in [*mapped, *references]:
            if reference.node not in importer.definitions:
                raise ValueError(f"The graph has no node named {reference.node!r}.")
            importer.used[reference.node] = max(importer.used[reference.node], reference.position + 1)
        with name_scope(name) if name else contextlib.nullcontext(context.name_scope) as scope:
            try:
                importer.run(scope)
            except Unrunnable as problem:
                raise ValueError(str(problem)) from None
    for reference, value in mapped.items():
        original = importer.nodes[reference.node].outputs[reference.position :][:1]
        if reference.position >= 0 and [tensor.dtype for tensor in original] != [value.dtype]:
            raise ValueError(
                f"`input_map` replaces {original or reference.node} by {value!r}, of another dtype."
            )
    return [importer.element(reference) for reference in references], scope


def import_graph_def(
    graph_def: Any,
    input_map: Any = None,
    return_elements: Any = None,
    name: str | None = None,
    op_dict: Any = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Add a `GraphDef` to the current graph under the scope `name`, and return the `return_elements`.

    `input_map` replaces its tensors, by name, with the caller's. Ops that headrace lacks fail only if run.
    In a `tf.function`, only what `return_elements` need is added.
    """
    if isinstance(return_elements, str) or not all(isinstance(each, str) for each in return_elements or ()):
        raise TypeError(f"`return_elements` must be a list of names, not {return_elements!r}.")
    name, wanted = "import" if name is None else name, list(return_elements or ())
    if context.graph is None or context.graph.is_program:
        elements = import_into(get_default_graph(), graph_def, input_map, wanted, name)[0]
    else:
        given = {key: convert_to_tensor(value) for key, value in (input_map or {}).items()}
        graph = Graph()
        feeds = {key: graph.placeholder(value.dtype, shape_or_handle(value)) for key, value in given.items()}
        fetches = import_into(graph, graph_def, feeds, wanted, name)[0]
        try:
            elements = lower(graph, [(feeds[key], given[key]) for key in given], fetches, Resources())
        except errors.InvalidArgumentError as error:
            raise ValueError(f"{error.message} In a tf.function, pass it in `input_map`.") from None
    return None if return_elements is None else elements
