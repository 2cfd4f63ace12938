"""Trains a Keras convolutional network to read the handwritten digits that scikit-learn ships.

This is an ordinary TensorFlow program. Run it with `uv run examples/keras_digits.py`.
"""

import tensorflow as tf
from tensorflow.keras import layers

try:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
except ImportError:
    raise SystemExit("This example takes its data from scikit-learn: pip install scikit-learn") from None

tf.keras.utils.set_random_seed(0)

digits = load_digits()
images = digits.images.reshape(-1, 8, 8, 1) / 16
x_train, x_test, y_train, y_test = train_test_split(images, digits.target, test_size=0.2, random_state=0)

model = tf.keras.Sequential(
    [
        layers.Input((8, 8, 1)),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.Conv2D(32, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=15, verbose=2)

_, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"test accuracy: {accuracy:.1%} on {len(x_test)} unseen digits")
