"""The steps of TensorFlow 1's optimizers.

Each rule maps the values of a variable and its slots to their next ones. Its ops apply it to whole
variables or to some rows, of resources or of references.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core.dtypes import INDEX, NUMERIC
from headrace.core.op import OPS, Effect, Op
from headrace.core.tensor import Tensor
from headrace.ops import gather, unary
from headrace.ops.legacy.references import on_references
from headrace.ops.variables import AssignVariableOp, ReadVariableOp

Rule = Callable[..., Sequence[Tensor]]


def _declare(name: str, slots: str, operands: str, rule: Rule, sparse: bool = True, **attrs: Any) -> None:
    state, names = ["var", *slots.split()], operands.split()
    _declare_pair(f"Apply{name}", state, names, rule, attrs)
    if sparse:
        names.insert(names.index("grad") + 1, "indices")
        _declare_pair(f"SparseApply{name}", state, names[:], rule, attrs)


def _declare_pair(name: str, state: list[str], operands: list[str], rule: Rule, attrs: Any) -> None:
    operands = list(operands)
    allowed: dict[str, Any] = {"T": NUMERIC, **({"Tindices": INDEX} if "indices" in operands else {})}
    typed = [f"{each}: {'Tindices' if each == 'indices' else 'T'}" for each in operands]

    def inputs(kind: str) -> str:
        return ", ".join([*(f"{each}: {kind}" for each in state), *typed])

    op = Op(
        f"Resource{name}({inputs('resource')})",
        attrs={"use_locking": False, **attrs},
        effect=Effect.WRITES,
        differentiable=False,
        **allowed,
    )
    on_references(f"{name}({inputs('T')}) -> out: T", op, **allowed)

    @op.composite
    def body(*tensors: Tensor, use_locking: bool, **options: Any) -> None:
        handles, given = tensors[: len(state)], dict(zip(operands, tensors[len(state) :]))
        rows, dtype = given.pop("indices", None), given["lr" if "lr" in given else "alpha"].dtype
        if rows is None:
            before = [ReadVariableOp(handle, dtype=dtype) for handle in handles]
        else:
            before = [OPS["ResourceGather"](handle, rows, dtype=dtype) for handle in handles]
        for handle, after in zip(handles, rule(*before, **given, **options), strict=True):
            if rows is None:
                AssignVariableOp(handle, after)
            else:
                OPS["ResourceScatterUpdate"](handle, rows, after)


def _descent(var: Tensor, alpha: Tensor, delta: Tensor) -> list[Tensor]:
    return [var - alpha * delta]


def _momentum(var: Any, accum: Any, lr: Any, grad: Any, momentum: Any, use_nesterov: bool) -> list[Tensor]:
    accum = accum * momentum + grad
    return [var - lr * (grad + accum * momentum if use_nesterov else accum), accum]


def _adagrad(var: Tensor, accum: Tensor, lr: Tensor, grad: Tensor, update_slots: bool) -> list[Tensor]:
    accum = accum + grad * grad if update_slots else accum
    return [var - lr * grad * unary.rsqrt(accum), accum]


def _adam(
    var: Any,
    m: Any,
    v: Any,
    beta1_power: Any,
    beta2_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    grad: Any,
    use_nesterov: bool,
) -> list[Tensor]:
    rate = lr * unary.sqrt(1 - beta2_power) / (1 - beta1_power)
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return [var - direction * rate / (unary.sqrt(v) + epsilon), m, v]


def _rms_prop(
    var: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any
) -> list[Tensor]:
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + grad * lr * unary.rsqrt(ms + epsilon)
    return [var - mom, ms, mom]


def _centered_rms_prop(
    var: Any, mg: Any, ms: Any, mom: Any, lr: Any, rho: Any, momentum: Any, epsilon: Any, grad: Any
) -> list[Tensor]:
    mg, ms = mg + (grad - mg) * (1 - rho), ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + grad * lr * unary.rsqrt(ms - mg * mg + epsilon)
    return [var - mom, mg, ms, mom]


def _adadelta(var: Any, accum: Any, moved: Any, lr: Any, rho: Any, epsilon: Any, grad: Any) -> list[Tensor]:
    accum = accum * rho + grad * grad * (1 - rho)
    update = unary.sqrt(moved + epsilon) * unary.rsqrt(accum + epsilon) * grad
    return [var - update * lr, accum, moved * rho + update * update * (1 - rho)]


def _ftrl(
    var: Any,
    accum: Any,
    linear: Any,
    grad: Any,
    lr: Any,
    l1: Any,
    l2: Any,
    lr_power: Any,
    multiply_linear_by_lr: bool,
) -> list[Tensor]:
    total = accum + grad * grad
    scale = lr if multiply_linear_by_lr else 1
    linear = linear + scale * (grad - (total**-lr_power - accum**-lr_power) / lr * var)
    quadratic = scale * (total**-lr_power / lr + 2 * l2)
    shrunk = (unary.sign(linear) * l1 * scale - linear) / quadratic
    return [gather.where(abs(linear) > l1 * scale, shrunk, 0), total, linear]


_declare("GradientDescent", "", "alpha delta", _descent, sparse=False)
_declare("Momentum", "accum", "lr grad momentum", _momentum, use_nesterov=False)
_declare("Adagrad", "accum", "lr grad", _adagrad, update_slots=True)
_declare(
    "Adam", "m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", _adam, False, use_nesterov=False
)
_declare("RMSProp", "ms mom", "lr rho momentum epsilon grad", _rms_prop)
_declare("CenteredRMSProp", "mg ms mom", "lr rho momentum epsilon grad", _centered_rms_prop)
_declare("Adadelta", "accum accum_update", "lr rho epsilon grad", _adadelta)
_declare("Ftrl", "accum linear", "grad lr l1 l2 lr_power", _ftrl, multiply_linear_by_lr=False)
