"""The gamma, Poisson, binomial and general truncated normal distributions. Loaded with tf.random."""
