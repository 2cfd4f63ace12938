"""Runs a function once for each replica in this process, and lets the replicas meet.

They take turns, so that they may all add to one graph. The first runs on the calling thread, and when it
comes to a meeting, or to its end, it lets each of the others go as far. One replica needs no thread.
"""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes, nest, variable
from headrace.core.context import Place, context, override
from headrace.core.device import device
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.tensor import Tensor
from headrace.distribute import collectives
from headrace.distribute.options import ReduceOp, as_reduce_op
from headrace.distribute.strategy import Callback, Keywords, ReplicaContext, get_replica_context
from headrace.distribute.values import regroup, select
from headrace.function import polymorphic
from headrace.function.autograph.public import CALLS_BACK
from headrace.ops import shapes

_MEETS, _RETURNS, _RAISES = range(3)  # why a replica ended its turn
_UNEVEN = (
    "The replicas made different numbers of calls to merge_call, all_reduce or their like. "
    "All must make the same ones, in the same order."
)


class _Abandoned(BaseException):
    """Unwinds a waiting replica, as another has failed."""


class _Current(threading.local):
    team: Team | None = None


current = _Current()


class _Follower:
    """A replica other than the first, on a thread that starts in the state of the caller's."""

    def __init__(self, team: Team, index: int) -> None:
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self.answer: Any = None  # of the last meeting
        inherited = [
            (each, dict(vars(each))) for each in (context, variable.creators, polymorphic.in_progress)
        ]

        def work() -> None:
            for local, state in inherited:
                vars(local).update(state)
            current.team = team
            try:
                self._wait()
                self._outbox.put((_RETURNS, team.run_one(index)))
            except BaseException as error:
                self._outbox.put((_RAISES, error))

        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=[work], name=f"replica-{index}", daemon=True)
        self._thread.start()

    def _wait(self) -> Any:
        if (answer := self._inbox.get()) is _Abandoned:
            raise _Abandoned
        return answer

    def attend(self, value: Any) -> Any:
        """On its own thread: bring `value` to a meeting, and return the answer."""
        self._outbox.put((_MEETS, value))
        return self._wait()

    def advance(self, until: int) -> Any:
        """On the first replica's thread: give it a turn, and return what it brings or returns."""
        self._inbox.put(self.answer)
        reason, value = self._outbox.get()
        if reason == _RAISES:
            raise value
        if reason != until:
            raise RuntimeError(_UNEVEN)
        return value

    def close(self) -> None:
        self._inbox.put(_Abandoned)
        self._thread.join()


class Team:
    """One call of `Strategy.run`."""

    def __init__(self, strategy: Any, body: Callable[[int], Any]) -> None:
        self.strategy, self._body = strategy, body
        self._graph, self._recorders, self._device = context.graph, context.recorders, context.device
        self._followers: list[_Follower] = []
        self.created: dict[Any, list[Any]] = {}  # by name: the variables that the first replica made
        self.reused: dict[Any, int] = {}  # by replica and name: how many of those it has asked for
        self.share: Any = None  # this worker's part of the batch, in a step of Keras's

    def run(self) -> Any:
        """What the replicas return, as one structure."""
        outer, current.team = current.team, self
        try:
            self._followers = [
                _Follower(self, index) for index in range(1, len(self.strategy._group.devices))
            ]
            results = [self.run_one(0)]
            return regroup(results + [follower.advance(_RETURNS) for follower in self._followers])
        finally:
            current.team = outer
            for follower in self._followers:
                follower.close()

    def run_one(self, index: int) -> Any:
        with (
            override(place=self.strategy._replicas[index].place),
            device(self.strategy._group.devices[index]),
        ):
            return self._body(index)

    def meet(self, value: Any, host: Callable[[list[Any]], Any]) -> Any:
        """Wait for all replicas, and give each the result of `host(their values)`, which runs once."""
        place: Any = context.place
        across = Place(self.strategy, place.replicas)
        if not self._followers:
            with override(place=across):
                return host([value])
        if context.graph is not self._graph:
            raise RuntimeError(
                "Replicas cannot meet inside a tf.function, tf.cond or tf.while_loop that is itself under "
                "strategy.run, as merge_call, all_reduce and apply_gradients would have them do. Take the "
                "inner @tf.function off, or move the control flow out of strategy.run."
            )
        if place.copy:
            return self._followers[place.copy - 1].attend(value)
        values = [value, *(follower.advance(_MEETS) for follower in self._followers)]
        with override(place=across, recorders=self._recorders, device=self._device):
            answer = host(values)
        for follower in self._followers:
            follower.answer = answer
        return answer


