"""A private path: see `tf/python`."""

from headrace.core.indexed_slices import IndexedSlices, IndexedSlicesSpec
