"""Top-level names for arithmetic, reductions, sorting and products."""

from headrace.ops.arithmetic import (
    add,
    add_n,
    atan2,
    clip_by_global_norm,
    clip_by_norm,
    clip_by_value,
    divide,
    maximum,
    minimum,
    multiply,
    pow,
    realdiv,
    scalar_mul,
    subtract,
    truediv,
    truncatediv,
    truncatemod,
)
from headrace.ops.casts import bitcast, cast, complex, saturate_cast
from headrace.ops.comparison import (
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    not_equal,
)
from headrace.ops.counting import histogram_fixed_width, histogram_fixed_width_bins
from headrace.ops.einsum import einsum
from headrace.ops.matmul import matmul, tensordot
from headrace.ops.norms import norm
from headrace.ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from headrace.ops.scans import cumsum
from headrace.ops.sorting import argsort, searchsorted, sort, unique, unique_with_counts
from headrace.ops.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cos,
    cosh,
    exp,
    floor,
    negative,
    round,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)
