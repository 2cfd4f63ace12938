"""Algorithms that whole-array operations cannot run fast, written out in machine code for any size."""
