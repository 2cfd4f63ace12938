"""Top-level names for gradients and vectorizing."""

from headrace.core.indexed_slices import IndexedSlices, IndexedSlicesSpec
from headrace.transforms.custom_gradient import custom_gradient, grad_pass_through, recompute_grad
from headrace.transforms.sources import UnconnectedGradients
from headrace.transforms.symbolic import AggregationMethod, gradients, hessians
from headrace.transforms.tape import GradientTape
from headrace.transforms.vectorize import vectorized_map
