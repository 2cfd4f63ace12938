"""`tf.Graph`, its collections, and which graph is the default one."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import graph as core
from headrace.core import names
from headrace.core.composite import CompositeTensor
from headrace.core.context import context, override
from headrace.core.graph import Node
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor
from headrace.core.variable import Variable


class GraphKeys:
    """The names of the collections that TensorFlow 1's functions use."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    TRAINABLE_RESOURCE_VARIABLES = "trainable_resource_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    GLOBAL_STEP = "global_step"
    SUMMARIES = "summaries"
    TABLE_INITIALIZERS = "table_initializer"
    ASSET_FILEPATHS = "asset_filepaths"
    REGULARIZATION_LOSSES = "regularization_losses"
    LOSSES = "losses"
    UPDATE_OPS = "update_ops"
    SAVERS = "savers"
    SAVEABLE_OBJECTS = "saveable_objects"
    WEIGHTS = "weights"
    BIASES = "biases"
    ACTIVATIONS = "activations"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    SUMMARY_OP = "summary_op"
    TRAIN_OP = "train_op"


class _Defaults(threading.local):
    sessions: tuple[Any, ...] = ()
    graph: Graph | None = None  # the one that takes ops once eager execution is disabled


defaults = _Defaults()


class _AnyGraph(type):
    def __instancecheck__(cls, value: Any) -> bool:
        # As in TensorFlow, the graph of a function counts as a `tf.Graph`.
        return isinstance(value, core.Graph) if cls is Graph else super().__instancecheck__(value)


