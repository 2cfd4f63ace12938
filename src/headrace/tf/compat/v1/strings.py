"""tf.compat.v1.strings."""

from headrace.compat.v1_parameters import older as _older
from headrace.tf import strings as _strings
from headrace.tf.compat.v1._successors import successors as _successors

length = _older(_strings.length, "input name unit")
reduce_join = _older(
    _strings.reduce_join, "inputs axis keep_dims>keepdims separator name reduction_indices>axis keepdims"
)
substr = _older(_strings.substr, "input pos len name unit")
to_number = _older(_strings.to_number, "string_tensor>input out_type name input")
to_hash_bucket = _older(_strings.to_hash_bucket, "string_tensor>input num_buckets name input")

__getattr__ = _successors(__name__)
