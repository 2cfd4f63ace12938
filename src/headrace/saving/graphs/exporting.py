"""Writes graphs as the `NodeDef`s and `FunctionDef`s that TensorFlow runs.

Three things differ from the engine's form. Program order becomes control inputs. Ops that TensorFlow lacks
are expanded through their bodies. A loop gains the two leading variables that TensorFlow's gradient expects.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.context import override
from headrace.core.errors import NotKnown
from headrace.core.graph import Const, Graph, Node, Placeholder
from headrace.core.op import CUSTOM, Effect
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import control_flow
from headrace.saving.graphs import attributes, custom_gradients
from headrace.saving.graphs.registry import CALLS_PYTHON, output_sizes
from headrace.wire import graph_protos

_FIXED_TYPES = {dtype.name for dtype in dtypes.ANY}
_STATELESS = {"Case": "StatelessCase", "If": "StatelessIf", "While": "StatelessWhile"}
# The attribute that holds the length of an op's input list, where that is not `N`.
_LENGTHS = {"RaggedTensorToSparse": "RAGGED_RANK", "RaggedTensorToTensor": "num_row_partition_tensors"}
_serial_numbers = itertools.count(1)


def versions() -> Any:
    """The `VersionDef` of the graphs that we write."""
    return graph_protos.VersionDef(producer=graph_protos.PRODUCER, min_consumer=12)


def add_node(nodes: Any, name: str, op: str, inputs: Iterable[str] = (), /, **attrs: Any) -> Any:
    """Append a `NodeDef` with attributes in the engine's form."""
    node = nodes.add(name=name, op=op, input=inputs)
    for key, value in attrs.items():
        node.attr[key].CopyFrom(attributes.to_proto(key, value))
    return node


class Names:
    """Hands out names that TensorFlow accepts, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(map(str.lower, taken), 1)

    def node(self, wanted: str) -> str:
        return self._unique(re.sub(r"[^A-Za-z0-9_./>-]", "_", wanted).lstrip("_/>-") or "node")

    def argument(self, wanted: str) -> str:
        name = re.sub(r"[^a-z0-9_]", "_", wanted.lower())
        return self._unique(name if name[:1].isalpha() else f"arg_{name}")

    def _unique(self, name: str) -> str:
        count = self._counts.get(name.lower(), 0)
        self._counts[name.lower()] = count + 1
        return self._unique(f"{name}_{count}") if count else name


class LibraryWriter:
    """Fills a `FunctionDefLibrary`, with one function for each graph."""

    def __init__(self, library_def: Any, keeps_gradients: bool = False) -> None:
        self.library_def, self.keeps_gradients = library_def, keeps_gradients
        # Each custom gradient, the function that it belongs to, and the tensors that it uses of that.
        self.gradients: list[tuple[Graph, str, list[str]]] = []
        self._written: dict[Graph, str] = {}

    def function(self, graph: Graph, name: str | None = None) -> str:
        """The name of the function for `graph`, whose arguments are all of the graph's inputs."""
        if graph not in self._written:
            name = name or f"__inference_{graph.name}_{next(_serial_numbers)}"
            self._written[graph] = name = re.sub(r"[^A-Za-z0-9_]", "_", name)
            self.library_def.function.append(self._define(graph, name))
        return self._written[graph]

    def add_gradient(self, mark: str, graph: Graph, forward: str, captured: list[str]) -> None:
        """Register `graph` as the gradient of the nodes that have this mark."""
        self.keeps_gradients = False  # a gradient may call its own function, without end
        name = self.function(graph)
        self.keeps_gradients = True
        self.library_def.registered_gradients.add(gradient_func=name, registered_op_type=mark)
        self.gradients.append((graph, forward, captured))

    def _define(self, graph: Graph, name: str) -> Any:
        function = graph_protos.FunctionDef(signature={"name": name, "is_stateful": bool(graph.effect)})
        signature, names = function.signature, Names()
        writer = NodeWriter(function.node_def, self, names, name)
        for position, tensor in enumerate(graph.inputs):
            label = writer.references[id(tensor)] = names.argument(tensor.op.name)
            argument = signature.input_arg.add(name=label, type=tensor.dtype.as_datatype_enum)
            if (held := tensor.handle_data) and tensor.dtype is dtypes.resource:
                shape = attributes.shape_proto(held.shape)
                argument.handle_data.add(dtype=held.dtype.as_datatype_enum, shape=shape)
            given = {"_output_shapes": [tensor._shape], "_user_specified_name": tensor.op.name}
            for key, value in given.items():
                function.arg_attr[position].attr[key].CopyFrom(attributes.to_proto(key, value))
        input_shapes = [tensor._shape for tensor in graph.inputs]
        function.attr["_input_shapes"].CopyFrom(attributes.to_proto("_input_shapes", input_shapes))
        writer.write(graph.live_nodes())
        results = Names(argument.name for argument in signature.input_arg)
        for tensor in graph.outputs:
            label = results.argument("output")
            signature.output_arg.add(name=label, type=tensor.dtype.as_datatype_enum)
            function.ret[label] = writer.references[id(tensor)]
        for effect in writer.writes:
            signature.control_output.append(effect)
            function.control_ret[effect] = effect
        return function


