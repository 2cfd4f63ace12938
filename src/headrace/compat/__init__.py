"""What older programs and Keras ask of TensorFlow beyond its current public names."""
