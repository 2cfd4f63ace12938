"""Top-level names for making, reshaping, joining, slicing, gathering and scattering tensors."""

from headrace.ops.blocks import batch_to_space, required_space_to_batch_paddings, space_to_batch
from headrace.ops.blocks import space_to_batch as space_to_batch_nd
from headrace.ops.creation import (
    eye,
    fill,
    linspace,
    meshgrid,
    one_hot,
    ones,
    ones_like,
    range,
    sequence_mask,
    zeros,
    zeros_like,
)
from headrace.ops.gather import boolean_mask, gather, gather_nd, where
from headrace.ops.joining import (
    concat,
    pad,
    parallel_stack,
    repeat,
    reverse,
    roll,
    split,
    stack,
    tile,
    unstack,
)
from headrace.ops.partitions import dynamic_partition, dynamic_stitch, reverse_sequence
from headrace.ops.scatter import (
    scatter_nd,
    tensor_scatter_nd_add,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
)
from headrace.ops.shapes import (
    broadcast_dynamic_shape,
    broadcast_static_shape,
    broadcast_to,
    ensure_shape,
    expand_dims,
    guarantee_const,
    identity,
    identity_n,
    rank,
    reshape,
    shape,
    shape_n,
    size,
    squeeze,
    stop_gradient,
    transpose,
)
from headrace.ops.slicing import slice, strided_slice
