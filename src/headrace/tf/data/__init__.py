"""`tf.data`: input pipelines."""

from headrace.data.dataset import DatasetSpec
from headrace.data.dataset import DatasetV2 as Dataset
from headrace.data.files import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from headrace.data.iterator import Iterator, IteratorSpec, NumpyIterator
from headrace.data.options import Options, ThreadingOptions
from headrace.data.pieces import AUTOTUNE
from headrace.data.pieces import INFINITE as INFINITE_CARDINALITY
from headrace.data.pieces import UNKNOWN as UNKNOWN_CARDINALITY
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
