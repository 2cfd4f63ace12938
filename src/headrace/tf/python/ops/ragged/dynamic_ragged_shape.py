"""The module that this class names as its own."""

from headrace.ops.ragged.shape import DynamicRaggedShape
