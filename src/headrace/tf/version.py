"""tf.version: the TensorFlow release whose API headrace follows."""

VERSION = "2.22.1"
