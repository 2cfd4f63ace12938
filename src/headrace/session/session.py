"""`Session`: each pairing of feeds and fetches becomes a function, which is compiled once."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from headrace.compiler.executable import Executable
from headrace.core import dtypes, nest
from headrace.core.composite import CompositeTensor
from headrace.core.context import override
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Node
from headrace.core.shape import compatible
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import Variable
from headrace.session import graph as graphs
from headrace.session import resources
from headrace.session.lowering import lower

_MOST_STEPS = 256  # the oldest goes first
_SET_UP = {"LookupTableImportV2", "InitializeTableFromTextFileV2", "RestoreV2", "SaveV2", "_PermittedPath"}
_Step = Callable[[Sequence[Tensor]], list[Tensor]]


class SparseTensorValue(NamedTuple):
    """A sparse tensor that is fed or was fetched."""

    indices: Any
    values: Any
    dense_shape: Any


class IndexedSlicesValue(NamedTuple):
    """An `IndexedSlices` that is fed or was fetched."""

    values: Any
    indices: Any
    dense_shape: Any


_VALUES: dict[str, Any] = {"SparseTensor": SparseTensorValue, "IndexedSlices": IndexedSlicesValue}


class _Options:
    """Nested hints, which take any field."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Options())


class GPUOptions(_Options):
    """Hints on a GPU's memory. Sessions run on the CPU, so they change nothing."""


@dataclasses.dataclass(kw_only=True)
class ConfigProto:
    """A session's tuning hints. They change nothing: set threads with `tf.config.threading`."""

    device_count: dict[str, int] = dataclasses.field(default_factory=dict)
    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
    use_per_session_threads: bool = False
    allow_soft_placement: bool = False
    log_device_placement: bool = False
    gpu_options: Any = dataclasses.field(default_factory=GPUOptions)
    graph_options: Any = dataclasses.field(default_factory=_Options)


