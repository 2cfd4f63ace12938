"""Variables that a graph declares, and that each session keeps its own values of.

A reference variable's tensor stands for the variable itself. When a graph is lowered, each op that changes
one is replaced by its twin in `ON_RESOURCES`, and any other use becomes a read.
"""

from __future__ import annotations

from typing import Any

from headrace.core.dtypes import ANY, INDEX, NUMERIC
from headrace.core.op import OPS, REQUIRED, Effect, Op
from headrace.core.tensor import Handle, Tensor
from headrace.ops import variables

_DECLARED = {"container": "", "shared_name": "", "dtype": REQUIRED, "shape": REQUIRED}
_STATE: dict[str, Any] = {"effect": Effect.READS, "differentiable": False, "dtype": ANY}

VarHandleOp = Op("VarHandleOp() -> resource: resource", attrs=_DECLARED, **_STATE)
VarHandleOp.shape(lambda dtype, shape, **sharing: Handle(shape, dtype))
VariableV2 = Op("VariableV2() -> ref: dtype", attrs=_DECLARED, **_STATE)
VariableV2.shape(lambda shape, **others: shape)
Variable = Op("Variable() -> ref: dtype", attrs=_DECLARED, **_STATE)
Variable.shape(lambda shape, **others: shape or None)  # it cannot tell a scalar from an unknown shape
IsVariableInitialized = Op("IsVariableInitialized(ref: dtype) -> is_initialized: bool", **_STATE)
IsVariableInitialized.shape(lambda ref: ())

DisableCopyOnRead = Op("DisableCopyOnRead(resource: resource)", differentiable=False)
DisableCopyOnRead.composite(lambda resource: None)

ON_RESOURCES: dict[Op, Op] = {IsVariableInitialized: variables.VarIsInitializedOp}


def on_references(signature: str, twin: Op, attrs: dict[str, Any] | None = None, **allowed: Any) -> Op:
    """An op that does to a reference what `twin` does to a resource, and returns the reference."""
    attrs = {"use_locking": False, **twin.attrs, **(attrs or {})}
    op = Op(signature, attrs=attrs, effect=Effect.WRITES, differentiable=False, **allowed)
    op.shape(_reference_shape)
    ON_RESOURCES[op] = twin
    return op


def _reference_shape(ref: Tensor, *others: Tensor, **attrs: Any) -> Any:
    return ref._shape


Assign = on_references(
    "Assign(ref: T, value: T) -> output_ref: T",
    variables.AssignVariableOp,
    {"validate_shape": True, "use_locking": True},
    T=ANY,
)
AssignAdd, AssignSub = (
    on_references(f"{name}(ref: T, value: T) -> output_ref: T", OPS[f"{name}VariableOp"], T=NUMERIC)
    for name in ("AssignAdd", "AssignSub")
)
SCATTERS = [
    on_references(
        f"Scatter{kind}(ref: T, indices: Tindices, updates: T) -> output_ref: T",
        OPS[f"ResourceScatter{kind}"],
        {"use_locking": kind.endswith("Update")},
        T=ANY,
        Tindices=INDEX,
    )
    for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max", "NdUpdate", "NdAdd", "NdSub")
]
