"""Iterators whose positions a session keeps: TensorFlow's ops for them, and the functions that add those."""

from __future__ import annotations

import secrets
import threading
import weakref
from typing import Any

from headrace.core import errors
from headrace.core.context import context, init_scope
from headrace.core.graph import Node
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import compatible
from headrace.core.tensor import Array, EagerTensor, Tensor, boxed
from headrace.ops import control_flow
from headrace.saving.graphs.importing import Unrunnable

# An imported node of one of these is read only when a run needs it, so that importing never loads tf.data.
DATASET_OPS = frozenset(
    """
    BatchDatasetV2 FlatMapDataset MapDataset ModelDataset OptimizeDataset OptimizeDatasetV2
    PaddedBatchDatasetV2 ParallelMapDataset ParallelMapDatasetV2 PrefetchDataset RangeDataset
    RepeatDataset ShuffleDataset TFRecordDataset TensorDataset TensorSliceDataset TextLineDataset
    """.split()
)
LATE_OPS = DATASET_OPS | {"OneShotIterator"}


class _Place:
    """The object inside an iterator's handle."""

    def __init__(self) -> None:
        self.position: Any = None
        self.token, self.lock = secrets.token_hex().encode(), threading.Lock()
        _places[self.token] = self

    def start(self, dataset: Array) -> None:
        from headrace.data.iterator import Position

        self.position = Position(dataset.item())


_places: weakref.WeakValueDictionary[bytes, _Place] = weakref.WeakValueDictionary()

_STATEFUL: dict[str, Any] = {"effect": Effect.WRITES, "differentiable": False}
_ELEMENT = {"output_types": REQUIRED, "output_shapes": REQUIRED}
_DECLARED = {"shared_name": REQUIRED, "container": REQUIRED, **_ELEMENT}
IteratorV2 = Op("IteratorV2() -> handle: resource", attrs=_DECLARED, **_STATEFUL)
_OlderIterator = Op("Iterator() -> handle: resource", attrs=_DECLARED, **_STATEFUL)
MakeIterator = Op("MakeIterator(dataset: variant, iterator: resource)", **_STATEFUL)
_StartOnce = Op("_StartIteratorOnce(dataset: variant, iterator: resource)", **_STATEFUL)
IteratorGetNext = Op(
    "IteratorGetNext(iterator: resource) -> components: output_types[]", attrs=_ELEMENT, **_STATEFUL
)
IteratorToStringHandle = Op(
    "IteratorToStringHandle(resource_handle: resource) -> string_handle: string", **_STATEFUL
)
IteratorFromStringHandleV2 = Op(
    "IteratorFromStringHandleV2(string_handle: string) -> resource_handle: resource", **_STATEFUL
)
IteratorGetNext.shape(lambda iterator, output_types, output_shapes: output_shapes)
MakeIterator.kernel(lambda dataset, iterator: iterator.item().start(dataset))
IteratorToStringHandle.kernel(lambda handle: handle.item().token)


@IteratorV2.shape
@_OlderIterator.shape
@IteratorToStringHandle.shape
@IteratorFromStringHandleV2.shape
def _scalar(*inputs: Tensor, **attrs: Any) -> tuple[()]:
    return ()


@IteratorV2.kernel
@_OlderIterator.kernel
def _new_place(**attrs: Any) -> Array:
    return boxed(_Place())


@IteratorFromStringHandleV2.kernel
def _find_place(token: Array) -> Array:
    if (place := _places.get(token.item())) is None:
        raise errors.NotFoundError(None, None, "The string is not the handle of any iterator.")
    return boxed(place)


@_StartOnce.kernel
def _start_once(dataset: Array, iterator: Array) -> None:
    with iterator.item().lock:
        if iterator.item().position is None:
            iterator.item().start(dataset)


@IteratorGetNext.kernel
def _next(iterator: Array, output_types: Any, output_shapes: Any) -> Any:
    if (position := getattr(iterator.item(), "position", None)) is None:
        raise errors.FailedPreconditionError(None, None, "The iterator has not started. Run its initializer.")
    if (element := position.next()) is None:
        raise errors.OutOfRangeError(None, None, "End of sequence")
    found = [array.shape for array in element]
    if len(found) != len(output_shapes) or not all(map(compatible, found, output_shapes)):
        raise errors.Invalid(
            f"the dataset gives shapes {found}, but the iterator expects {list(output_shapes)}."
        )
    return element


def lower_late(node: Node, inputs: list[Tensor], resources: Any) -> list[Any]:
    """Add an imported node whose op is in `LATE_OPS` to the current graph."""
    from headrace.session.datasets import add_dataset

    library, node_def = node.attrs["library"], node.node_def_proto
    library.handlers |= dict.fromkeys(DATASET_OPS, add_dataset)

    def one_shot() -> EagerTensor:
        with init_scope():
            handle = EagerTensor(_new_place(), node.outputs[0].dtype)
            MakeIterator(*library.graph(node_def.attr["dataset_factory"].func.name, []).replay([]), handle)
        return handle

    try:
        return (
            library.add_node(node_def, inputs)
            if node.type in DATASET_OPS
            else [resources.kept(node, one_shot)]
        )
    except Unrunnable as problem:
        raise problem.error() from None


class Iterator:
    """Gives the next element of a dataset each time that a session runs `get_next()`."""

    def __init__(self, dataset: Any, is_one_shot: bool) -> None:
        from headrace.data import structure

        self.element_spec, self._pack = dataset.element_spec, structure.packer(dataset.element_spec)
        specs = structure.flat_specs(self.element_spec)
        self._element: dict[str, Any] = {
            "output_types": tuple(spec.dtype for spec in specs),
            "output_shapes": tuple(spec.shape._dims for spec in specs),
        }
        self._handle = IteratorV2(shared_name="", container="", **self._element)
        (_StartOnce if is_one_shot else MakeIterator)(dataset._variant_tensor, self._handle)
        self._start, self._is_one_shot = control_flow.last_node(), is_one_shot

    @property
    def initializer(self) -> Any:
        """The op that starts a pass over the dataset."""
        if self._is_one_shot:
            raise ValueError("A one-shot iterator has no initializer. Use make_initializable_iterator.")
        return self._start

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        """An op that starts a pass over another dataset, with elements of the same type."""
        MakeIterator(dataset._variant_tensor, self._handle, name=name)
        return control_flow.last_node()

    def get_next(self, name: str | None = None) -> Any:
        """The next element. Running it raises OutOfRangeError at the end."""
        with control_flow.control_dependencies([self._start] if self._is_one_shot else []):
            return self._pack(IteratorGetNext(self._handle, name=name, **self._element))


def make_one_shot_iterator(dataset: Any) -> Any:
    """An iterator that passes over `dataset` once in each session, and needs no initializing."""
    return Iterator(dataset, True) if context.graph and context.graph.is_program else iter(dataset)


def make_initializable_iterator(dataset: Any, shared_name: str | None = None) -> Iterator:
    """An iterator that starts anew, perhaps with other feeds, whenever its `initializer` is run."""
    if context.graph is None or not context.graph.is_program:
        raise RuntimeError("An initializable iterator needs a tf.Graph. Here, loop over the dataset.")
    if shared_name:
        raise NotImplementedError("Iterators cannot be shared between sessions. Leave out `shared_name`.")
    return Iterator(dataset, False)
