"""Compiles graphs to machine code."""
