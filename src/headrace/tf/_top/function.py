"""Top-level names for compiled functions."""

from headrace.function.polymorphic import function
