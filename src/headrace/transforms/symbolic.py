"""`tf.gradients` and `tf.hessians`: derivatives taken from the graph being traced, with no tape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.names import name_scope
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.transforms.backprop import DIFFERENTIABLE, Cotangent, graph_gradients, ones_for
from headrace.transforms.jacobian import jacobians
from headrace.transforms.sources import (
    UnconnectedGradients,
    cotangents_for,
    flat_carriers,
    rebuild,
    wants_zeros,
)


class AggregationMethod:
    """Hints on how to sum gradients. The compiler makes that choice itself."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _pull(
    outputs: Sequence[Tensor],
    cotangents: Sequence[Cotangent],
    sources: Sequence[Tensor],
    stop: Sequence[Tensor],
) -> list[Cotangent]:
    graph: Graph | None = next((t.graph for t in outputs if isinstance(t, SymbolicTensor)), context.graph)
    assert graph is not None
    placeholders = {key: inside for key, (_, inside) in graph.captures.items()}
    outputs, sources, stop = ([placeholders.get(id(t), t) for t in each] for each in (outputs, sources, stop))
    return graph_gradients(graph, outputs, cotangents, sources, stop)


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    stop_gradients: Any = None,
    unconnected_gradients: Any = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys`, weighted by `grad_ys`, for each of `xs`. Only in a tf.function.

    `stop_gradients` are held constant. `gate_gradients` and `aggregation_method` are scheduling
    hints that change nothing here, as ops with side effects always run in program order.
    """
    if context.graph is None:
        raise RuntimeError("tf.gradients works only inside a tf.function. Use tf.GradientTape here.")
    zeros = wants_zeros(unconnected_gradients)
    targets, leaves = _as_list(ys), _as_list(xs)
    weights = [None] * len(targets) if grad_ys is None else _as_list(grad_ys)
    if len(weights) != len(targets):
        raise ValueError(
            f"There are {len(targets)} ys but {len(weights)} grad_ys. Pass one, or None, for each."
        )
    outputs, sources = flat_carriers(targets, "Each of `ys`"), flat_carriers(leaves, "Each of `xs`")
    stop = [] if stop_gradients is None else flat_carriers(_as_list(stop_gradients), "A stop")
    with name_scope(name or "gradients"):
        cotangents = [each for pair in zip(targets, weights) for each in cotangents_for(*pair)]
        for position, output in enumerate(outputs):
            if cotangents[position] is None and output.dtype in DIFFERENTIABLE:
                if output.dtype.is_complex:
                    raise TypeError(f"{output!r} is complex, so tf.gradients needs `grad_ys` for it.")
                cotangents[position] = ones_for(output)
        return rebuild(leaves, _pull(outputs, cotangents, sources, stop), zeros)


def hessians(
    ys: Any,
    xs: Any,
    gate_gradients: bool = False,
    aggregation_method: int | None = None,
    name: str = "hessians",
) -> list[Any]:
    """The second derivatives of the sum of `ys` for each of `xs`, of shape `x.shape + x.shape`."""
    results = []
    for leaf, gradient in zip(_as_list(xs), gradients(ys, xs, name=name)):
        if gradient is None:
            raise ValueError(f"`ys` does not depend on {leaf!r}, so there is no Hessian.")
        slope, sources = convert_to_tensor(gradient), flat_carriers([leaf], "Each of `xs`")
        with name_scope(name or "hessians"):
            results += jacobians(functools.partial(_pull_row, slope, sources), slope, sources, zeros=True)
    return results


def _pull_row(slope: Tensor, sources: Sequence[Tensor], row: Tensor) -> list[Cotangent]:
    return _pull([slope], [row], sources, ())
