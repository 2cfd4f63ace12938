"""The options of `tf.saved_model.save` and `load`."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any


class VariablePolicy(enum.Enum):
    """How distributed variables are saved. With one device, all policies give the same file."""

    NONE = None
    SAVE_VARIABLE_DEVICES = "save_variable_devices"
    EXPAND_DISTRIBUTED_VARIABLES = "expand_distributed_variables"


def _refuse(options: Any, *names: str) -> None:
    for name in names:
        if getattr(options, name):
            raise NotImplementedError(f"headrace does not support `{name}`. Leave it out.")


@dataclasses.dataclass
class SaveOptions:
    """`function_aliases` names functions for converters. Devices and namespaces have no bearing here."""

    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: dict[str, Any] | None = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Any = None

    def __post_init__(self) -> None:
        _refuse(self, "save_debug_info", "experimental_debug_stripper", "experimental_image_format")
        _refuse(self, "experimental_sharding_callback")


@dataclasses.dataclass
class LoadOptions:
    """With `allow_partial_checkpoint`, variables that the checkpoint lacks start as zeros."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False
