"""The module that the class of `tf.Variable(...)` names as its own."""

from headrace.core.variable import ResourceVariable
