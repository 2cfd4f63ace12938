"""Dtypes, shapes, tensors, graphs and the one door that every op goes through."""
