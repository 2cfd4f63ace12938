"""Top-level names for tracing."""
