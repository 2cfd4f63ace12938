"""`tf.data.experimental`."""

from headrace.data.csv_files import CsvDataset, make_csv_dataset
from headrace.data.experimental import (
    Counter,
    RandomDataset,
    Reducer,
    TFRecordWriter,
    assert_cardinality,
    at,
    bucket_by_sequence_length,
    cardinality,
    choose_from_datasets,
    dense_to_ragged_batch,
    dense_to_sparse_batch,
    enumerate_dataset,
    from_list,
    from_variant,
    get_next_as_optional,
    get_single_element,
    get_structure,
    group_by_reducer,
    group_by_window,
    ignore_errors,
    load,
    make_batched_features_dataset,
    map_and_batch,
    pad_to_cardinality,
    parallel_interleave,
    parse_example_dataset,
    prefetch_to_device,
    rejection_resample,
    sample_from_datasets,
    save,
    scan,
    shuffle_and_repeat,
    snapshot,
    take_while,
    to_variant,
    unbatch,
    unique,
)
from headrace.data.optional import Optional
from headrace.data.options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ServiceOptions,
    ThreadingOptions,
)
from headrace.data.pieces import AUTOTUNE
from headrace.data.pieces import INFINITE as INFINITE_CARDINALITY
from headrace.data.pieces import UNKNOWN as UNKNOWN_CARDINALITY
from headrace.data.tables import DatasetInitializer, table_from_dataset
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
