"""Stands in for TensorFlow: importing this package gives `headrace.tf`."""

from headrace._alias import install

install()
