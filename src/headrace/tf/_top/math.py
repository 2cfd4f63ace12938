"""Top-level names for mathematics."""
