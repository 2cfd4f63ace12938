"""Classes that Keras tests for with `isinstance`. None has instances while there is only one replica."""

from __future__ import annotations

from typing import Any

from headrace.distribute.strategy import Strategy


class _Absent:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"headrace does not provide tf.distribute.{type(self).__name__}. Use the default strategy, "
            "tf.distribute.get_strategy(), whose one replica already runs on all cores."
        )


class TPUStrategy(_Absent, Strategy):
    """A strategy for TPUs."""


class MultiWorkerMirroredStrategy(_Absent, Strategy):
    """A strategy for several processes."""


class DistributedValues(_Absent):
    """A value for each replica."""


class DistributedDataset(_Absent):
    """A dataset whose batches are split among replicas."""


class DistributedIterator(_Absent):
    """An iterator over a `DistributedDataset`."""
