"""NumPy's functions and type promotion on top of the other ops, for tf.experimental.numpy."""
