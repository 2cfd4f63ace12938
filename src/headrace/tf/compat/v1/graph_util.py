"""tf.compat.v1.graph_util."""

from headrace.session.exporting import convert_variables_to_constants, extract_sub_graph
from headrace.session.importing import import_graph_def
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
