"""Top-level names for control flow, Python callbacks, printing and assertions."""

from headrace.ops.assertions import assert_equal, assert_greater, assert_less, assert_rank
from headrace.ops.assertions import assert_true as Assert
from headrace.ops.control_flow import case, cond, control_dependencies, group, no_op, switch_case, while_loop
from headrace.ops.control_flow import tuple_ as tuple
from headrace.ops.host import numpy_function, py_function, timestamp
from headrace.ops.host import print_ as print
from headrace.ops.tensor_array import TensorArray, TensorArraySpec
from headrace.transforms import control_gradients as _registers_gradients
from headrace.transforms.loops import foldl, foldr, map_fn, scan
