"""tf.compat.v1.saved_model.utils."""

from headrace.session.saved_model import build_tensor_info, get_tensor_from_tensor_info
