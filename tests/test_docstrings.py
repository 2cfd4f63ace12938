"""The examples in our docstrings give what they show. They may use `tf` and `np`."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace

ROOT = Path(headrace.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    module = importlib.import_module(name)
    # The module's own names, such as `range` and `abs`, would hide Python's.
    results = doctest.testmod(module, globs={"tf": tf, "np": np}, optionflags=doctest.NORMALIZE_WHITESPACE)
    tf.random.set_seed(None)
    assert results.attempted and not results.failed
