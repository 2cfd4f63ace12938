"""TensorFlow 1's optimizers. They work in graphs, in functions and eagerly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from headrace.core import dtypes
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.names import name_scope
from headrace.core.op import OPS
from headrace.core.trackable import Trackable, slot_key
from headrace.core.variable import Variable
from headrace.ops import casts, control_flow, creation, segments, shapes, sorting
from headrace.ops.legacy import training  # noqa: F401  (registers the ops)
from headrace.session.graph import GraphKeys, add_to_collection
from headrace.session.variables import trainable_variables
from headrace.transforms import symbolic
from headrace.transforms.tape import GradientTape

Pairs = list[tuple[Any, Any]]


class Optimizer(Trackable):
    """The base of the optimizers. A subclass defines `_create_slots` and `_apply`."""

    GATE_NONE, GATE_OP, GATE_GRAPH = 0, 1, 2
    _SLOTS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise ValueError("An optimizer needs a name.")
        self._name = name
        self._slots: dict[str, dict[str, Variable]] = {}  # by slot, then by variable
        self._extras: dict[tuple[str, Any], Variable] = {}  # by name and graph

    def get_name(self) -> str:
        """The name, which is part of the names of the slots."""
        return self._name

    def get_slot(self, var: Any, name: str) -> Variable | None:
        """What the optimizer keeps under `name` for `var`."""
        return self._slots.get(name, {}).get(var._unique_id)

    def get_slot_names(self) -> list[str]:
        """The names of the slots that have been made."""
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """All of the optimizer's own variables, sorted by name."""
        slots = [slot for by_variable in self._slots.values() for slot in by_variable.values()]
        return sorted([*slots, *self._extras.values()], key=lambda variable: variable.name)

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = 1,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        """`compute_gradients`, then `apply_gradients`."""
        return self.apply_gradients(
            self.compute_gradients(loss, var_list, grad_loss=grad_loss), global_step, name
        )

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = 1,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> Pairs:
        """Pairs of a gradient and its variable. Outside graphs, `loss` must be a function."""
        if callable(loss):
            with GradientTape() as tape:
                tape.watch(list(var_list or ()))
                value = loss()
            var_list = list(tape.watched_variables() if var_list is None else var_list)
            return list(zip(tape.gradient(value, var_list, grad_loss), var_list))
        if context.graph is None:
            raise RuntimeError("With eager execution, `loss` must be a function that computes the loss.")
        var_list = trainable_variables() if var_list is None else list(var_list)
        if not var_list:
            raise ValueError("No variables to optimize.")
        return list(zip(symbolic.gradients(loss, var_list, grad_loss), var_list))

    def apply_gradients(self, grads_and_vars: Any, global_step: Any = None, name: str | None = None) -> Any:
        """An op that takes one step, and then adds one to `global_step`."""
        given = list(grads_and_vars)
        pairs = [(gradient, variable) for gradient, variable in given if gradient is not None]
        if not pairs:
            names = [variable.name for _, variable in given]
            raise ValueError(f"No gradients provided for any variable: the loss does not depend on {names}.")
        self._create_slots([variable for _, variable in pairs])
        with name_scope(name or self._name):
            updates = []
            for gradient, variable in pairs:
                self._apply(gradient, variable)
                if variable.constraint is not None:
                    with control_flow.control_dependencies([control_flow.last_node()]):
                        variable.assign(variable.constraint(variable.read_value()), read_value=False)
                updates.append(control_flow.last_node())
            with control_flow.control_dependencies(updates):
                updates += self._finish()
                if global_step is not None:
                    updates.append(global_step.assign_add(1, read_value=False))
            step = control_flow.group(updates, name="update")
        if step is not None and step.graph.is_program:
            step.graph.rename(step, step.name.removesuffix("/update"))  # type: ignore[attr-defined]
            add_to_collection(GraphKeys.TRAIN_OP, step)
        return step

    def _create_slots(self, var_list: Sequence[Any]) -> None:
        for variable in var_list:
            for name in self._SLOTS:
                self._slot(variable, name, self._start_of(name))

    def _start_of(self, slot: str) -> float:
        return 0.0

    def _slot(self, variable: Any, name: str, start: float) -> None:
        if self.get_slot(variable, name) is None:
            with override(name_scope=""):
                slot = Variable(
                    lambda: creation.fill(variable.shape, convert_to_tensor(start, variable.dtype)),
                    trainable=False,
                    name=f"{variable.name.removesuffix(':0')}/{self._name}",
                )
            self._slots.setdefault(name, {})[variable._unique_id] = slot
            self._child_added(slot_key(variable, name), slot)

    def _apply(self, gradient: Any, variable: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must override apply_gradients.")

    def _finish(self) -> list[Any]:
        return []

    def _step(
        self, rule: str, variable: Any, before: Any, gradient: Any, after: Any = (), **attrs: Any
    ) -> None:
        """Add the op for `rule`. `before` and `after` are the settings on either side of the gradient."""
        before, after = ([_setting(each, variable.dtype) for each in side] for side in (before, after))
        is_resource = variable.handle.dtype is dtypes.resource
        is_sparse = isinstance(gradient, IndexedSlices) and f"SparseApply{rule}" in OPS
        operands = _distinct_rows(gradient) if is_sparse else [convert_to_tensor(gradient)]
        slots: list[Any] = [self.get_slot(variable, name) for name in self._SLOTS]
        if not is_resource and slots:
            raise NotImplementedError(
                f"{type(self).__name__} cannot be added to the reference variables of an imported graph. Run "
                "the graph's own training op, or use GradientDescentOptimizer."
            )
        op = OPS[f"{'Resource' * is_resource}{'Sparse' * is_sparse}Apply{rule}"]
        op(variable.handle, *(slot.handle for slot in slots), *before, *operands, *after, **attrs)


def _setting(value: Any | Callable[[], Any], dtype: dtypes.DType) -> Any:
    return casts.cast(convert_to_tensor(value() if callable(value) else value, dtype_hint=dtype), dtype)


def _distinct_rows(gradient: IndexedSlices) -> list[Any]:
    rows, positions = sorting.unique(gradient.indices)
    return [segments.unsorted_segment_sum(gradient.values, positions, shapes.size(rows)), rows]


class GradientDescentOptimizer(Optimizer):
    """Steps against the gradient."""

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate

    def _apply(self, gradient: Any, variable: Any) -> None:
        if isinstance(gradient, IndexedSlices):
            rows = gradient.values * _setting(self._learning_rate, variable.dtype)
            variable.scatter_sub(IndexedSlices(rows, gradient.indices))
        else:
            self._step("GradientDescent", variable, [self._learning_rate], gradient)


class MomentumOptimizer(Optimizer):
    """Steps against a decaying sum of the gradients."""

    _SLOTS = ("momentum",)

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._momentum, self._use_nesterov = learning_rate, momentum, use_nesterov

    def _apply(self, gradient: Any, variable: Any) -> None:
        rate, nesterov = self._learning_rate, self._use_nesterov
        self._step("Momentum", variable, [rate], gradient, [self._momentum], use_nesterov=nesterov)


class AdagradOptimizer(Optimizer):
    """Divides each element's step by the root of the sum of its squared gradients."""

    _SLOTS = ("accumulator",)

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        if initial_accumulator_value <= 0:
            raise ValueError(
                f"`initial_accumulator_value` must be positive, not {initial_accumulator_value}."
            )
        super().__init__(use_locking, name)
        self._learning_rate, self._start = learning_rate, initial_accumulator_value

    def _start_of(self, slot: str) -> float:
        return self._start

    def _apply(self, gradient: Any, variable: Any) -> None:
        self._step("Adagrad", variable, [self._learning_rate], gradient)


class AdadeltaOptimizer(Optimizer):
    """Scales each element's step by the ratio of its recent steps to its recent gradients."""

    _SLOTS = ("accum", "accum_update")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._settings = learning_rate, rho, epsilon

    def _apply(self, gradient: Any, variable: Any) -> None:
        self._step("Adadelta", variable, self._settings, gradient)


class RMSPropOptimizer(Optimizer):
    """Divides each element's step by the root of its recent squared gradients, or of their variance."""

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._settings, self._centered = (learning_rate, decay, momentum, epsilon), centered
        self._SLOTS = ("mg", "rms", "momentum") if centered else ("rms", "momentum")  # type: ignore[misc]

    def _create_slots(self, var_list: Sequence[Any]) -> None:
        for variable in var_list:
            self._slot(variable, "rms", 1.0)  # first, as that decides its name in checkpoints
        super()._create_slots(var_list)

    def _apply(self, gradient: Any, variable: Any) -> None:
        self._step("CenteredRMSProp" if self._centered else "RMSProp", variable, self._settings, gradient)


class AdamOptimizer(Optimizer):
    """Steps by the mean of recent gradients over the root of their mean square, both unbiased."""

    _SLOTS = ("m", "v")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
        use_own_namescope_for_non_slot_vars: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._epsilon = learning_rate, epsilon
        self._betas = {"beta1_power": beta1, "beta2_power": beta2}
        self._prefix = f"{name}/" if use_own_namescope_for_non_slot_vars else ""

    def _powers(self) -> list[Variable]:
        graph = context.graph and context.graph.program
        for name, beta in self._betas.items():
            if (name, graph) not in self._extras:
                power = self._extras[name, graph] = Variable(beta, trainable=False, name=self._prefix + name)
                self._track_trackable(power, name, overwrite=True)
        return [self._extras[name, graph] for name in self._betas]

    def _create_slots(self, var_list: Sequence[Any]) -> None:
        self._powers()
        super()._create_slots(var_list)

    def _apply(self, gradient: Any, variable: Any) -> None:
        settings = [*self._powers(), self._learning_rate, *self._betas.values(), self._epsilon]
        self._step("Adam", variable, settings, gradient)

    def _finish(self) -> list[Any]:
        return [
            power.assign(power * _setting(beta, power.dtype), read_value=False)
            for power, beta in zip(self._powers(), self._betas.values())
        ]
