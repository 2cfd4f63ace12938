"""`tf.data.Options`. They are hints for tuning: elements always come in their deterministic order."""

from __future__ import annotations

import enum
from typing import Any, ClassVar, Self


class AutoShardPolicy(enum.IntEnum):
    """How a dataset is divided among workers."""

    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    """What to do about state outside a dataset when the dataset is serialized."""

    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(enum.Enum):
    """A way of choosing buffer sizes and numbers of threads."""

    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Group:
    """Named, typed settings. Only those that were set are stored, so that groups can be merged."""

    _types: ClassVar[dict[str, type]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _aliases: ClassVar[dict[str, str]] = {}
    _values: dict[str, Any]
    _frozen = False

    def __init__(self) -> None:
        groups = {name: kind() for name, kind in self._types.items() if issubclass(kind, _Group)}
        object.__setattr__(self, "_values", groups)

    def _known(self, name: str) -> str:
        name = self._aliases.get(name, name)
        if name not in self._types:
            raise AttributeError(
                f"{type(self).__name__} has no option {name!r}, only {', '.join(self._types)}."
            )
        return name

    def __getattr__(self, name: str) -> Any:
        name = self._known(name)
        return self._values.get(name, self._defaults.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._known(name)
        if self._frozen:
            raise ValueError("A dataset's options cannot be changed. Pass new ones to `with_options`.")
        if not isinstance(value, self._types[name]):
            raise TypeError(f"The option {name} must be of type {self._types[name].__name__}, not {value!r}.")
        self._values[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._types, *self._aliases]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, n) == getattr(other, n) for n in self._types)

    __hash__ = None  # type: ignore[assignment]

    def _merged(self, other: Self, frozen: bool = False) -> Self:
        merged = type(self)()
        for name, value in (self._values | other._values).items():
            is_group = isinstance(value, _Group)
            merged._values[name] = self._values[name]._merged(value, frozen) if is_group else value
        object.__setattr__(merged, "_frozen", frozen)
        return merged


class AutotuneOptions(_Group):
    """Budgets for tuning a pipeline while it runs."""

    _types: ClassVar = {
        "autotune_algorithm": AutotuneAlgorithm,
        "cpu_budget": int,
        "enabled": bool,
        "initial_parallelism": int,
        "min_parallelism": int,
        "ram_budget": int,
    }


class DistributeOptions(_Group):
    """How a strategy distributes a dataset."""

    _types: ClassVar = {"auto_shard_policy": AutoShardPolicy, "num_devices": int}
    _defaults: ClassVar = {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Group):
    """Switches for rewrites that leave a pipeline's elements as they are."""

    _types: ClassVar = {
        "apply_default_optimizations": bool,
        "filter_fusion": bool,
        "filter_parallelization": bool,
        "inject_prefetch": bool,
        "map_and_batch_fusion": bool,
        "map_and_filter_fusion": bool,
        "map_fusion": bool,
        "map_parallelization": bool,
        "noop_elimination": bool,
        "parallel_batch": bool,
        "seq_interleave_prefetch": bool,
        "shuffle_and_repeat_fusion": bool,
    }


class ServiceOptions(_Group):
    """Settings for a data service."""

    _types: ClassVar = {"pinned": bool}


class ThreadingOptions(_Group):
    """Numbers of threads for a pipeline."""

    _types: ClassVar = {"max_intra_op_parallelism": int, "private_threadpool_size": int}


class Options(_Group):
    """Settings that `Dataset.with_options` attaches to a whole pipeline."""

    _types: ClassVar = {
        "autotune": AutotuneOptions,
        "dataset_name": str,
        "deterministic": bool,
        "experimental_distribute": DistributeOptions,
        "experimental_external_state_policy": ExternalStatePolicy,
        "experimental_optimization": OptimizationOptions,
        "experimental_service": ServiceOptions,
        "experimental_slack": bool,
        "experimental_symbolic_checkpoint": bool,
        "experimental_warm_start": bool,
        "framework_type": list,
        "threading": ThreadingOptions,
    }
    _aliases: ClassVar = {
        "experimental_deterministic": "deterministic",
        "experimental_threading": "threading",
    }

    def merge(self, options: Options) -> Options:
        """New options with the settings of both. Where both have one, that of `options` wins."""
        if not isinstance(options, Options):
            raise TypeError(f"Expected tf.data.Options, not {options!r}.")
        return self._merged(options)
