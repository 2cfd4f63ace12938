"""tf.summary: event files for TensorBoard."""

from headrace.profiler.summary_trace import trace_export, trace_off, trace_on
from headrace.text.summary import (
    SummaryWriter,
    create_file_writer,
    create_noop_writer,
    flush,
    record_if,
    should_record_summaries,
    write,
)
from headrace.text.summary_graphs import graph
from headrace.text.summary_kinds import audio, histogram, image, scalar, text
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
