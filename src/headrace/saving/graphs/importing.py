"""Adds `NodeDef`s to the graph being traced, and makes graphs of a library's functions.

A function is read only when something calls it, and then for the shapes of that call's operands. The shapes
that a file claims for intermediate results are never believed, because compiled code relies on them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes, errors
from headrace.core.context import context, override
from headrace.core.dtypes import DType
from headrace.core.errors import NotKnown
from headrace.core.graph import Graph, shape_or_handle
from headrace.core.op import CUSTOM, OPS, REQUIRED, Effect, Op
from headrace.core.shape import Shape, generalize
from headrace.core.source import current_source
from headrace.core.tensor import Handle, Tensor
from headrace.ops import control_flow, random_seeds, shapes
from headrace.saving.graphs import attributes, custom_gradients
from headrace.saving.graphs.registry import ALIASES, CALLS_PYTHON, find_op, output_sizes
from headrace.saving.sandbox import PermittedPath, Sandbox

Type = tuple[DType, Shape | Handle]
Handler = Callable[["Library", Any, list[Tensor], "str | None"], Sequence[Tensor]]

# By op name: (library, NodeDef, inputs, name) -> flat outputs. These come before the registry.
HANDLERS: dict[str, Handler] = {}

# The inputs that name files, and in which way.
_PATH_INPUTS = {
    "InitializeTableFromTextFile": {1: "file"},
    "InitializeTableFromTextFileV2": {1: "file"},
    "MatchingFiles": {0: "pattern"},
    "MergeV2Checkpoints": {0: "prefix", 1: "prefix"},
    "ReadFile": {0: "file"},
    "Restore": {0: "prefix"},
    "RestoreSlice": {0: "prefix"},
    "RestoreV2": {0: "prefix"},
    "Save": {0: "prefix"},
    "SaveSlices": {0: "prefix"},
    "SaveV2": {0: "prefix"},
    "WriteFile": {0: "file"},
}
_DEEPEST = 100  # functions, branches and loops within one another
_MOST_OPS = 5_000_000  # with every call written out, as the compiler does
# What rules raise on attributes and inputs that no sound graph has.
MALFORMED = (NotKnown, ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


class Unrunnable(Exception):
    """A node cannot be run. `error()` is what to raise if somebody needs it to."""

    def __init__(self, message: str, kind: type[errors.OpError] = errors.InvalidArgumentError) -> None:
        super().__init__(message)
        self.kind = kind

    def error(self) -> errors.OpError:
        return self.kind(None, None, str(self))


def _raise(problem: Unrunnable, **attrs: Any) -> None:
    raise problem.error()


# These stand for an unrunnable node's value, and for its side effect.
NoValue = Op(
    "_NoValue() -> output: dtype",
    attrs={"dtype": REQUIRED, "problem": REQUIRED},
    effect=Effect.READS,
    differentiable=False,
)
Fail = Op("_Fail()", attrs={"problem": REQUIRED}, effect=Effect.WRITES, differentiable=False)
NoValue.kernel(_raise)
Fail.kernel(_raise)


class Reference(NamedTuple):
    """An input of a node: `node`, `node:index`, `node:argument:index` or `^node`."""

    node: str
    argument: str
    position: int  # -1 for a control input


def parse_reference(text: str) -> Reference:
    """What a node's input refers to."""
    if text.startswith("^"):
        return Reference(text[1:], "", -1)
    node, *rest = text.split(":")
    position = int(rest.pop()) if rest and rest[-1].isdecimal() else 0
    return Reference(node, rest[0] if rest else "", position)


def in_order(nodes: dict[str, Any], roots: Sequence[str], given: Collection[str] = ()) -> Iterator[Any]:
    """The nodes that `roots` need, each after its inputs, leaving out those `given`."""
    done, entered = set(given), set()
    stack = list(reversed(roots))
    while stack:
        name = stack[-1]
        if name in done:
            stack.pop()
        elif name not in nodes:
            raise Unrunnable(f"The graph is damaged: it uses a node {name!r}, but has none of that name.")
        elif name in entered:
            done.add(stack.pop())
            yield nodes[name]
        else:
            entered.add(name)
            waiting = [each for text in nodes[name].input if (each := parse_reference(text).node) not in done]
            if not entered.isdisjoint(waiting):
                raise Unrunnable(f"The graph is damaged: the node {name!r} depends on itself.")
            stack += reversed(waiting)


