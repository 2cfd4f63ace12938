"""Damaged files are read or refused, under caps. To search further, set HEADRACE_TEST_SEEDS=0:5000."""

import contextlib
import os
import random
import warnings

import pytest
from damaged_files import READERS

from children import assert_none_fail
from headrace.core import guard

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:200").split(":")))
SLOW = "graphs", "saved_models"  # each case compiles


def checker(name, folder):
    prepare, refusals = READERS[name]
    read = prepare(folder)

    def check(seed):
        guard.side = guard.SIDES[seed % 4 == 0]
        warnings.simplefilter("ignore")
        with contextlib.suppress(*refusals):
            read(random.Random(seed))

    return check


@pytest.mark.parametrize("name", READERS)
def test_damage(name, tmp_path):
    seeds = SEEDS[::5] if name in SLOW else SEEDS
    assert_none_fail(checker(name, tmp_path), seeds, memory=1 << 30, seconds=10)
