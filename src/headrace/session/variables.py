"""The variables of a `tf.Graph`. They are only declared there: each session holds its own values."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

from headrace.core import dtypes
from headrace.core import variable as eager
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Node
from headrace.core.lifting import initial_tensor
from headrace.core.names import name_scope
from headrace.core.op import OPS
from headrace.core.shape import TensorShape, as_dims, compatible, merge
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.ops import control_flow, gather, shapes
from headrace.ops.legacy import dataflow, references
from headrace.ops.variables import AssignVariableOp, ReadVariableOp
from headrace.session.graph import Graph, GraphKeys, get_collection, get_default_graph


class GraphVariable(eager.ResourceVariable):
    """A variable that has no value until a session runs its `initializer`. Its updates return tensors."""

    _in_graph_mode = True
    _handle: Any

    def __init__(
        self,
        graph: Graph,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        shape: Any = None,
        caching_device: Any = None,
        experimental_enable_variable_lifting: Any = None,
        **options: Any,
    ) -> None:
        if variable_def is not None:
            self._adopt(graph, variable_def, import_scope)
            return
        if initial_value is None:
            raise ValueError("A tf.Variable needs an `initial_value`.")
        if isinstance(initial_value, SymbolicTensor) and not initial_value.graph.is_program:
            initial_value = initial_tensor(initial_value, None)
        self._set_modes(trainable, *map(options.get, ("constraint", "synchronization", "aggregation")))
        at_top = override(graph=graph, recorders=())
        with at_top, graph.control_dependencies(None), name_scope(name or "Variable") as scope:
            with name_scope("Initializer"):
                value = initial_value() if callable(initial_value) else initial_value
                value = graph.capture(convert_to_tensor(value, dtype))
            self._declare(graph, scope.rstrip("/"), value, shape, validate_shape)
        graph.add_to_collection(GraphKeys.GLOBAL_VARIABLES, self)
        if self._trainable:
            graph.add_to_collection(GraphKeys.TRAINABLE_VARIABLES, self)

    def _declare(self, graph: Graph, name: str, value: Tensor, shape: Any, validate_shape: bool) -> None:
        dims = (value._shape if validate_shape else None) if shape is None else as_dims(shape)
        if not compatible(dims, value._shape):
            raise ValueError(
                f"The initial value has shape {value.shape}, but `shape` is {TensorShape(dims)}."
            )
        handle = references.VarHandleOp(dtype=value.dtype, shape=dims, shared_name=name)
        graph.rename(handle.op, name)
        self._attach(handle)
        self._initial_value = value
        AssignVariableOp(handle, _before_initialization(value), name="Assign")
        self._initializer = graph.nodes[-1]
        self._graph_element = ReadVariableOp(handle, dtype=value.dtype, name="Read/ReadVariableOp")

    def _attach(self, handle: Any) -> None:
        held = handle.handle_data or Handle(handle._shape, handle.dtype)
        self._handle, self._shape, self._dtype = handle, held.shape, held.dtype
        self._take_name(handle.op.name)
        if handle.handle_data:
            handle.handle_data = held._replace(owner=weakref.ref(self))

    def _adopt(self, graph: Graph, proto: Any, scope: str | None) -> None:
        def find(name: str) -> Any:
            return graph.as_graph_element(f"{scope}/{name}" if scope else name) if name else None

        self._set_modes(proto.trainable, None, proto.synchronization, proto.aggregation)
        self._attach(find(proto.variable_name))
        self._initializer, self._initial_value = find(proto.initializer_name), find(proto.initial_value_name)
        self._graph_element = find(proto.snapshot_name) if proto.is_resource else self._handle
        self._proto = proto

    def to_proto(self, export_scope: str | None = None) -> Any:
        """The `VariableDef` that names this variable's ops."""
        from headrace.wire.graph_protos import VariableDef

        if export_scope:
            raise NotImplementedError("A part of a graph cannot be exported. Leave out `export_scope`.")
        original = getattr(self, "_proto", None)
        is_slice = original is not None and original.HasField("save_slice_info_def")
        return VariableDef(
            variable_name=self.name,
            initializer_name=self._initializer.name,
            initial_value_name="" if self._initial_value is None else self._initial_value.name,
            snapshot_name=self._graph_element.name,
            is_resource=self._handle.dtype is dtypes.resource,
            trainable=self._trainable,
            save_slice_info_def=original.save_slice_info_def if is_slice else None,  # type: ignore[union-attr]
        )

    @property
    def op(self) -> Node:
        return self._handle.op

    @property
    def graph(self) -> Graph:
        return self._handle.graph

    @property
    def initializer(self) -> Any:
        """The op that assigns the initial value."""
        return self._initializer

    @property
    def initial_value(self) -> Any:
        return self._initial_value

    def initialized_value(self) -> Tensor:
        """The current value, or the initial one if there is none yet."""
        switch, merge_ = dataflow.SWITCHES[0], dataflow.MERGES[0]
        is_set = self.is_initialized()
        current = switch(self._handle, is_set)[1]
        if current.dtype is dtypes.resource:
            current = ReadVariableOp(current, dtype=self._dtype)
        return merge_(current, switch(_before_initialization(self._initial_value), is_set)[0])[0]

    def eval(self, session: Any = None) -> Any:
        """The value in `session`, or in the default one."""
        return self._graph_element.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Set the value in `session`, or in the default one, without adding an op."""
        self._initializer.run({self._initializer.inputs[1]: value}, session)

    def set_shape(self, shape: Any) -> None:
        self._graph_element.set_shape(shape)
        self._shape = merge(self._shape, as_dims(shape))

    def _in_its_graph(self) -> Any:
        return override(graph=context.graph or self.graph)

    def value(self) -> Tensor:
        with self._in_its_graph():
            return super().value()

    def assign(self, value: Any, use_locking: Any = None, name: Any = None, read_value: bool = True) -> Any:
        with self._in_its_graph():
            return super().assign(value, use_locking, name, read_value)

    def _update(self, op: str, *operands: Any, read_value: bool = True, **keywords: Any) -> Any:
        with self._in_its_graph():
            node = super()._update(op, *operands, read_value=False, **keywords)
            with control_flow.control_dependencies([node]):
                return self.value() if read_value else node

    def _snapshot(self) -> NoReturn:
        raise NotImplementedError(f"{self!r} has a value only in a session. Use session.run(variable).")

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __eq__(self, other: object) -> Any:
        return self is other

    def __ne__(self, other: object) -> Any:
        return self is not other

    def __repr__(self) -> str:
        return f"<tf.Variable '{self.name}' shape={self.shape} dtype={self._dtype.name}>"


class ReferenceVariable(GraphVariable):
    """A variable of an imported TensorFlow 1 graph, whose `handle` is the reference itself."""

    def value(self) -> Tensor:
        return self._handle

    def read_value(self) -> Tensor:
        return shapes.identity(self._handle, "read")

    def is_initialized(self, name: str | None = None) -> Tensor:
        return references.IsVariableInitialized(self._handle, name=name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        return gather.gather(self._handle, indices, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return gather.gather_nd(self._handle, indices, name=name)

    def _update(self, op: str, *operands: Any, read_value: bool = True, **keywords: Any) -> Any:
        with self._in_its_graph():
            twin = OPS[op.removeprefix("Resource").removesuffix("VariableOp")]
            result = twin(self._handle, *operands, **keywords)
        return result if read_value else result.op


def from_proto(graph: Graph, proto: Any, scope: str) -> GraphVariable:
    """The variable whose ops have been imported under `scope`."""
    kind = GraphVariable if proto.is_resource else ReferenceVariable
    return kind(graph, variable_def=proto, import_scope=scope)


def _before_initialization(value: Any) -> Tensor:
    """`value`, made to use the initial values of the variables that it reads, if they have no other yet."""
    needed, pending = set(), [value.op]
    while pending:
        if (node := pending.pop()) not in needed and node.op not in dataflow.MERGES:
            needed.add(node)
            pending += [tensor.op for tensor in node.inputs]
    if not any(node.op is ReadVariableOp for node in needed):
        return value
    copies: dict[int, Tensor] = {}
    for node in [node for node in value.graph.nodes if node in needed]:
        held = node.inputs[0].handle_data if node.op is ReadVariableOp else None
        if isinstance(owner := held and held.owner and held.owner(), GraphVariable):
            copies[id(node.outputs[0])] = owner.initialized_value()
        elif any(id(tensor) in copies for tensor in node.inputs):
            results = node.op.apply([copies.get(id(tensor), tensor) for tensor in node.inputs], node.attrs)
            copies.update(zip(map(id, node.outputs), results))
    return copies.get(id(value), value)


def create(collections: Sequence[Any] | None, **kwargs: Any) -> Any:
    """A `tf.Variable` that is in `collections` instead of among the global variables."""
    variable = eager.Variable(**kwargs)
    if collections is not None and isinstance(variable, GraphVariable):
        variable.graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES).remove(variable)
        listed = GraphKeys.TRAINABLE_VARIABLES if variable.trainable else None
        variable.graph.add_to_collections([key for key in collections if key != listed], variable)
    return variable


class _AnyVariable(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, eager.Variable)


class Variable(metaclass=_AnyVariable):
    """Makes a `tf.Variable` from TensorFlow 1's arguments. It is always a resource variable."""

    def __new__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Any = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: str | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = eager.VariableSynchronization.AUTO,
        aggregation: Any = eager.VariableAggregation.NONE,
        shape: Any = None,
    ) -> Any:
        return create(
            collections,
            initial_value=initial_value,
            trainable=trainable,
            validate_shape=validate_shape,
            name=name,
            variable_def=variable_def,
            dtype=dtype,
            import_scope=import_scope,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
            shape=expected_shape if shape is None else shape,
        )


