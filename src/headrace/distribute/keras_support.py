"""Where Keras's training loop assumes one process, or batches that divide evenly, and what we do about it.

Keras offers no hook for these, and none of its classes or modules is changed. A strategy knows Keras's
calls by the calling function, and then answers differently or wraps methods of the user's own objects.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.distribute import replicas
from headrace.distribute.group import Group
from headrace.distribute.options import ReduceOp
from headrace.ops import arithmetic, casts, comparison, gather, shapes, unary
from headrace.saving import turns

_TRAINER, _LOSS = "keras.src.backend.tensorflow.trainer", "keras.src.losses.loss"
_WRITERS = {  # by class: the attribute with its path, and the methods that write there
    "ModelCheckpoint": ("filepath", ["_save_model"]),
    "BackupAndRestore": ("backup_dir", ["_save_model", "on_train_end"]),
    "CSVLogger": ("filename", ["on_train_begin", "on_epoch_end", "on_train_end"]),
}


def _caller(module: str, *functions: str) -> FrameType | None:
    """The frame that called into this package, if it is that of one of these functions."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    is_it = frame and frame.f_code.co_name in functions and frame.f_globals.get("__name__") == module
    return frame if is_it else None


def is_running_step() -> bool:
    """Whether `Strategy.run` was called for a step of `fit` or `evaluate`."""
    return _caller(_TRAINER, "one_step_on_data") is not None


def wants_an_example() -> bool:
    """Whether `Strategy.reduce` was called just for a batch to build a model with, which any part is."""
    return _caller(_TRAINER, "_maybe_symbolic_build") is not None


class Share:
    """One worker's part of a batch.

    Keras divides each worker's mean loss by the number of replicas. That gives the mean over the whole batch
    only if all have as many rows, so this stands in for that number, as all rows over the worker's own.
    """

    def __init__(self, group: Group, batch: Any) -> None:
        first = next(leaf for leaf in nest.flatten(batch) if leaf is not None)
        rows = first.nrows() if hasattr(first, "nrows") else shapes.shape(first)[0]
        self._is_idle = comparison.equal(rows, 0)
        self._rows = casts.cast(rows, dtypes.float64)
        (self._all_rows,) = group.combine(ReduceOp.SUM, [[self._rows]])

    def __bool__(self) -> bool:
        """False in a function that is traced during an eager step, as it would keep this step's numbers."""
        return context.graph is None or isinstance(self._rows, SymbolicTensor)

    def __gt__(self, other: int) -> bool:
        return True

    def __rtruediv__(self, other: float) -> Tensor:
        return arithmetic.divide_no_nan(other * self._rows, self._all_rows)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        return arithmetic.divide_no_nan(self._all_rows, self._rows)

    def unless_idle(self, value: Any, instead: Any = 0) -> Any:
        """`value`, without the NaN that a mean over no rows gives on a worker that has none."""
        if isinstance(value, IndexedSlices) or not value.dtype.is_floating:
            return value
        is_void = comparison.logical_and(self._is_idle, unary.is_nan(value))
        return gather.where(is_void, convert_to_tensor(instead, value.dtype), value)


def loss_divisor() -> Any:
    """The worker's `Share`, if it is Keras that asks for the number of replicas to scale a loss by."""
    team = replicas.current.team
    if team and team.share and _caller(_LOSS, "scale_loss_for_distribution", "unscale_loss_for_distribution"):
        return team.share
    return None


def agreed(strategy: Any, fn: Any, result: Any) -> Any:
    """`LossScaleOptimizer` skips a step by one replica's gradients. All must skip it, or none."""
    if getattr(fn, "__qualname__", "") != "LossScaleOptimizer.check_finite":
        return result
    failures = [casts.cast(~finite, dtypes.int32) for finite in strategy.experimental_local_results(result)]
    return comparison.equal(strategy._group.combine(ReduceOp.SUM, [failures])[0], 0)


def _in_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def save(filepath: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(filepath, str | os.PathLike):
            return method(filepath, *args, **kwargs)
        with turns.writing(os.fspath(filepath)) as is_ours:
            return method(filepath, *args, **kwargs) if is_ours else None

    return save


def adapt_new_model() -> None:
    """If a Keras model is being constructed, have only the chief write a file that all workers save it to."""
    if frame := _caller(_TRAINER, "__init__"):
        model = frame.f_locals["self"]
        for name in ("save", "save_weights"):
            if hasattr(type(model), name) and name not in vars(model):
                vars(model)[name] = _in_turn(getattr(model, name))


def _writing_to(path: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> None:
        with turns.writing(os.fspath(path)) as is_ours:
            if is_ours:
                method(*args, **kwargs)

    return call


def _restoring(workers: Any, callback: Any) -> Callable[..., Any]:
    restore = callback.on_train_begin

    def on_train_begin(logs: Any = None) -> None:
        if workers.rank == 0:  # first, as it may have to put an older backup in place of a damaged one
            restore(logs)
        workers.barrier()
        if workers.rank:
            restore(logs)
        if len(set(epochs := workers.collect(callback.model._initial_epoch))) > 1:
            raise RuntimeError(
                f"The workers found backups of different epochs in {callback.backup_dir!r}: {epochs}. "
                "Only the chief writes there, so it must be a folder that all of them can read."
            )

    return on_train_begin


def adapt_callbacks(workers: Any) -> None:
    """If `fit` is starting, have only the chief write a file that the callbacks of all workers name."""
    frame = _caller(_TRAINER, "_maybe_symbolic_build")
    if frame is None or frame.f_back is None or frame.f_back.f_code.co_name != "fit":
        return
    given = frame.f_back.f_locals["callbacks"]
    for callback in nest.flatten(getattr(given, "callbacks", given)):
        kinds = [cls.__name__ for cls in type(callback).__mro__ if cls.__module__.startswith("keras.")]
        for kind in _WRITERS.keys() & kinds:
            attribute, methods = _WRITERS[kind]
            names = [name for name in methods if name not in vars(callback)]
            for name in names:
                setattr(callback, name, _writing_to(getattr(callback, attribute), getattr(callback, name)))
            if names and kind == "BackupAndRestore":
                callback.on_train_begin = _restoring(workers, callback)
