"""tf.train: the messages in record files."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.wire.protos import (
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)

__getattr__ = _lazy_getattr(__name__)
