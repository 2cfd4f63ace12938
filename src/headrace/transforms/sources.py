"""The values that users differentiate: tensors, variables and their wrappers, and composites of them."""

from __future__ import annotations

import enum
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.composite import CompositeTensor
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.transforms.backprop import DIFFERENTIABLE, Cotangent, zeros_for


class UnconnectedGradients(enum.Enum):
    """What to return for a source that the target does not depend on."""

    NONE = "none"
    ZERO = "zero"


def wants_zeros(unconnected_gradients: Any) -> bool:
    """Whether the user asked for zeros in place of None."""
    try:
        return UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
    except ValueError:
        raise ValueError(
            f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}."
        ) from None


def is_variable(value: Any) -> bool:
    """Whether `value` is a variable, or wraps one as Keras's variables do, except while it casts them."""
    return hasattr(value, "_should_act_as_resource_variable") and hasattr(value, "handle")


def in_creation_order(variables: Iterable[Any]) -> list[Any]:
    """The variables, oldest first."""
    return sorted(variables, key=lambda variable: int(variable._unique_id.rpartition("_")[2]))


def carriers(value: Any, role: str) -> list[Tensor]:
    """The tensors that hold the gradient of one leaf of a structure. A variable's is its handle."""
    if isinstance(value, Tensor):
        return [value]
    if is_variable(value):
        return [value.handle]
    if isinstance(value, CompositeTensor):
        return [part for part in nest.flatten(value, expand_composites=True) if _carries(part)]
    if value is None:
        raise TypeError(
            f"{role} is None. If it is the result of an earlier gradient, that one is unconnected."
        )
    raise ValueError(
        f"{role} must be a tf.Tensor or tf.Variable, not the {type(value).__name__} {reprlib.repr(value)}. "
        "Convert it with tf.convert_to_tensor before computing with it."
    )


def _carries(component: Any) -> bool:
    return isinstance(component, Tensor) and component.dtype in DIFFERENTIABLE


def flat_carriers(leaves: Sequence[Any], role: str) -> list[Tensor]:
    """The carriers of all `leaves`, in order."""
    return [tensor for leaf in leaves for tensor in carriers(leaf, role)]


def cotangents_for(leaf: Any, given: Any) -> list[Cotangent]:
    """What the user gave as the gradient of `leaf`, as an item for each of its carriers."""
    tensors = carriers(leaf, "A target")
    if given is None:
        return [None] * len(tensors)
    if isinstance(given, CompositeTensor) and not is_variable(given):
        return carriers(given, "A gradient") if isinstance(leaf, CompositeTensor) else [given]
    return [convert_to_tensor(given, dtype_hint=leaf.dtype)]


def rebuild(leaves: Sequence[Any], cotangents: Sequence[Cotangent], zeros: bool) -> list[Any]:
    """The gradient of each leaf, from those of `flat_carriers(leaves)`."""
    remaining = iter(cotangents)
    gradients: list[Any] = []
    for leaf in leaves:
        tensors = carriers(leaf, "A source")
        found = [next(remaining) for _ in tensors]
        if not zeros and all(cotangent is None for cotangent in found):
            gradients.append(None)
            continue
        found = [zeros_for(tensor) if each is None else each for tensor, each in zip(tensors, found)]
        if isinstance(leaf, Tensor) or is_variable(leaf):
            gradients.append(found[0])
        else:
            parts = nest.flatten(leaf, expand_composites=True)
            parts = [convert_to_tensor(found.pop(0)) if _carries(part) else part for part in parts]
            gradients.append(nest.pack_sequence_as(leaf, parts, expand_composites=True))
    return gradients
