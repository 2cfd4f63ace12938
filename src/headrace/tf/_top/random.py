"""Top-level names for variables and their initializers."""

from headrace.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)
from headrace.ops import variables as _variables