class NodeWriter:
    """Appends the `NodeDef`s of one graph or function to `out`."""

    def __init__(
        self, out: Any, library: LibraryWriter, names: Names, function_name: str = "", ordered: bool = True
    ) -> None:
        self.out, self.library, self.names = out, library, names
        self.function_name, self.in_function, self.ordered = function_name, bool(function_name), ordered
        self._tensor_names: dict[str, str] = {}
        self.references: dict[int, str] = {}  # by the id of a tensor
        self.writes: list[str] = []
        self._reads: list[str] = []  # since the last write
        self._bodies: list[Graph] = []  # kept, so that no tensor's id is used again

    def write(self, nodes: Iterable[Node], prefix: str | None = None) -> None:
        """Write nodes in order. Without a prefix, those of a graph keep their names."""
        for node in nodes:
            keeps_name = prefix is None and not self.in_function and re.match(r"[A-Za-z0-9.]", node.name)
            name = node.name if keeps_name else self.names.node((prefix or "") + node.name)
            if (original := getattr(node, "node_def_proto", None)) is not None:
                self.out.append(original)
                self.out[-1].name, self.out[-1].input[:] = name, self._inputs(node)
            elif node.type == "_CustomGradient":
                self._custom_gradient(node, name)
            elif node.type.startswith("_") or (node.type.startswith(CUSTOM) and node.op.composite_rule):
                self._expand(node, name)
            elif node.op is control_flow.While:
                self._loop(node, name)
            else:
                self._plain(node, name)

    def _reference(self, tensor: Tensor) -> str:
        if id(tensor) in self.references:
            return self.references[id(tensor)]
        return tensor.name.removesuffix(":0")  # a node of a graph, perhaps a later one

    def _inputs(self, node: Node) -> list[str]:
        controls = () if self.in_function else getattr(node, "control_inputs", ())
        return [*map(self._reference, node.inputs), *(f"^{each.name}" for each in controls)]

    def _output(self, name: str, argument: str, index: int, position: int | None = None) -> str:
        flat = f"{name}:{index if position is None else position}"
        if not self.in_function:
            return flat.removesuffix(":0")
        self._tensor_names[f"{name}:{argument}:{index}"] = flat
        return f"{name}:{argument}:{index}"

    def _add(self, name: str, op: str, inputs: list[str], effect: Effect, attrs: dict[str, Any]) -> None:
        if effect and self.ordered:
            earlier = self.writes[-1:] + (self._reads if effect is Effect.WRITES else [])
            inputs = inputs + [f"^{each}" for each in earlier]
            if effect is Effect.WRITES:
                self.writes.append(name)
                self._reads = []
            else:
                self._reads.append(name)
        # A function goes into the library first, as `out` may be part of the same message.
        values = {key: attributes.to_proto(key, value, self.library.function) for key, value in attrs.items()}
        self.out.add(name=name, op=op, input=inputs, attr=values)

    def constant(self, name: str, array: Array, controls: Sequence[str] = ()) -> str:
        """Write a Const, and return the reference to it."""
        name = self.names.node(name)
        add_node(self.out, name, "Const", controls, value=array, dtype=dtypes.as_dtype(array.dtype))
        return self._output(name, "output", 0)

    def _plain(self, node: Node, name: str) -> None:
        if node.type in CALLS_PYTHON:
            raise _unsaveable(node, "it calls Python code. Write that part with TensorFlow ops")
        op, attrs = node.type, _implied_attrs(node)
        attrs |= {key: value for key, value in node.attrs.items() if not key.startswith("_")}
        if isinstance(node.op, control_flow.GraphOp):
            attrs["Tout"] = [tensor.dtype for tensor in node.outputs]
            if node.op is control_flow.PartitionedCall:
                op = "StatefulPartitionedCall" if node.effect else op
            else:
                op = op if node.effect else _STATELESS[op]
                attrs["output_shapes"] = [tensor._shape for tensor in node.outputs]
        elif node.op in (Placeholder, control_flow.FakeParam):
            attrs["shape"] = node.outputs[0]._shape
        elif node.op is Const and not attrs["dtype"].is_numpy_compatible:
            raise _unsaveable(node, "it is a handle, which has no value outside this process")
        elif self.in_function and attrs.get("shared_name") == "":
            attrs["shared_name"] = f"{op}_{next(_serial_numbers)}"  # TensorFlow finds resources by name
        self._add(name, op, self._inputs(node), node.effect, attrs)
        sizes = output_sizes(node.op, node.inputs, node.attrs, len(node.outputs))
        places = [(each.name, i) for each, size in zip(node.op.signature.outputs, sizes) for i in range(size)]
        for position, (tensor, place) in enumerate(zip(node.outputs, places, strict=True)):
            self.references[id(tensor)] = self._output(name, *place, position)

    def _alias(self, node: Node, name: str, values: list[str]) -> None:
        """Make `values` the outputs of `node`, which in a graph can then be fetched by its name."""
        if values and not self.in_function:
            add_node(self.out, name, "IdentityN", values, T=[tensor.dtype for tensor in node.outputs])
            values = [self._output(name, "output", index) for index in range(len(values))]
        self.references.update(zip(map(id, node.outputs), values, strict=True))

    def _loop(self, node: Node, name: str) -> None:
        cond, body = (_counting(node.attrs[key], key == "body") for key in ("cond", "body"))
        inputs = self._inputs(node)
        leading = [
            self.constant(f"{name}/loop_counter", np.array(0, np.int32)),
            self.constant(f"{name}/maximum_iterations", np.array(-1, np.int32)),
        ]
        attrs = {"cond": cond, "body": body, "T": [tensor.dtype for tensor in body.inputs]}
        attrs["output_shapes"] = [tensor._shape for tensor in body.inputs]
        loop = name if self.in_function else self.names.node(f"{name}/loop")
        self._add(loop, "While" if node.effect else "StatelessWhile", leading + inputs, node.effect, attrs)
        self._alias(node, name, [self._output(loop, "output", 2 + i) for i in range(len(node.outputs))])

    def _custom_gradient(self, node: Node, name: str) -> None:
        """Without its function, the mark makes a reader refuse the gradient rather than get it wrong."""
        library, mark = self.library, f"CustomGradient-{next(_serial_numbers)}"
        results = node.inputs[: len(node.outputs)]
        inputs, types = [*map(self._reference, results)], [tensor.dtype for tensor in results]
        if library.keeps_gradients and self.function_name and (traced := custom_gradients.trace(node)):
            graph, sources = traced
            for source, gradient in zip(sources, graph.outputs):
                inputs.append(self._reference(source))
                types.append(gradient.dtype)
                if source.dtype is dtypes.resource:
                    read = self.names.node(f"{name}/ReadVariableOp")
                    self._add(read, "ReadVariableOp", inputs[-1:], Effect.READS, {"dtype": gradient.dtype})
                    inputs[-1] = self._output(read, "value", 0)
            captured = [self._tensor_name(self._reference(tensor)) for tensor in graph.captured]
            library.add_gradient(mark, graph, self.function_name, captured)
        else:  # the arguments, so that every path from them meets the mark
            arguments = [t for t in node.inputs[len(results) :] if t.dtype in dtypes.INEXACT]
            inputs += map(self._reference, arguments)
            types += [tensor.dtype for tensor in arguments]
        self._add(name, "IdentityN", inputs, Effect.NONE, {"T": types, custom_gradients.MARK: mark})
        for index, tensor in enumerate(node.outputs):
            self.references[id(tensor)] = self._output(name, "output", index)

    def _tensor_name(self, reference: str) -> str:
        """The name that a tensor of a function has once that is a graph again."""
        return self._tensor_names.get(reference, f"{reference}:0")

    def _expand(self, node: Node, name: str) -> None:
        if node.type in ("_GrantPaths", "_PermittedPath"):
            self._alias(node, name, [*map(self._reference, node.inputs[: len(node.outputs)])])
            return
        if "problem" in node.attrs:
            raise _unsaveable(node, str(node.attrs["problem"]).rstrip("."))
        if node.op.composite_rule is None:
            raise _unsaveable(node, "TensorFlow has no such op. Keep that step outside the saved function")
        with Graph(name, node.graph).as_default() as body, override(name_scope="", source=node.source):
            try:
                body.finish(node.op.as_list(node.op.composite_rule(*node.inputs, **node.attrs)))
            except NotKnown as error:
                raise _unsaveable(node, f"more of its shapes must be known. {error}".rstrip(".")) from None
        self._bodies.append(body)
        for outside, inside in body.captures.values():
            is_constant = isinstance(outside, EagerTensor)
            if is_constant and not outside.dtype.is_numpy_compatible:
                raise _unsaveable(node, "it holds state that no file can")
            self.references[id(inside)] = (
                self.constant(f"{name}/constant", outside._storage)
                if is_constant
                else self._reference(outside)
            )
        self.write(body.live_nodes(), prefix=f"{name}/")
        self._alias(node, name, [self.references[id(tensor)] for tensor in body.outputs])


