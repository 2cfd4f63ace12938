"""Top-level names for variables and gradients."""
