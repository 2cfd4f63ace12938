"""`headrace upgrade`: rewrites TensorFlow 1 scripts and notebooks to names that run today."""
