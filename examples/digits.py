"""Trains a small convolutional network to read the handwritten digits that scikit-learn ships.

This is an ordinary TensorFlow program. Run it with `uv run examples/digits.py`.
"""

import time

import numpy as np
import tensorflow as tf

try:
    from sklearn.datasets import load_digits
except ImportError:
    raise SystemExit("This example takes its data from scikit-learn: pip install scikit-learn") from None

EPOCHS = 15
BATCH_SIZE = 50
TRAINING_EXAMPLES = 1400  # of 1,797; the rest are the test set
LEARNING_RATE = 0.05
MOMENTUM = 0.9


def weights(*shape):
    fan_in = np.prod(shape[:-1])
    return tf.Variable(tf.random.normal(shape, stddev=float(np.sqrt(2 / fan_in))))


class Network(tf.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.filter_bias = weights(3, 3, 1, 16), tf.Variable(tf.zeros([16]))
        self.hidden, self.hidden_bias = weights(4 * 4 * 16, 64), tf.Variable(tf.zeros([64]))
        self.output, self.output_bias = weights(64, 10), tf.Variable(tf.zeros([10]))

    def __call__(self, images):
        x = tf.nn.relu(tf.nn.conv2d(images, self.filters, strides=1, padding="SAME") + self.filter_bias)
        x = tf.nn.max_pool2d(x, ksize=2, strides=2, padding="VALID")
        x = tf.nn.relu(tf.reshape(x, [-1, 4 * 4 * 16]) @ self.hidden + self.hidden_bias)
        return x @ self.output + self.output_bias


def main():
    tf.random.set_seed(0)
    generator = np.random.default_rng(0)

    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype(np.float32)
    labels = digits.target.astype(np.int64)
    train, test = np.split(generator.permutation(len(images)), [TRAINING_EXAMPLES])

    network = Network()
    variables = network.trainable_variables
    velocities = [tf.Variable(tf.zeros_like(variable)) for variable in variables]

    @tf.function
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, network(images)))
        for variable, velocity, gradient in zip(variables, velocities, tape.gradient(loss, variables)):
            velocity.assign(MOMENTUM * velocity - LEARNING_RATE * gradient)
            variable.assign_add(velocity)
        return loss

    @tf.function
    def accuracy(images, labels):
        return tf.reduce_mean(tf.cast(tf.argmax(network(images), axis=1) == labels, tf.float32))

    for epoch in range(1, EPOCHS + 1):
        start = time.perf_counter()
        batches = generator.permutation(train).reshape(-1, BATCH_SIZE)
        loss = np.mean([float(train_step(images[batch], labels[batch])) for batch in batches])
        milliseconds = (time.perf_counter() - start) * 1000
        print(f"epoch {epoch:2}/{EPOCHS}  loss {loss:.4f}  {milliseconds:6.1f} ms", flush=True)

    print(f"test accuracy: {float(accuracy(images[test], labels[test])):.1%} on {len(test)} unseen digits")


if __name__ == "__main__":
    main()
