"""Top-level names for random numbers."""
