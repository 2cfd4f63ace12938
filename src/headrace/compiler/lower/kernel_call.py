"""The host calls that are no more than an op's array kernel. They can be shared, and served quickly."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.op import Effect, Op
from headrace.core.signature import WrongType
from headrace.core.tensor import EagerTensor, Tensor

_LARGEST_COMPARED = 64  # elements: larger constants are alike only if they are one array


def is_kernel_call(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> bool:
    """Whether the op is an array kernel that reaches no resource, and can be run again if it fails."""
    if op.kernel_rule is None or op.on_tensors or op.effect > Effect.NONE:
        return False
    try:
        op.output_types(inputs, attrs)
    except WrongType:
        return False
    return all(tensor.dtype is not dtypes.resource for tensor in inputs)


def constant_key(tensor: Tensor) -> Hashable:
    """Equal for constants that are known to be alike, for as long as they live."""
    array = tensor._storage
    if array.size > _LARGEST_COMPARED or not tensor.dtype.is_numpy_compatible:
        return id(array)
    return tensor.dtype, array.shape, tuple(array.flat) if array.dtype.hasobject else array.tobytes()


class KernelCall:
    """Runs an op on the inputs that are not constant, which belong at `places` among `constants`."""

    def __init__(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], run: Callable[[list[Tensor]], Any]
    ) -> None:
        self.op, self.attrs, self._run = op, attrs, run
        self.constants: list[Any] = [each if isinstance(each, EagerTensor) else None for each in inputs]
        self.places = [at for at, constant in enumerate(self.constants) if constant is None]

    def __call__(self, tensors: list[Tensor]) -> Sequence[Tensor]:
        inputs = self.constants.copy()
        for at, tensor in zip(self.places, tensors, strict=True):
            inputs[at] = tensor
        return self._run(inputs)
