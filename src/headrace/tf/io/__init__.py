"""tf.io: files, records and their parsers."""

from headrace.ops.image.codecs import (
    decode_and_crop_jpeg,
    decode_bmp,
    decode_gif,
    decode_image,
    decode_jpeg,
    decode_jxl,
    decode_png,
    decode_webp,
    encode_jpeg,
    encode_png,
    extract_jpeg_shape,
)
from headrace.saving.graph_files import write_graph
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
from headrace.text.proto_ops import decode_proto, encode_proto
from headrace.text.sniffing import is_jpeg
from headrace.text.sparse_encoding import deserialize_many_sparse, serialize_many_sparse, serialize_sparse
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.wire.records import TFRecordOptions, TFRecordWriter

__getattr__ = _lazy_getattr(__name__)
