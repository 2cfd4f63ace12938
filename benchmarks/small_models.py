"""Keras classifiers that are timed both as SavedModels and as ahead-of-time builds."""

import keras
from keras import layers


def classifier(shape, *body):
    return keras.Sequential([keras.Input(shape), *body, layers.Dense(10, "softmax")])


def block(width):
    return [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]


def mlp():
    return classifier((784,), layers.Dense(512, "relu"), layers.Dense(256, "relu"))


def cnn():
    return classifier(
        (32, 32, 3), *block(32), layers.MaxPooling2D(), *block(64), layers.GlobalAveragePooling2D()
    )


def lstm():
    return classifier((50, 32), layers.LSTM(128))
