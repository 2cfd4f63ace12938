"""tf.io: files, records and their parsers."""

from headrace.text.csv import decode_csv
from headrace.text.encodings import (
    decode_base64,
    decode_compressed,
    decode_json_example,
    decode_raw,
    encode_base64,
    parse_tensor,
    serialize_tensor,
)
from headrace.text.examples import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from headrace.text.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
)
from headrace.text.file_ops import match_filenames_once, matching_files, read_file, write_file
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.wire.records import TFRecordOptions, TFRecordWriter

__getattr__ = _lazy_getattr(__name__)
