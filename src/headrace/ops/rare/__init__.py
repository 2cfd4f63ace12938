"""Little-used functions of the top level and tf.math, which load on first use."""
