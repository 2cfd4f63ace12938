"""TensorFlow 1's way of working: a `tf.Graph` is built first, and sessions run parts of it."""
