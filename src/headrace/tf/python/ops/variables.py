"""The module that variable classes name as their own."""

from headrace.core.variable import Variable, VariableAggregation, VariableSynchronization
