"""tf.compat.v1.debugging."""

from headrace.compat.v1_parameters import older as _older
from headrace.tf import debugging as _debugging
from headrace.tf.compat.v1._successors import successors as _successors

_REPORT = "data> summarize message name"
_RANK_REPORT = "data> summarize> message name"

assert_all_finite = _older(_debugging.assert_all_finite, "t>x msg>message name x message")
assert_equal = _older(_debugging.assert_equal, f"x y {_REPORT}")
assert_greater = _older(_debugging.assert_greater, f"x y {_REPORT}")
assert_greater_equal = _older(_debugging.assert_greater_equal, f"x y {_REPORT}")
assert_less = _older(_debugging.assert_less, f"x y {_REPORT}")
assert_less_equal = _older(_debugging.assert_less_equal, f"x y {_REPORT}")
assert_near = _older(_debugging.assert_near, f"x y rtol atol {_REPORT}")
assert_negative = _older(_debugging.assert_negative, f"x {_REPORT}")
assert_non_negative = _older(_debugging.assert_non_negative, f"x {_REPORT}")
assert_non_positive = _older(_debugging.assert_non_positive, f"x {_REPORT}")
assert_none_equal = _older(_debugging.assert_none_equal, f"x y {_REPORT}")
assert_positive = _older(_debugging.assert_positive, f"x {_REPORT}")
assert_rank = _older(_debugging.assert_rank, f"x rank {_RANK_REPORT}")
assert_rank_at_least = _older(_debugging.assert_rank_at_least, f"x rank {_RANK_REPORT}")
assert_rank_in = _older(_debugging.assert_rank_in, f"x ranks {_RANK_REPORT}")
assert_scalar = _older(_debugging.assert_scalar, "tensor name message")

__getattr__ = _successors(__name__)
