"""A private path, without which TensorBoard opens only one event file. There is nothing to silence."""

from contextlib import nullcontext as silence
