"""`tf.GradientTape`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from headrace.core import dtypes, nest
from headrace.core.context import context
from headrace.core.graph import Graph
from headrace.transforms import jacobian
from headrace.transforms.backprop import DIFFERENTIABLE, Recording, ones_for, variable_of
from headrace.transforms.sources import (
    UnconnectedGradients,
    cotangents_for,
    flat_carriers,
    in_creation_order,
    rebuild,
    wants_zeros,
)


class GradientTape:
    """Records the ops of a `with` block, so that they can be differentiated afterwards.

    Args:
      persistent: keep the record after `gradient`, so that it can be called again.
      watch_accessed_variables: watch every trainable variable that is read in the block.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._watch_accessed_variables = watch_accessed_variables
        self._tape: Recording | None = None
        self._recording = False
        self._opened: Recording | None = None  # what `__exit__` must take off the list of recorders
        self._graph: Graph | None = None  # where that list is
        self._variables: dict[int, Any] = {}  # outlives a record that has been used up

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError("This tape is already recording. Use a second tf.GradientTape to nest them.")
        if self._tape is None:
            self._tape = Recording(self._watch_accessed_variables)
            self._variables = self._tape.variables
        context.recorders = (*context.recorders, self._tape)
        self._recording, self._opened, self._graph = True, self._tape, context.graph
        return self

    def __exit__(self, *exception: Any) -> None:
        context.recorders = tuple(each for each in context.recorders if each is not self._opened)
        self._recording = False
        if context.graph is self._graph:
            self._opened = self._graph = None

    def _stop(self) -> None:
        if not self._recording:
            raise ValueError("This tape is not recording. Do this inside its `with` block.")
        self.__exit__()

    def watch(self, tensor: Any) -> None:
        """Record what is computed from a tensor or variable, or from those in a nested structure."""
        tensors = flat_carriers(nest.flatten(tensor), "What a tape watches")
        if self._tape is None:
            raise RuntimeError("This tape holds no recording. Call `watch` inside its `with` block.")
        for each in tensors:
            self._tape.watch(each)
            if each.dtype is dtypes.resource and (variable := variable_of(each)) is not None:
                self._variables[id(variable)] = variable

    @contextlib.contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Leave the ops of a block off this tape."""
        if self._tape is None:
            raise RuntimeError("This tape holds no recording. Call `stop_recording` inside its `with` block.")
        self._stop()
        try:
            yield
        finally:
            self.__enter__()

    def reset(self) -> None:
        """Forget all that was recorded and watched, and go on recording."""
        self._stop()
        self._tape = None
        self.__enter__()

    def watched_variables(self) -> tuple[Any, ...]:
        """The variables that this tape watches, oldest first."""
        return tuple(in_creation_order(self._variables.values()))

    def _use(self) -> Recording:
        """The recording, which is gone afterwards unless the tape is persistent."""
        recording = self._tape
        if recording is None:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients, after its "
                "`with` block has begun. Use tf.GradientTape(persistent=True) to compute more."
            )
        if self._recording and context.graph is not self._graph:
            recording = recording.with_graphs_since(self._graph)
        if not self._persistent:
            self.__exit__()
            self._tape = None
        return recording

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target` with respect to each of `sources`, in the same structure.

        `output_gradients` weights the targets. A source that they do not depend on gives None, or
        zeros with `unconnected_gradients="zero"`.
        """
        zeros = wants_zeros(unconnected_gradients)
        targets, leaves = nest.flatten(target), nest.flatten(sources)
        weights = [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        if len(weights) != len(targets):
            raise ValueError(
                f"There are {len(targets)} targets but {len(weights)} output_gradients. "
                "Pass one tensor, or None, for each target."
            )
        outputs, inputs = flat_carriers(targets, "A target"), flat_carriers(leaves, "A source")
        cotangents = [each for pair in zip(targets, weights) for each in cotangents_for(*pair)]
        cotangents = [
            ones_for(output) if cotangent is None and output.dtype in DIFFERENTIABLE else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        ]
        found = self._use().gradients(outputs, cotangents, inputs, release=not self._persistent)
        return nest.pack_sequence_as(sources, rebuild(leaves, found, zeros))

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The derivative of each element of `target` by each of a source: `target.shape + source.shape`.

        All rows are computed at once, or `parallel_iterations` at a time, or one at a time without
        `experimental_use_pfor`.
        """
        zeros = wants_zeros(unconnected_gradients)
        at_once = parallel_iterations if experimental_use_pfor else 1
        found = jacobian.jacobian(self._use(), target, nest.flatten(sources), zeros, at_once)
        return nest.pack_sequence_as(sources, found)

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: Any = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each `target[i]` by `source[i]`, stacked. Rows must not depend on each other."""
        wants_zeros(unconnected_gradients)  # as in TensorFlow, either choice gives zeros
        at_once = parallel_iterations if experimental_use_pfor else 1
        return jacobian.batch_jacobian(self._use(), target, source, at_once)