class Session:
    """Runs parts of a graph, and holds the values of its variables and tables."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        if target:
            raise NotImplementedError(f"Sessions run in this process only. Leave out the target {target!r}.")
        if graph is not None and not getattr(graph, "is_program", False):
            raise TypeError(f"`graph` must be made by tf.Graph(), but is {graph!r}.")
        self.graph: graphs.Graph = graph or graphs.get_default_graph()
        self._resources: resources.Resources | None = resources.Resources()
        self._steps: dict[Any, _Step] = {}
        self._blocks = contextlib.ExitStack()

    @property
    def graph_def(self) -> Any:
        """The graph as a `GraphDef`."""
        return self.graph.as_graph_def()

    def close(self) -> None:
        """Free the variables and the compiled code."""
        self._resources, self._steps = None, {}

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """In this block, `Tensor.eval` and `Operation.run` use this session."""
        graphs.defaults.sessions += (self,)
        try:
            yield self
        finally:
            graphs.defaults.sessions = graphs.defaults.sessions[:-1]

    def __enter__(self) -> Self:
        self._blocks.enter_context(self.graph.as_default())
        return self._blocks.enter_context(self.as_default())

    def __exit__(self, *exception: object) -> None:
        self._blocks.close()
        self.close()

    def run(self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None) -> Any:
        """The values of `fetches`, nested like them: NumPy values for tensors, and None for ops.

        Any tensor may be a key of `feed_dict`. Tensors and ops may be given by name.
        """
        if options is not None or run_metadata is not None:
            raise NotImplementedError("A run takes no `options` or `run_metadata`. Leave them out.")
        if self._resources is None:
            raise RuntimeError("Attempted to use a closed Session.")
        if not self.graph.nodes:
            raise RuntimeError(
                "The session's graph is empty. Build it inside `with tf.Graph().as_default():`, or call "
                "tf.compat.v1.disable_eager_execution() first."
            )
        leaves = nest.flatten(fetches)
        groups = [[self._element(part) for part in _parts(leaf)] for leaf in leaves]
        elements = [element for group in groups for element in group]
        with override(graph=None, recorders=(), name_scope=""):
            feeds = [pair for key, value in (feed_dict or {}).items() for pair in self._feeds(key, value)]
            key = tuple(id(tensor) for tensor, _ in feeds), tuple(map(id, elements))
            step = self._steps.get(key) or self._prepare(key, [tensor for tensor, _ in feeds], elements)
            results = iter(step([value for _, value in feeds]))
            values = [
                [None if isinstance(each, Node) else next(results) for each in group] for group in groups
            ]
            return nest.pack_sequence_as(fetches, [_fetched(*pair) for pair in zip(leaves, values)])

    def make_callable(self, fetches: Any, feed_list: Any = None) -> Callable[..., Any]:
        """A function from values for `feed_list` to the values of `fetches`."""
        return lambda *values: self.run(fetches, dict(zip(feed_list or (), values, strict=True)))

    def inline(self, feeds: Sequence[tuple[Any, Tensor]], fetches: Sequence[Any]) -> list[Any]:
        """Add a run to the function that is being traced. Returns a tensor, or None for an op, per fetch."""
        assert self._resources is not None
        return lower(self.graph, feeds, fetches, self._resources)

    def eager_variable(self, variable: Any) -> Variable:
        """A `tf.Variable` that shares its value with one of the graph's in this session."""
        assert self._resources is not None
        return self._resources.eager_variable(variable)

    def _element(self, fetch: Any) -> Any:
        try:
            return self.graph.as_graph_element(fetch)
        except KeyError as error:
            raise ValueError(f"{fetch!r} cannot be fetched. {error.args[0]}") from None

    def _feeds(self, key: Any, value: Any) -> list[tuple[Any, Tensor]]:
        if isinstance(key, tuple):
            return [pair for each in zip(key, value, strict=True) for pair in self._feeds(*each)]
        if isinstance(key, CompositeTensor):
            parts = [part for part in nest.flatten(value, expand_composites=True) if part is not None]
            if type(key).__name__ in _VALUES and not isinstance(value, CompositeTensor):
                parts = [part for part in value if part is not None]
            return self._feeds(tuple(_parts(key)), parts)
        try:
            tensor = self.graph.as_graph_element(key, allow_operation=False)
        except (KeyError, TypeError, ValueError) as error:
            raise TypeError(f"The key {key!r} of `feed_dict` is not a tensor. {error.args[0]}") from None
        return [(tensor, _as_feed(tensor, value))]

    def _prepare(self, key: Any, feeds: list[Any], fetches: list[Any]) -> _Step:
        with Graph("session_run").as_default() as function:
            pairs = [(tensor, function.parameter(tensor.dtype, tensor._shape)) for tensor in feeds]
            results = self.inline(pairs, fetches)
            function.finish([tensor for tensor in results if tensor is not None])
        captured = function.captured
        if any(map(resources.unset_cell, captured)) or any(node.type in _SET_UP for node in function.nodes):
            # It initializes, or fails for want of that, or its time goes on files. Compiling would not pay.
            return lambda values: function.replay([*values, *captured])
        executable = Executable(function)
        if len(self._steps) >= _MOST_STEPS:
            self._steps.pop(next(iter(self._steps)), None)
        return self._steps.setdefault(key, lambda values: executable([*values, *captured]))


class InteractiveSession(Session):
    """A session that is the default one until it is closed."""

    def __init__(self, target: str = "", graph: Any = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._blocks.enter_context(self.as_default())
        if graph is not None:
            self._blocks.enter_context(graph.as_default())

    def close(self) -> None:
        self._blocks.close()
        super().close()


def _parts(leaf: Any) -> list[Any]:
    if not isinstance(leaf, CompositeTensor):
        return [leaf]
    return [part for part in nest.flatten(leaf, expand_composites=True) if part is not None]


def _as_feed(tensor: Any, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        if not isinstance(value, EagerTensor):
            raise TypeError(f"The value fed to {tensor.name!r} is a symbolic tensor. Feed a NumPy value.")
        value = value._storage
    if not tensor.dtype.is_numpy_compatible:
        raise ValueError(f"{tensor!r} is a handle, which cannot be fed.")
    if tensor.dtype is dtypes.string:
        fed = convert_to_tensor(value, dtypes.string)
    else:
        fed = EagerTensor(np.array(value, tensor.dtype.numpy, order="C"), tensor.dtype)
    if not compatible(fed._shape, tensor._shape):
        raise ValueError(
            f"Cannot feed value of shape {fed.shape} for Tensor {tensor.name}, of shape {tensor.shape}."
        )
    return fed


def _fetched(leaf: Any, tensors: list[Any]) -> Any:
    if not isinstance(leaf, CompositeTensor):
        return None if tensors[0] is None else tensors[0].numpy()
    kind = _VALUES.get(type(leaf).__name__)
    if kind is None:
        return nest.pack_sequence_as(leaf, tensors, expand_composites=True)
    return kind(*[*(tensor.numpy() for tensor in tensors), None][:3])
