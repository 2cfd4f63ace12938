"""Top-level names for gradients and vectorizing."""

from headrace.core.indexed_slices import IndexedSlices, IndexedSlicesSpec
from headrace.transforms.sources import UnconnectedGradients
from headrace.transforms.tape import GradientTape