def _unsaveable(node: Node, reason: str) -> ValueError:
    return ValueError(f"The op {node.type.lstrip('_')}, made at {node.source}, cannot be saved: {reason}.")


def _implied_attrs(node: Node) -> dict[str, Any]:
    """The attributes that follow from a node's inputs."""
    signature = node.op.signature
    attrs: dict[str, Any] = {}
    arguments = signature.spread(len(node.inputs))
    for argument in signature.inputs:
        types = [tensor.dtype for each, tensor in zip(arguments, node.inputs) if each is argument]
        is_fixed = argument.type in _FIXED_TYPES
        if argument.is_list and not is_fixed and argument.type not in signature.allowed:
            attrs[argument.type] = types
            continue
        if argument.is_list:
            attrs[_LENGTHS.get(node.type, "N")] = len(types)
        if types and not is_fixed:
            attrs[argument.type] = types[0]
    if node.type == "MaxPool3DGrad":
        attrs["TInput"] = attrs["T"]
    return attrs


def _counting(graph: Graph, is_body: bool) -> Graph:
    """A loop's condition or body, with a count of the iterations and an unused limit as first variables."""

    def make() -> Graph:
        with Graph(graph.name).as_default() as counting, override(name_scope=""):
            count, limit = (counting.parameter(dtypes.int32, (), name) for name in ("counter", "limit"))
            counting.nodes += graph.nodes  # shared, not replayed: they keep the shapes that they were given
            counting.parameters += graph.inputs
            counting.effect = graph.effect
            counting.outputs = ([count + 1, limit] if is_body else []) + graph.outputs
        return counting

    return control_flow.derived(graph, ("counting", is_body), make)


