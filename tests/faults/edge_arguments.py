"""Each op record's samples, with one argument changed to something extreme."""

import random
import zlib
from pathlib import Path

import numpy as np

import probes
from records import fixed

INTEGERS = [-1, 0, -7, 1000, 2**31 - 1, -(2**31), 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e30]


def _changed_array(array, chance):
    if array.dtype.kind in "iu" and array.size and chance.random() < 0.8:
        limits, array = np.iinfo(array.dtype), array.copy()
        number = chance.choice([each for each in INTEGERS if limits.min <= each <= limits.max])
        array.flat[chance.choice([slice(None), chance.randrange(array.size)])] = number
        return array
    if array.dtype.kind == "f" and array.size and chance.random() < 0.25:
        with np.errstate(over="ignore"):
            return np.full_like(array, chance.choice(FLOATS))
    if not array.ndim or chance.random() < 0.2:
        return chance.choice([array[None], array.reshape(-1)[:0], array.reshape(-1)])
    axis = chance.randrange(array.ndim)
    kept = chance.choice([0, 0, 1, array.shape[axis] - 1])
    return array.take(range(min(max(kept, 0), array.shape[axis])), axis)


def _changed(leaf, chance):
    if isinstance(leaf, fixed):
        return fixed(_changed_array(np.asarray(leaf.array), chance))
    if isinstance(leaf, np.ndarray):
        return _changed_array(leaf, chance)
    return chance.choice(INTEGERS if type(leaf) is int else FLOATS)


class EdgeCall(probes.Call):
    """The call of a record that `seed` chooses."""

    def __init__(self, record, seed):
        chance = random.Random(zlib.crc32(f"{record.name} {seed}".encode()))
        sample, leaves, changes = chance.choice(record.samples), [], []
        probes._map(leaves.append, sample)
        places = [at for at, leaf in enumerate(leaves) if type(leaf) in (int, float, np.ndarray, fixed)]
        if places:
            place = chance.choice(places)
            # Sizes that overflow only together, as in [2**32, 2**32].
            together = type(leaves[place]) is int and chance.random() < 0.25
            value = _changed(leaves[place], chance)
            for at in places:
                if at == place or (together and abs(at - place) == 1 and type(leaves[at]) is int):
                    leaves[at] = value
                    changes.append(f"argument {at} is {' '.join(repr(value).split())[:90]}")
        remaining = iter(leaves)
        label = f"{record.name} ({seed}): {', '.join(changes)}"
        super().__init__(record, probes._map(lambda _: next(remaining), sample), label)

    def __repr__(self):
        return self.label


def families():
    """The files of records, by name."""
    paths = sorted(Path(probes.__file__).parent.glob("cases_*.py"))
    more = Path(__file__).with_name("more_records.py")
    return {path.stem.removeprefix("cases_"): path for path in [*paths, more]}


def edge_calls(path, seeds):
    return [
        EdgeCall(record, seed) for record in probes.load_records(path) if record.samples for seed in seeds
    ]
