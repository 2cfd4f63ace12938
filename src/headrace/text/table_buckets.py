"""The layout in which checkpoints keep a DenseHashTable: TensorFlow's open-addressed buckets."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.tensor import Array
from headrace.text.hashing import murmur

_FEWEST_BUCKETS = 8


def to_buckets(keys: Array, values: Array, empty_key: Any) -> tuple[Array, Array]:
    """A row of each for every bucket, at least half of which are empty."""
    count = max(_FEWEST_BUCKETS, 1 << (2 * len(keys)).bit_length())
    places, taken = [], set()
    for key in keys.tolist():
        place, probes = (murmur(key) if isinstance(key, bytes) else key) % count, 0
        while place in taken:
            probes += 1
            place = (place + probes) % count
        taken.add(place)
        places.append(place)
    width = int(np.prod(values.shape[1:]))
    key_rows = np.full((count, 1), np.array(empty_key, keys.dtype))
    value_rows = np.full((count, width), np.array(b"" if values.dtype == object else 0, values.dtype))
    key_rows[places, 0], value_rows[places] = keys, values.reshape(len(keys), width)
    return key_rows, value_rows


def from_buckets(key_rows: Array, value_rows: Array, reserved: Array) -> tuple[Array, Array]:
    """The keys and rows of values of the buckets that hold neither of the two `reserved` keys."""
    used = (key_rows != reserved).all(axis=1)
    return key_rows[used, 0], value_rows[used]
