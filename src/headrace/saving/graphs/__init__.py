"""Graphs to and from `GraphDef` and `FunctionDef` messages."""
