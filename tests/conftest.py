import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    cache = tempfile.mkdtemp(prefix="headrace-test-cache-")
    os.environ["HEADRACE_CACHE"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))

    import tensorflow

    if tensorflow.__name__ != "headrace.tf":
        raise pytest.UsageError(
            f"`import tensorflow` gave {tensorflow.__file__}, not headrace. "
            "Run `uv run pytest`, or `headrace run -m pytest`."
        )


@pytest.fixture(autouse=True, scope="module")
def no_seed_left_over():
    import tensorflow

    yield
    tensorflow.random.set_seed(None)
