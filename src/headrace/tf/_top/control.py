"""Top-level names for control flow."""
