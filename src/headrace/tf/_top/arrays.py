"""Top-level names for making and rearranging tensors."""
