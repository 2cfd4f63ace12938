"""The rarer operations of neural networks, which load with tf.nn."""
