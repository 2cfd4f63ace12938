"""Decompositions, solvers and functions of matrices, on LAPACK. Loaded with tf.linalg."""
