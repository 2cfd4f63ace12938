"""Fourier and cosine transforms, frames, windows and audio. Loaded with tf.signal or tf.audio."""
