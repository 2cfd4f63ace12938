"""Top-level names for variables and their initializers."""

from headrace.core.variable import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)
from headrace.ops.initializers import Constant as constant_initializer
from headrace.ops.initializers import Ones as ones_initializer
from headrace.ops.initializers import RandomNormal as random_normal_initializer
from headrace.ops.initializers import RandomUniform as random_uniform_initializer
from headrace.ops.initializers import Zeros as zeros_initializer
