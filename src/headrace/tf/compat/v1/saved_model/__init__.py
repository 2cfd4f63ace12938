"""tf.compat.v1.saved_model."""

from headrace.saving.model.folder import contains_saved_model as maybe_saved_model_directory
from headrace.saving.model.load import load as load_v2
from headrace.session.saved_model import (
    Builder,
    build_signature_def,
    build_tensor_info,
    get_tensor_from_tensor_info,
    load,
    predict_signature_def,
    simple_save,
)
from headrace.tf.compat.v1._successors import successors as _successors

__getattr__ = _successors(__name__)
