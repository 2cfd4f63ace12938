"""A private path: see `tf/python`."""

from headrace.distribute.sharding import compute_batch_size