def write_nodes(nodes: Sequence[Node], out: Any, library: LibraryWriter) -> None:
    """Append the nodes of a graph whose order lies in their `control_inputs`, under their own names."""
    NodeWriter(out, library, Names(node.name for node in nodes), ordered=False).write(nodes)


def graph_def(graph: Graph, add_shapes: bool = False) -> Any:
    """A function's graph as a `GraphDef`. Its inputs, captured ones too, are placeholders."""
    result = graph_protos.GraphDef(versions=versions())
    names = Names(node.name for node in graph.nodes)
    writer = NodeWriter(result.node, LibraryWriter(result.library), names)
    writer.write([tensor.op for tensor in graph.inputs] + graph.live_nodes())
    # Whoever fetches a result must also get the side effects.
    results = {tensor.op.name for tensor in graph.outputs if tensor.op.type == "Identity"}
    results -= {name for node in result.node for name in node.input}
    shapes = {node.name: [tensor._shape for tensor in node.outputs] for node in graph.nodes if add_shapes}
    for node in result.node:
        if node.name in results:
            node.input.extend(f"^{name}" for name in writer.writes[-1:])
        if node.name in shapes:
            node.attr["_output_shapes"].CopyFrom(attributes.to_proto("_output_shapes", shapes[node.name]))
    return result


def function_def(graph: Graph, name: str) -> Any:
    """A function's graph as a `FunctionDef`, without the functions that it calls."""
    library = LibraryWriter(graph_protos.FunctionDefLibrary())
    library.function(graph, name)
    return library.library_def.function[-1]
