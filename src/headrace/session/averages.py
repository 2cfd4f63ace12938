"""`tf.train.ExponentialMovingAverage`, and the learning rates that decay with a global step."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import EagerTensor
from headrace.core.variable import Variable
from headrace.ops import arithmetic, casts, control_flow, creation, gather, unary
from headrace.session.graph import GraphKeys, get_collection


class ExponentialMovingAverage:
    """Keeps a copy of each variable that moves toward it by `1 - decay` of the way on each `apply`."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        if zero_debias:
            raise NotImplementedError("Averages cannot be debiased. Divide by 1 - decay ** steps yourself.")
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Any, Variable] = {}

    def apply(self, var_list: Any = None) -> Any:
        """Update these variables' averages, made on first use. That of a graph's tensor starts at zero."""
        values = get_collection(GraphKeys.TRAINABLE_VARIABLES) if var_list is None else list(var_list)
        decay = convert_to_tensor(self._decay, dtype_hint=dtypes.float32)
        if self._num_updates is not None:
            count = casts.cast(self._num_updates, decay.dtype)
            decay = arithmetic.minimum(decay, (1.0 + count) / (10.0 + count))
        updates = []
        for value in values:
            average = self._average_of(value)
            step = (average - value) * casts.cast(1.0 - decay, value.dtype)
            updates.append(average.assign_sub(step, read_value=False))
        return control_flow.group(updates, name=self.name)

    def _average_of(self, value: Any) -> Variable:
        if not value.dtype.is_floating:
            raise TypeError(f"Only floats can be averaged, not {value!r}.")
        if isinstance(value, EagerTensor):
            raise TypeError("With eager execution only variables can be averaged. Keep the value in one.")
        if value.ref() not in self._averages:
            is_variable = isinstance(value, Variable)
            start = value.read_value if is_variable else lambda: creation.zeros(value.shape, value.dtype)
            with override(name_scope=""):
                self._averages[value.ref()] = Variable(start, trainable=False, name=self.average_name(value))
            if is_variable and context.graph is not None and context.graph.program:
                context.graph.program.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
        return self._averages[value.ref()]

    def average(self, var: Any) -> Variable | None:
        """The variable that holds the average of `var`."""
        return self._averages.get(var.ref())

    def average_name(self, var: Any) -> str:
        """The name that the average of `var` has in a checkpoint."""
        return f"{var.name.rpartition(':')[0]}/{self.name}"

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Any]:
        """A `var_list` for a `Saver` that gives variables the values of their averages."""
        averaged = moving_avg_variables
        if averaged is None:
            keys = GraphKeys.TRAINABLE_VARIABLES, GraphKeys.MOVING_AVERAGE_VARIABLES
            averaged = [variable for key in keys for variable in get_collection(key)]
        others = [v for v in get_collection(GraphKeys.GLOBAL_VARIABLES) if all(v is not a for a in averaged)]
        return {v.op.name: v for v in others} | {self.average_name(v): v for v in averaged}


def _now_or_later(compute: Any) -> Any:
    """Eagerly, a rate is a function that optimizers call at each step."""
    return compute if context.graph is None else compute()


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: Any = None,
) -> Any:
    """A rate that is multiplied by `decay_rate` every `decay_steps`, smoothly or at once."""

    def compute() -> Any:
        rate = convert_to_tensor(learning_rate)
        periods = casts.cast(global_step, rate.dtype) / casts.cast(decay_steps, rate.dtype)
        factor = casts.cast(decay_rate, rate.dtype) ** (unary.floor(periods) if staircase else periods)
        return arithmetic.multiply(rate, factor, name)

    return _now_or_later(compute)


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: Any = None,
) -> Any:
    """A rate that reaches `end_learning_rate` after `decay_steps`, and then stays there or starts again."""

    def compute() -> Any:
        rate = convert_to_tensor(learning_rate)
        step, steps, end = (casts.cast(x, rate.dtype) for x in (global_step, decay_steps, end_learning_rate))
        if cycle:
            steps = steps * arithmetic.maximum(unary.ceil(step / steps), 1)
        left = 1 - arithmetic.minimum(step, steps) / steps
        return arithmetic.add((rate - end) * left ** casts.cast(power, rate.dtype), end, name)

    return _now_or_later(compute)


def piecewise_constant(x: Any, boundaries: Any, values: Any, name: Any = None) -> Any:
    """`values[n]`, where n is how many of the ascending `boundaries` lie below `x`."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}."
        )

    def compute() -> Any:
        step = convert_to_tensor(x)
        passed = sum(casts.cast(step > casts.cast(each, step.dtype), dtypes.int32) for each in boundaries)
        return gather.gather(list(values), passed, name=name)

    return _now_or_later(compute)
