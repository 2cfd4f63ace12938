"""A private path: see `tf/python`."""

from headrace.distribute.inputs import DistributedDataset
