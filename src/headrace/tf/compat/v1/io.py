"""tf.compat.v1.io."""

from headrace.compat.v1 import tf_record_iterator
from headrace.compat.v1_parameters import older as _older
from headrace.tf import io as _io
from headrace.tf.compat.v1._successors import successors as _successors

decode_csv = _older(
    _io.decode_csv, "records record_defaults field_delim use_quote_delim name na_value select_cols"
)
parse_example = _older(_io.parse_example, "serialized features name example_names")
parse_single_example = _older(_io.parse_single_example, "serialized features name example_names")
decode_raw = _older(_io.decode_raw, "input_bytes out_type little_endian name bytes>input_bytes")
serialize_many_sparse = _older(_io.serialize_many_sparse, "sp_input name out_type")
serialize_sparse = _older(_io.serialize_sparse, "sp_input name out_type")

__getattr__ = _successors(__name__)