class Graph(core.Graph, metaclass=_AnyGraph):
    """Ops and the tensors between them, with no inputs or outputs of its own.

    An op runs only if a fetch depends on it, through its inputs or its control inputs.
    """

    is_program = True

    def __init__(self) -> None:
        super().__init__()
        self.finalized = False
        self.variable_scopes: Any = None  # made by `scopes.py` on first use
        self.imported_functions: dict[str, Any] = {}  # the `FunctionDef`s that imported nodes may call
        self._by_name: dict[str, Node] = {}
        self._collections: dict[Any, list[Any]] = {}
        self._control_inputs: tuple[Node, ...] = ()

    def __repr__(self) -> str:
        return f"<tf.Graph with {len(self.nodes)} ops>"

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Add ops to this graph for a block."""
        scope = context.name_scope if context.graph and context.graph.program is self else ""
        with super().as_default(), override(name_scope=scope):
            yield self

    def finalize(self) -> None:
        """Refuse new ops from now on."""
        self.finalized = True

    def new_variable(self, **kwargs: Any) -> Variable:
        """What `tf.Variable` makes while this graph is the default one."""
        from headrace.session.variables import GraphVariable

        return GraphVariable(self, **kwargs)

    def _append(self, *args: Any, **kwargs: Any) -> list[Any]:
        if self.finalized:
            raise RuntimeError("This graph is finalized, so no op can be added. Build it all beforehand.")
        outputs = super()._append(*args, **kwargs)
        node = self.nodes[-1]
        node.control_inputs = list(self._control_inputs)
        self._by_name[node.name] = node
        return outputs

    def rename(self, node: Node, name: str) -> None:
        """Give `node` exactly this name."""
        if self._by_name.setdefault(name, node) is not node:
            raise ValueError(f"The graph has two ops named {name!r}.")
        if node.name != name:
            del self._by_name[node.name]
            node.name = name
            self._names.setdefault(name.lower(), 1)

    def capture(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, EagerTensor) and tensor.dtype.is_numpy_compatible:
            return self.constant(tensor._storage, tensor.dtype)
        if isinstance(tensor, SymbolicTensor) and tensor.graph is not self and tensor.graph.is_program:
            raise ValueError(
                f"{tensor!r} belongs to another graph. Use it inside `with tensor.graph.as_default():`."
            )
        with self.control_dependencies(None):
            return super().capture(tensor)

    @contextlib.contextmanager
    def control_dependencies(self, control_inputs: Any) -> Iterator[None]:
        """Ops made in this block run only after `control_inputs`. None lifts the outer blocks' rules."""
        outer, added = self._control_inputs, []
        for each in control_inputs or ():
            each = each.values if isinstance(each, CompositeTensor) else each  # type: ignore[attr-defined]
            if each is not None and not isinstance(each, EagerTensor):
                element = self.as_graph_element(each)
                added.append(element if isinstance(element, Node) else element.op)
        self._control_inputs = () if control_inputs is None else tuple(dict.fromkeys([*outer, *added]))
        try:
            yield
        finally:
            self._control_inputs = outer

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """`tf.name_scope` in this graph. None goes back to the top."""
        with self.as_default(), names.name_scope(name or "") as scope:
            yield scope

    def get_name_scope(self) -> str:
        """The names of the scopes that are open."""
        return names.get_current_name_scope()

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
        """A placement hint. Sessions have one device."""
        return contextlib.nullcontext()

    def as_graph_element(self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True) -> Any:
        """The tensor or op of this graph that `obj` is, names or stands for."""
        if isinstance(obj, str | bytes):
            obj = self._named(obj.decode() if isinstance(obj, bytes) else obj)
        elif isinstance(obj, Variable) and hasattr(obj, "_graph_element"):
            obj = obj._graph_element
        if not isinstance(obj, Node | SymbolicTensor):
            raise TypeError(f"Expected a tensor or an op of a graph, or the name of one, not {obj!r}.")
        if obj.graph is not self:
            raise ValueError(f"{obj!r} is not an element of this graph.")
        if not (allow_operation if isinstance(obj, Node) else allow_tensor):
            wanted = "a tensor, named like `op:0`" if allow_tensor else "an op, named without a colon"
            raise ValueError(f"Expected {wanted}, not {obj!r}.")
        return obj

    def _named(self, name: str) -> Any:
        node_name, colon, index = name.partition(":")
        if colon and not index.isdecimal():
            raise ValueError(f"{name!r} is not the name of a tensor, which looks like `op:0`.")
        node = self._by_name.get(node_name)
        if node is None:
            raise KeyError(f"The graph has no op named {node_name!r}. get_operations() lists them.")
        if colon and int(index) >= len(node.outputs):
            raise KeyError(f"There is no tensor {name!r}: the op has {len(node.outputs)} outputs.")
        return node.outputs[int(index)] if colon else node

    def get_tensor_by_name(self, name: str) -> Any:
        """The tensor named `op:index`."""
        return self.as_graph_element(name, allow_operation=False)

    def get_operation_by_name(self, name: str) -> Any:
        """The op with this name."""
        return self.as_graph_element(name, allow_tensor=False)

    def evaluate(self, fetch: Any, feed_dict: Any, session: Any) -> Any:
        session = session or get_default_session()
        if session is None:
            raise ValueError(
                "There is no default session. Pass `session`, or use `with session.as_default():`."
            )
        return session.run(fetch, feed_dict)

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        """The graph as a `GraphDef`. With `add_shapes`, each node lists its outputs' static shapes."""
        from headrace.session.exporting import graph_def_of

        return graph_def_of(self, self.nodes[from_version or 0 :], add_shapes)

    @property
    def version(self) -> int:
        """A number that grows with each new op."""
        return len(self.nodes)

    @property
    def collections(self) -> list[Any]:
        """The names of the collections."""
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        """The names of the collections that are strings."""
        return [key for key in self._collections if isinstance(key, str)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Append `value` to a collection."""
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        """Append `value` to each of some collections, once."""
        for name in dict.fromkeys([names] if isinstance(names, str) else names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Any) -> list[Any]:
        """The very list that holds a collection."""
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """A collection's items, or those whose names start with a match of the pattern `scope`."""
        items = self._collections.get(name, [])
        return [x for x in items if scope is None or (hasattr(x, "name") and re.match(scope, x.name))]

    def clear_collection(self, name: Any) -> None:
        """Forget a collection."""
        self._collections.pop(name, None)


def get_default_graph() -> Any:
    """The `tf.Graph` that ops are added to. While they run eagerly, it is one that stays unused."""
    if context.graph is not None and context.graph.program:
        return context.graph.program
    defaults.graph = defaults.graph or Graph()
    return defaults.graph


def reset_default_graph() -> None:
    """Start the default graph anew."""
    if context.graph not in (None, defaults.graph):
        raise AssertionError("The default graph cannot be reset while another graph is being built.")
    defaults.graph = None
    if context.graph is not None:
        context.graph = defaults.graph = Graph()


def disable_eager_execution() -> None:
    """From now on, this thread's ops are added to the default graph, for a session to run."""
    if context.graph is None:
        context.graph = get_default_graph()


def enable_eager_execution(config: Any = None, device_policy: Any = None, execution_mode: Any = None) -> None:
    """Run ops at once, as is the default. The arguments are hints for devices and threads."""
    if context.graph is None:
        return
    if context.graph.nodes or context.graph is not defaults.graph:
        raise ValueError(
            "Eager execution must be enabled at the start of a program, before a graph is built."
        )
    context.graph = None


def enable_v2_behavior() -> None:
    """Undo `disable_v2_behavior`."""
    enable_eager_execution()


def executing_eagerly_outside_functions() -> bool:
    """Whether ops would run at once outside all `tf.function`s."""
    return context.graph is None or context.graph.program is None


def get_default_session() -> Any:
    """The innermost session of this thread's `with` blocks, or None."""
    return defaults.sessions[-1] if defaults.sessions else None


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """The items of one of the default graph's collections."""
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """The very list that holds one of the default graph's collections."""
    return get_default_graph().get_collection_ref(key)


def add_to_collection(name: Any, value: Any) -> None:
    """Append `value` to one of the default graph's collections."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Sequence[Any], value: Any) -> None:
    """Append `value` to several of the default graph's collections."""
    get_default_graph().add_to_collections(names, value)
