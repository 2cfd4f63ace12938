"""The private functions of TensorFlow that Keras calls. `tf/python`, `tf/compiler` and `tf/__internal__`
give them the paths that it imports."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.function import tracing
from headrace.ops import arithmetic, control_flow, creation, shapes, slicing


class FuncGraph(tracing.FuncGraph):
    """A graph inside the current one. Keras traces layers into one to learn their output shapes."""

    def __init__(
        self,
        name: str,
        collections: Any = None,
        capture_by_value: bool | None = None,
        structured_input_signature: Any = None,
        structured_outputs: Any = None,
    ) -> None:
        if collections is not None or capture_by_value:
            raise NotImplementedError(
                "FuncGraph takes no `collections` or `capture_by_value`. Leave them out."
            )
        super().__init__(name, context.graph)
        self.structured_input_signature = structured_input_signature or ((), {})
        self.structured_outputs = structured_outputs


def smart_constant_value(pred: Any) -> Any:
    """A predicate's value, or None if it has none until its graph runs."""
    if isinstance(pred, Tensor):
        value = static_value(pred)
        return None if value is None else value[()]
    if pred not in {0, 1}:
        raise TypeError(f"`pred` must be a tensor, a bool, 0 or 1, not {pred!r}.")
    return bool(pred)


def smart_cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Like `tf.cond`, but only the chosen function is traced when the predicate is already known."""
    if not (callable(true_fn) and callable(false_fn)):
        raise TypeError(f"`true_fn` and `false_fn` must be callable, not {true_fn!r} and {false_fn!r}.")
    value = smart_constant_value(pred)
    if value is None:
        return control_flow.cond(pred, true_fn, false_fn, name)
    chosen: Callable[[], Any] = true_fn if value else false_fn
    return chosen()


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Tensor:
    """`input` with `update` written at the corner `indices`, which is moved as needed for it to fit."""
    input, indices = convert_to_tensor(input), convert_to_tensor(indices)
    update = convert_to_tensor(update, dtype_hint=input.dtype)
    size = shapes.shape(update, indices.dtype)
    last_fit = shapes.shape(input, indices.dtype) - size
    begin = arithmetic.maximum(arithmetic.minimum(indices, last_fit), 0)
    strides = creation.ones_like(begin)
    return slicing.TensorStridedSliceUpdate(input, begin, begin + size, strides, update, name=name)


def async_wait() -> None:
    """Waits for ops that are still running. There are none: every op ends before its call returns."""


class EagerContext:
    """The state of eager execution."""

    def clear_kernel_cache(self) -> None:
        """Frees what TensorFlow keeps for each op. Here a function's code is freed with the function."""


def eager_context() -> EagerContext:
    """The state of eager execution."""
    return EagerContext()


def tf2_enabled() -> bool:
    """True: only TensorFlow 2's behaviour is offered."""
    return True
