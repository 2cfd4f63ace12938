"""Top-level names for dtypes, tensors, shapes, modules and scopes."""