# A replica's tapes do not hear what happens at a meeting. This op tells them how the result came about.
_Met = Op("_Met(own: T, result: T) -> output: T", attrs={"transpose": REQUIRED}, T=dtypes.ANY)
_Met.composite(lambda own, result, transpose: shapes.identity(result))


@_Met.gradient
def _met_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    if isinstance(get_replica_context(), Replica):
        return [call.attrs["transpose"](call.inputs[0], cotangent), None]
    return [None, cotangent]  # a tape around `run`, which heard it all


class Replica(ReplicaContext):
    """One of the replicas of a strategy other than the default."""

    def __init__(self, strategy: Any, index: int, number: int) -> None:
        super().__init__(strategy, number)
        self.place = Place(strategy, strategy._group.count, index, number)

    def meet(self, value: Any, host: Callable[[list[Any]], Any]) -> Any:
        """See `Team.meet`."""
        if current.team is None or context.place != self.place:
            raise RuntimeError("A replica context can be used only by its own replica, under strategy.run.")
        return current.team.meet(value, host)

    def merge_call(self, merge_fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        def host(calls: list[Any]) -> Any:
            merged_args, merged_kwargs = regroup(calls)
            return merge_fn(self.strategy, *merged_args, **merged_kwargs)

        return select(self.meet((tuple(args), kwargs or {}), host), self.place.copy or 0)

    setattr(merge_call, CALLS_BACK, True)

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        reduce_op = as_reduce_op(reduce_op)
        own = [collectives.as_summand(leaf) for leaf in nest.flatten(value)]
        if current.team and current.team.share and not context.recorders:
            own = [current.team.share.unless_idle(leaf) for leaf in own]

        def host(values: list[Any]) -> Any:
            # As in TensorFlow, a tensor that all replicas have in common is one value, not one for each.
            columns = [parts[:1] if all(p is parts[0] for p in parts) else parts for parts in zip(*values)]
            return self.strategy._group.combine(reduce_op, columns, options)

        results = self._linked(own, self.meet(own, host), lambda _, grad: self.all_reduce(reduce_op, grad))
        return nest.pack_sequence_as(value, results)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        own = [collectives.as_gatherable(leaf) for leaf in nest.flatten(value)]
        gathered = self.meet(
            own, lambda values: [self.strategy._group.join(parts, axis) for parts in zip(*values)]
        )

        def transpose(part: Tensor, cotangent: Tensor) -> Tensor:
            sizes = self.all_gather(shapes.shape(part)[axis][None], 0)
            return collectives.own_part(self.all_reduce("SUM", cotangent), sizes, self._replica_id, axis)

        return nest.pack_sequence_as(value, self._linked(own, gathered, transpose))

    def _linked(self, own: list[Any], results: list[Any], transpose: Callback) -> list[Any]:
        """This replica's own tensors for the results of a meeting, through which gradients flow."""
        if len(self.strategy._group.devices) == 1:
            return results
        return [
            _Met(part, result, transpose=transpose)
            if context.recorders and not isinstance(result, IndexedSlices) and part.dtype is result.dtype
            else shapes.identity(result)
            for part, result in zip(own, results)
        ]