def type_of(tensor: Tensor) -> Type:
    """All that is statically known of a tensor but its value."""
    return tensor.dtype, shape_or_handle(tensor)


class Library:
    """The functions of one loaded graph, and the files that it may touch."""

    def __init__(self, library_def: Any = None, sandbox: Sandbox | None = None) -> None:
        self.sandbox = sandbox or Sandbox()
        self.definitions: dict[str, Any] = {}
        self.gradients: dict[str, Callable[[], custom_gradients.SavedGradient]] = {}  # by their mark
        self.handlers: dict[str, Handler] = {}  # like HANDLERS, for this library alone
        self._graphs: dict[Any, Graph] = {}
        self._sizes: dict[Graph, int] = {}
        self._streams: dict[tuple[str, str], random_seeds.Stream] = {}
        self._reading: list[str] = []
        self._lock = threading.RLock()
        self._source = current_source()._replace(entered=())  # errors point at the line that loaded the file
        if library_def is not None:
            self.extend(library_def)

    def extend(self, library_def: Any) -> None:
        """Add the functions of a `FunctionDefLibrary`."""
        self.definitions |= {function.signature.name: function for function in library_def.function}

    def definition(self, name: str) -> Any:
        """The `FunctionDef` of that name."""
        if name not in self.definitions:
            raise Unrunnable(f"The graph calls a function {name!r}, which its library lacks.")
        return self.definitions[name]

    def reaches_files(self, name: str) -> bool:
        """Whether the function `name`, or one that it calls, has an op that takes a path."""
        waiting, seen = [name], {name}
        while waiting:
            for node in self.definition(waiting.pop()).node_def:
                if node.op in _PATH_INPUTS:
                    return True
                op = OPS.get(ALIASES.get(node.op, node.op))
                called = _functions_of(node, op) if isinstance(op, control_flow.GraphOp) else [node.op]
                waiting += [each for each in called if each in self.definitions and each not in seen]
                seen.update(called)
        return False

    def add_node(
        self, node: Any, inputs: list[Tensor], name: str | None = None, used: Collection[int] | None = None
    ) -> list[Any]:
        """Apply a `NodeDef` to its data inputs, and return its flat outputs. Raises `Unrunnable`.

        Missing attributes take their defaults. If `used` is given, a call or a branch computes only those
        outputs, and gives None for the others.
        """
        try:
            if node.op in _PATH_INPUTS:
                inputs = list(inputs)
                for position, kind in _PATH_INPUTS[node.op].items():
                    inputs[position] = PermittedPath(inputs[position], sandbox=self.sandbox, kind=kind)
            if handler := self.handlers.get(node.op) or HANDLERS.get(node.op):
                return list(handler(self, node, inputs, name))
            if node.op in self.definitions:
                return self._call(control_flow.PartitionedCall, [node.op], inputs, name, None)
            if rewrite := _rewrite_of(node.op):
                attrs = {key: attributes.from_proto(node.attr[key]) for key in node.attr if key[0] != "_"}
                with override(name_scope=f"{name or node.op}/"):
                    return [shapes.identity(tensor) for tensor in rewrite.function(attrs, *inputs)]
            op = self._op_for(node)
            if op is control_flow.While:
                return self._loop(node.attr["cond"].func.name, node.attr["body"].func.name, inputs, name)
            if isinstance(op, control_flow.GraphOp):
                return self._call(op, _functions_of(node, op), inputs, name, used)
            if op is shapes.IdentityN and custom_gradients.MARK in node.attr:
                return self._with_gradient(node, inputs)
            attrs = self.attrs_of(node, op)
            if op.name == "Const" and context.graph is not None:
                return [context.graph.constant(attrs["value"], dtypes.as_dtype(attrs["value"].dtype), name)]
            return list(op.apply(inputs, attrs, name))
        except MALFORMED as error:
            raise Unrunnable(f"The node {node.name!r} ({node.op}) cannot run. {error}") from error
        except errors.OpError as error:
            raise Unrunnable(
                f"The node {node.name!r} ({node.op}) cannot run. {error}", type(error)
            ) from error

    def gradient_of(self, node: Any) -> custom_gradients.SavedGradient | None:
        """The custom gradient that was saved for a node."""
        mark = node.attr.get(custom_gradients.MARK) if node.op == "IdentityN" else None
        read = None if mark is None else self.gradients.get(mark.s.decode())
        return None if read is None else read()

    def _with_gradient(self, node: Any, inputs: list[Tensor]) -> list[Tensor]:
        def call(function: str, operands: list[Tensor]) -> list[Tensor]:
            try:
                return self._call(control_flow.PartitionedCall, [function], operands, None, None)
            except Unrunnable as problem:
                raise problem.error() from None

        count, saved = len(node.attr["T"].list.type), self.gradient_of(node)
        attached = saved and custom_gradients.attach(inputs[:count], inputs[count:], saved, call)
        return attached or custom_gradients.attach_none(inputs[:count], node.name)

    def _op_for(self, node: Any) -> Op:
        if node.op in CALLS_PYTHON:
            problem = "calls a Python function of the program that wrote the graph, which no file holds"
            raise Unrunnable(f"The node {node.name!r} ({node.op}) {problem}.", errors.UnimplementedError)
        op = find_op(node.op)
        if op is None or op.name == "Placeholder":
            raise Unrunnable(
                f"The node {node.name!r} needs the op {node.op.removeprefix(CUSTOM)}, which headrace does "
                "not have. If it is a custom op, install its plug-in or call headrace.register_op first.",
                errors.UnimplementedError,
            )
        return op

    def attrs_of(self, node: Any, op: Op) -> dict[str, Any]:
        """The attributes that `op` declares, from a `NodeDef` or else their defaults."""
        attrs, given = dict(op.attrs), node.attr
        for key, default in op.attrs.items():
            if key in given and not key.startswith("_"):
                attrs[key] = attributes.from_proto(given[key])
            elif default is REQUIRED:
                raise ValueError(f"It lacks the attribute `{key}`.")
        if "_stream" in attrs:
            place = self._reading[-1] if self._reading else "", node.name
            if place not in self._streams:
                self._streams[place] = random_seeds.Stream(attrs["seed"], attrs["seed2"])
            attrs["_stream"] = self._streams[place]
        for path in _paths_among(attrs):
            try:
                self.sandbox.require(path)
            except errors.PermissionDeniedError as error:
                raise Unrunnable(error.message, type(error)) from None
        return attrs

    def _call(
        self, op: Op, functions: list[str], inputs: list[Tensor], name: str | None, used: Any
    ) -> list[Any]:
        count = len(self.definition(functions[0]).signature.output_arg)
        kept = tuple(index for index in range(count) if used is None or index in used)
        types = [type_of(tensor) for tensor in inputs[op is not control_flow.PartitionedCall :]]
        graphs = [self.graph(function, types, kept) for function in functions]
        if len({tuple(tensor.dtype for tensor in graph.outputs) for graph in graphs}) > 1:
            raise ValueError("Its branches differ in their results.")
        results = dict(zip(kept, op.apply(inputs, control_flow.branch_attrs(op, graphs), name)))
        return [results.get(index) for index in range(count)]

    def _loop(self, cond: str, body: str, inputs: list[Tensor], name: str | None) -> list[Tensor]:
        """A While, whose variables keep as much of their shapes as the body preserves."""
        types = [type_of(tensor) for tensor in inputs]
        while True:
            step = self.graph(body, types)
            loosened = [_either(*pair) for pair in zip(types, map(type_of, step.outputs), strict=True)]
            if loosened == types:
                break
            types = loosened
        test = self.graph(cond, types)
        if len(test.outputs) != 1:
            raise ValueError("Its condition must give one value.")
        return control_flow.While(*inputs, cond=test, body=step, name=name)

    def graph(self, name: str, types: Sequence[Type], kept: tuple[int, ...] | None = None) -> Graph:
        """The function `name` for arguments of these types, with the outputs `kept` or all of them."""
        key = name, tuple(_key_of(*each) for each in types), kept
        if key not in self._graphs:
            graph = Graph(name)
            arguments = self.definition(name).signature.input_arg
            names = [argument.name for argument in arguments] + [None] * len(types)
            with graph.as_default():
                inputs = [graph.parameter(*each, label) for each, label in zip(types, names)]
                graph.finish(self.inline(name, inputs, kept))
            called = (self._sizes.get(each, 0) for node in graph.nodes for each in node.subgraphs)
            self._sizes[graph] = len(graph.nodes) + sum(called)
            self._graphs[key] = graph
        if self._sizes[self._graphs[key]] > _MOST_OPS:
            problem = f"With its calls written out, the function {name!r} has over {_MOST_OPS:,} ops."
            raise Unrunnable(problem, errors.ResourceExhaustedError)
        return self._graphs[key]

    def inline(self, name: str, inputs: Sequence[Tensor], kept: Sequence[int] | None = None) -> list[Tensor]:
        """Add the body of the function `name` to the current graph, and return its results."""
        with self._lock, override(source=self._source, name_scope=""):
            if name in self._reading:
                raise Unrunnable(f"The function {name!r} calls itself.", errors.UnimplementedError)
            if len(self._reading) >= _DEEPEST:
                problem = f"The graph nests functions, branches and loops more than {_DEEPEST} deep."
                raise Unrunnable(problem, errors.ResourceExhaustedError)
            self._reading.append(name)
            try:
                return _Body(self, self.definition(name), inputs).results(kept)
            except MALFORMED as error:
                raise Unrunnable(f"The function {name!r} is damaged. {error}") from error
            finally:
                self._reading.pop()


