"""What users need to test their own TensorFlow code."""
