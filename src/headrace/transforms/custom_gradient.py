"""Gradients that the user writes: `custom_gradient`, and what is built on it."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.composite import CompositeTensor
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, shape_or_handle
from headrace.core.op import OPS, REQUIRED, Call, Op
from headrace.core.tensor import Tensor
from headrace.transforms.backprop import Cotangent, Recording, variable_of, zeros_for
from headrace.transforms.sources import (
    carriers,
    cotangents_for,
    flat_carriers,
    in_creation_order,
    is_variable,
    rebuild,
)
from headrace.transforms.tape import GradientTape

# From an op's operands and its outputs' cotangents, to the cotangents of the arguments and variables.
Backward = Callable[[Sequence[Tensor], Sequence[Tensor]], list[Cotangent]]

DEEPEST_RECURSION = 3  # how far a gradient that calls its own function is traced ahead of need

# The operands are the results, the arguments, the variables' handles, and what `backward` captured.
CustomGradient = Op(
    "_CustomGradient(operands: Tin[]) -> results: Tout[]", attrs={"backward": REQUIRED, "Tout": REQUIRED}
)


@CustomGradient.shape
def _result_shapes(*operands: Tensor, backward: Backward, Tout: tuple[Any, ...]) -> list[Any]:
    return [shape_or_handle(tensor) for tensor in operands[: len(Tout)]]


@CustomGradient.composite
def _pass_results(*operands: Tensor, backward: Backward, Tout: tuple[Any, ...]) -> list[Tensor]:
    return [OPS["Identity"](tensor) for tensor in operands[: len(Tout)]]


@CustomGradient.gradient
def _run_backward(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    count = len(call.outputs)
    if not any(call.needs[count:]):
        return []
    dense = [zeros_for(output) if each is None else each for output, each in zip(call.outputs, cotangents)]
    return [None] * count + call.attrs["backward"](call.inputs[count:], dense)


class _VariableWatcher(Recording):
    """Notes the trainable variables that a block uses, and keeps nothing else."""

    def record(self, op: Op, inputs: Sequence[Tensor], outputs: list[Tensor], attrs: dict[str, Any]) -> None:
        for tensor in inputs:
            if tensor.dtype is dtypes.resource and op.differentiable and outputs:
                variable = variable_of(tensor)
                if variable is not None and variable.trainable:
                    self.variables[id(variable)] = variable


class _Tracing(threading.local):
    functions: tuple[Any, ...] = ()  # the code of those whose gradients are being traced


_tracing = _Tracing()


def _as_operand(value: Any) -> Any:
    return value if is_variable(value) else _as_result(value)


def _as_result(value: Any) -> Any:
    return value if isinstance(value, CompositeTensor) else convert_to_tensor(value)


class _Application:
    """One call of a function that has a custom gradient."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.f, self.kwargs = f, kwargs
        self.name = getattr(f, "__name__", type(f).__name__)
        self.args = args if context.graph is None else nest.map_structure(_as_operand, args)
        watcher = _VariableWatcher()
        with watcher.listening():
            returned = f(*self.args, **kwargs)
        if not isinstance(returned, tuple | list) or len(returned) != 2 or not callable(returned[1]):
            raise TypeError(f"`{self.name}` has a custom gradient, so it must return (result, grad_fn).")
        self.result, self.grad_fn = returned
        self.results = [_as_result(leaf) for leaf in nest.flatten(self.result)]
        self.leaves = [_as_operand(leaf) for leaf in nest.flatten(self.args)]
        passed = {id(leaf.handle) for leaf in nest.flatten([args, kwargs]) if is_variable(leaf)}
        self.variables = in_creation_order(
            v for v in watcher.variables.values() if id(v.handle) not in passed
        )
        if self.variables and not _takes_variables(self.grad_fn):
            raise TypeError(
                f"`{self.name}` uses the variables {[v.name for v in self.variables]}, so its grad_fn must "
                "take the keyword argument `variables`, and return (argument gradients, variable gradients)."
            )

    def backward(self, operands: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Cotangent]:
        """Call the user's function, which sees the tensors of this very call."""
        upstream = rebuild(self.results, cotangents, zeros=True)
        if self.variables:
            returned = self.grad_fn(*upstream, variables=self.variables)
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ValueError(
                    f"The grad_fn of `{self.name}` must return (argument gradients, variable gradients)."
                )
            for_arguments, for_variables = nest.flatten(returned[0]), nest.flatten(returned[1])
        else:
            for_arguments, for_variables = nest.flatten(self.grad_fn(*upstream)), []
        for kind, wanted, given in (
            ("argument", self.leaves, for_arguments),
            ("variable", self.variables, for_variables),
        ):
            if len(given) != len(wanted):
                raise ValueError(
                    f"The grad_fn of `{self.name}` returned {len(given)} gradients for {len(wanted)} "
                    f"{kind}s. Return one, or None, for each {kind}."
                )
        pairs = zip(self.leaves + self.variables, for_arguments + for_variables)
        return [each for leaf, gradient in pairs for each in cotangents_for(leaf, gradient)]

    def backward_afresh(self, operands: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Cotangent]:
        """Call the function again on `operands`, for a grad_fn that sees those."""
        remaining = iter(operands)
        leaves = []
        for leaf in self.leaves:
            tensors = [next(remaining) for _ in carriers(leaf, "An argument")]
            leaves.append(leaf if is_variable(leaf) else rebuild([leaf], tensors, zeros=True)[0])
        again = _Application(self.f, nest.pack_sequence_as(self.args, leaves), self.kwargs)
        return again.backward(operands, cotangents)

    def traced_backward(self, outputs: Sequence[Tensor]) -> tuple[Backward, list[Tensor]]:
        """A backward function that still works when the graph is replayed, and the operands that it adds."""
        code = getattr(self.f, "__code__", type(self.f))
        around = _tracing.functions
        if around.count(code) >= DEEPEST_RECURSION:
            return self.backward_afresh, []
        graph = Graph(f"{self.name}_gradient", outer=context.graph)
        _tracing.functions = (*around, code)
        try:
            with graph.as_default():
                cotangents = [graph.parameter(t.dtype, shape_or_handle(t)) for t in outputs]
                found = self.backward((), cotangents)
                parts = nest.flatten(found, expand_composites=True)
                graph.finish([convert_to_tensor(part) for part in parts if part is not None])
        except Exception:
            return self.backward, []  # the error belongs to whoever asks for this gradient, if anyone does
        finally:
            _tracing.functions = around

        def replay(operands: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Cotangent]:
            captured = operands[len(operands) - len(graph.captures) :]
            results = iter(graph.replay([*cotangents, *captured]))
            flat = [None if part is None else next(results) for part in parts]
            return nest.pack_sequence_as(found, flat, expand_composites=True)

        return replay, graph.captured

    def attach(self) -> Any:
        """The result, with the user's gradient in place of that of the ops that made it."""
        outputs = flat_carriers(self.results, "A result")
        sources = flat_carriers(self.leaves + self.variables, "An argument")
        backward, captured = (self.backward, []) if context.graph is None else self.traced_backward(outputs)
        types = tuple(tensor.dtype for tensor in outputs)
        outputs = CustomGradient(*outputs, *sources, *captured, backward=backward, Tout=types)
        return nest.pack_sequence_as(self.result, rebuild(self.results, outputs, zeros=True))