def _paths_among(attrs: dict[str, Any]) -> Iterator[str]:
    """The files that a node's attributes name."""
    if attrs.get("output_stream", "").startswith("file://"):
        yield attrs["output_stream"]
    if attrs.get("vocab_file"):
        yield attrs["vocab_file"]
    if (source := attrs.get("descriptor_source")) and source != "local://" and source[:8] != "bytes://":
        yield source


def _rewrite_of(op_name: str) -> Any:
    # Our RaggedTensorToTensor takes only one of the ways to describe rows.
    if find_op(op_name) is not None and op_name != "RaggedTensorToTensor":
        return None
    from headrace.saving.graphs.rewrites import REWRITES

    return REWRITES.get(op_name)


def _key_of(dtype: DType, shape: Shape | Handle) -> Any:
    # A handle's owner is a weak reference to a variable, and variables cannot be hashed.
    return dtype, ((shape.shape, shape.dtype, id(shape.owner)) if isinstance(shape, Handle) else shape)


def _functions_of(node: Any, op: Op) -> list[str]:
    if op is control_flow.Case:
        return [function.name for function in node.attr["branches"].list.func]
    return [node.attr[key].func.name for key in op.attrs]


def _either(before: Type, after: Type) -> Type:
    """The type of a loop variable that enters as `before`, and leaves the body as `after`."""
    (dtype, first), (_, second) = before, after
    if dtype is not after[0]:
        raise ValueError(f"A loop variable changes from {dtype.name} to {after[0].name}.")
    if isinstance(first, Handle) and isinstance(second, Handle) and first.dtype is second.dtype:
        shape = generalize(first.shape, second.shape)
        return before if shape == first.shape else (dtype, first._replace(shape=shape))
    if dtype is dtypes.resource:
        return before
    return dtype, generalize(*(() if isinstance(each, Handle) else each for each in (first, second)))


