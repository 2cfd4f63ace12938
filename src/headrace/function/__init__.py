"""tf.function: signatures, the trace cache and AutoGraph."""
