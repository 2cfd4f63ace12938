"""tf.compat.v1.saved_model.signature_constants."""

from headrace.tf.saved_model import DEFAULT_SERVING_SIGNATURE_DEF_KEY, PREDICT_METHOD_NAME
