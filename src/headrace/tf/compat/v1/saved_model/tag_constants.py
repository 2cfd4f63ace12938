"""tf.compat.v1.saved_model.tag_constants."""

from headrace.tf.saved_model import GPU, SERVING, TPU, TRAINING
