"""tf.math: elementwise functions, reductions, scans and segments."""

from headrace.ops.activations import log_softmax, softmax, softsign
from headrace.ops.arithmetic import (
    accumulate_n,
    add,
    add_n,
    atan2,
    divide,
    divide_no_nan,
    floordiv,
    floormod,
    maximum,
    minimum,
    multiply,
    multiply_no_nan,
    polyval,
    pow,
    scalar_mul,
    squared_difference,
    subtract,
    truediv,
)
from headrace.ops.arithmetic import floormod as mod
from headrace.ops.casts import angle, conj, imag, real
from headrace.ops.comparison import (
    equal,
    greater,
    greater_equal,
    is_non_decreasing,
    is_strictly_increasing,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from headrace.ops.counting import bincount, confusion_matrix
from headrace.ops.nn.ranking import approx_max_k, approx_min_k
from headrace.ops.norms import l2_normalize
from headrace.ops.reductions import (
    argmax,
    argmin,
    count_nonzero,
    reduce_all,
    reduce_any,
    reduce_euclidean_norm,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_std,
    reduce_sum,
    reduce_variance,
    zero_fraction,
)
from headrace.ops.scans import cumprod, cumsum, cumulative_logsumexp
from headrace.ops.segments import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sqrt_n,
    unsorted_segment_sum,
)
from headrace.ops.shapes import invert_permutation
from headrace.ops.sobol import sobol_sample
from headrace.ops.sorting import in_top_k, top_k
from headrace.ops.special import (
    bessel_i0,
    bessel_i0e,
    bessel_i1,
    bessel_i1e,
    betainc,
    digamma,
    erfcinv,
    erfinv,
    igamma,
    igammac,
    lbeta,
    lgamma,
    ndtri,
    nextafter,
    polygamma,
    xdivy,
    xlog1py,
    xlogy,
    zeta,
)
from headrace.ops.unary import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    floor,
    is_finite,
    is_inf,
    is_nan,
    log,
    log1p,
    log_sigmoid,
    negative,
    reciprocal,
    reciprocal_no_nan,
    rint,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    tan,
    tanh,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