class _Body:
    """One reading of a function's nodes."""

    def __init__(self, library: Library, function: Any, inputs: Sequence[Tensor]) -> None:
        self.library, self.function = library, function
        arguments = function.signature.input_arg
        wanted, given = [attributes.read_dtype(each.type) for each in arguments], [t.dtype for t in inputs]
        if wanted != given:
            raise ValueError(f"It takes {wanted}, but is called with {given}.")
        self.nodes = {node.name: node for node in function.node_def}
        self.arguments = {argument.name: tensor for argument, tensor in zip(arguments, inputs)}
        self.outputs: dict[str, list[Any] | Unrunnable] = {}
        for node in function.node_def if library.gradients else ():
            if saved := library.gradient_of(node):
                self._add_inputs(node, [each for each in saved.captures if isinstance(each, str)])

    def _add_inputs(self, node: Any, names: list[str]) -> None:
        """Give a node the tensors that its custom gradient uses as further inputs, if all are here."""
        if all(parse_reference(name).node in self.nodes.keys() | self.arguments.keys() for name in names):
            self.nodes[node.name] = type(node)(name=node.name, op=node.op, attr=node.attr)
            self.nodes[node.name].input.extend([*node.input, *names])

    def results(self, kept: Sequence[int] | None) -> list[Tensor]:
        declared = self.function.signature.output_arg
        declared = list(declared) if kept is None else [declared[index] for index in kept]
        returned = [parse_reference(self.function.ret.get(each.name, "")) for each in declared]
        effects = sorted(self.function.control_ret.values())
        needed = {each.node for each in returned}.union(effects)
        roots = [name for name, node in self.nodes.items() if name in needed or _may_write(node)]
        order = list(in_order(self.nodes, roots, self.arguments.keys() - self.nodes.keys()))
        inputs = {node.name: [parse_reference(text) for text in node.input] for node in order}
        used: dict[str, set[int]] = {name: set() for name in inputs}
        for references in (returned, *inputs.values()):
            for reference in references:
                used.get(reference.node, set()).add(reference.position)
        for node in order:
            try:
                operands = [self._value(reference) for reference in inputs[node.name]]
                data = [tensor for tensor in operands if tensor is not None]
                self.outputs[node.name] = self.library.add_node(node, data, node.name, used[node.name])
            except Unrunnable as problem:
                self.outputs[node.name] = problem
                if node.name in effects:
                    Fail(problem=problem)
        return [self._result(*pair) for pair in zip(returned, declared)]

    def _result(self, reference: Reference, declared: Any) -> Tensor:
        dtype = attributes.read_dtype(declared.type)
        try:
            tensor = self._value(reference)
        except Unrunnable as problem:
            return NoValue(dtype=dtype, problem=problem)
        if tensor is None or tensor.dtype is not dtype:
            raise ValueError(f"Its result `{declared.name}` is not of {dtype.name}.")
        # TensorFlow wraps each result. The gradient of a loop looks for variables that pass unchanged.
        while tensor.op.op is shapes.Identity and tensor.op.inputs[0].op.type in ("Identity", "Placeholder"):
            tensor = tensor.op.inputs[0]
        return tensor

    def _value(self, reference: Reference) -> Tensor | None:
        name, argument, position = reference
        if name in self.arguments and not argument:
            return None if position < 0 else self.arguments[name]
        outputs = self.outputs[name]
        if isinstance(outputs, Unrunnable):
            raise outputs
        return None if position < 0 else outputs[self._start(name, argument) + position]

    def _start(self, name: str, argument: str) -> int:
        """The position among a node's flat outputs of the first that belongs to `argument`."""
        node, outputs = self.nodes[name], self.outputs[name]
        assert isinstance(outputs, list)
        if not argument:
            return 0
        if node.op in self.library.definitions:
            return [each.name for each in self.library.definition(node.op).signature.output_arg].index(
                argument
            )
        if rewrite := _rewrite_of(node.op):
            return (index := rewrite.outputs.index(argument)) and len(outputs) - len(rewrite.outputs) + index
        op = None if len(outputs) == 1 else find_op(node.op)
        if op is None or len(op.signature.outputs) == 1:
            return 0
        made = outputs[0].op
        sizes = output_sizes(op, made.inputs, made.attrs, len(outputs))
        return sum(sizes[: [each.name for each in op.signature.outputs].index(argument)])


def _may_write(node: Any) -> bool:
    """Whether a node runs even if nothing asks for it, as in files from before `control_ret`."""
    op = OPS.get(node.op)
    is_stateful_call = node.op in ("StatefulPartitionedCall", "If", "Case", "While")
    return is_stateful_call or (op is not None and op.effect is Effect.WRITES)
