"""tf.compat.v1.saved_model.signature_def_utils."""

from headrace.session.saved_model import build_signature_def, predict_signature_def