def global_variables(scope: str | None = None) -> list[Any]:
    """The variables that a `Saver` saves."""
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Any]:
    """The variables that are not saved, such as counters."""
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Any]:
    """The variables that optimizers update."""
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def variables_initializer(var_list: Any, name: str = "init") -> Any:
    """An op that gives these variables their initial values."""
    return control_flow.group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Any:
    """An op that initializes the global variables."""
    return variables_initializer(global_variables())


def local_variables_initializer() -> Any:
    """An op that initializes the local variables."""
    return variables_initializer(local_variables())


def tables_initializer(name: str = "init_all_tables") -> Any:
    """An op that fills the tables of imported graphs. Those of `tf.lookup` are filled when they are made."""
    return control_flow.group(get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def is_variable_initialized(variable: Any) -> Tensor:
    """Whether the variable has a value yet."""
    return variable.is_initialized()


def get_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, or None."""
    steps = (graph or get_default_graph()).get_collection(GraphKeys.GLOBAL_STEP)
    return steps[0] if steps else None


def create_global_step(graph: Any = None) -> Any:
    """Make the variable that counts training steps."""
    if get_global_step(graph) is not None:
        raise ValueError("The graph has a global step already. Use get_or_create_global_step.")
    with override(graph=graph or context.graph, name_scope=""):
        step = eager.Variable(0, trainable=False, name="global_step", dtype=dtypes.int64)
        get_default_graph().add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Any = None) -> Any:
    """The variable that counts training steps, made if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """The number of steps so far."""
    return int(global_step_tensor if sess is None else sess.run(global_step_tensor))