def _takes_variables(grad_fn: Callable[..., Any]) -> bool:
    parameters = inspect.signature(grad_fn).parameters
    return "variables" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


class _Decorated:
    """A function with a custom gradient. As a method, its `self` is not an argument to differentiate."""

    def __init__(self, f: Callable[..., Any], add_gradient: Callable[[Any], Any] = lambda f: f) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._add_gradient = f, add_gradient

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._f)

    def __get__(self, instance: Any, owner: type | None = None) -> _Decorated:
        if instance is None or not hasattr(self._f, "__get__"):
            return self
        return _Decorated(self._f.__get__(instance, owner), self._add_gradient)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _Application(self._add_gradient(self._f), args, kwargs).attach()


def custom_gradient(f: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that returns `(result, grad_fn)`, so that `grad_fn` is its gradient.

    `grad_fn` takes a gradient for each tensor of the result, and returns one for each positional
    argument. If `f` reads trainable variables, `grad_fn` gets them as `variables=` and returns
    `(argument gradients, variable gradients)`. In a tf.function it is traced along with `f`.
    """
    return custom_gradient if f is None else _Decorated(f)


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, but a tape keeps none of its intermediate values: the backward pass runs it again."""
    return _Decorated(f, _with_recomputed_gradient)


def _with_recomputed_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        watchers = tuple(each for each in context.recorders if isinstance(each, _VariableWatcher))
        with override(recorders=watchers):
            result = f(*args, **kwargs)

        def grad_fn(*upstream: Any, variables: Sequence[Any] = ()) -> Any:
            # Each argument needs an identity of its own, as one tensor may be passed twice.
            leaves = [OPS["Identity"](x) if isinstance(x, Tensor) else x for x in nest.flatten(args)]
            sources = [_as_operand(leaf) for leaf in leaves], list(variables)
            with GradientTape() as tape:
                tape.watch(sources)
                again = nest.map_structure(_as_result, f(*nest.pack_sequence_as(args, leaves), **kwargs))
            gradients = tape.gradient(again, sources, upstream, unconnected_gradients="zero")
            return gradients if variables else gradients[0]

        return result, grad_fn

    return with_gradient


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with the gradient of the identity."""
    return _Decorated(f, _with_identity_gradient)


def _with_identity_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    def grad_fn(*upstream: Any, variables: Sequence[Any] = ()) -> Any:
        return (upstream, [None] * len(variables)) if variables else upstream

    @functools.wraps(f, updated=())
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return f(*args, **kwargs), grad_fn

    return with_gradient
