"""The names at the top of `tf`, by subject."""
