"""tf.strings: ops on string tensors."""

from headrace.text.hashing import to_hash_bucket, to_hash_bucket_fast, to_hash_bucket_strong
from headrace.text.numbers import as_string, to_number
from headrace.text.regex import regex_full_match, regex_replace
from headrace.text.scripts import unicode_script
from headrace.text.splitting import bytes_split, ngrams, split
from headrace.text.strings import (
    format,
    join,
    length,
    lower,
    reduce_join,
    strip,
    substr,
    unsorted_segment_join,
    upper,
)
from headrace.text.unicode import (
    unicode_decode,
    unicode_decode_with_offsets,
    unicode_encode,
    unicode_split,
    unicode_split_with_offsets,
    unicode_transcode,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
