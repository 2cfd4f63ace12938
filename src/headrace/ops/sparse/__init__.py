"""Sparse tensors, written in dense ops. Only the classes load with `tensorflow`."""
