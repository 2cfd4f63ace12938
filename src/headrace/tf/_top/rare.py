"""Little-used top-level names, which load on first use."""

from headrace.ops.nn.labels import edit_distance
from headrace.ops.nn.ranking import approx_top_k
from headrace.ops.rare.arrays import guarantee_const, unravel_index
