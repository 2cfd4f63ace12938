"""tf.train: checkpoints, and the messages in record files."""

from headrace.distribute.cluster import ClusterSpec
from headrace.saving.checkpoint import Checkpoint, CheckpointOptions
from headrace.saving.checkpoint_manager import CheckpointManager
from headrace.saving.checkpoint_reader import list_variables, load_checkpoint, load_variable
from headrace.saving.checkpoint_state import checkpoints_iterator, get_checkpoint_state, latest_checkpoint
from headrace.saving.checkpoint_views import CheckpointView, TrackableView
from headrace.session.averages import ExponentialMovingAverage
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
