"""Looks into a checkpoint by key, without the objects that were saved."""

from __future__ import annotations

import os
from typing import Any

from headrace.core.dtypes import DType
from headrace.saving.checkpoint_state import latest_checkpoint
from headrace.wire import files
from headrace.wire.bundle import Reader
from headrace.wire.protos import TensorProto


class CheckpointReader:
    """The tensors in the checkpoint with the prefix `filepattern`."""

    def __init__(self, filepattern: files.Path) -> None:
        self._reader = Reader(filepattern)
        self._reader.hold_open()

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        """Whether there is a tensor with this key."""
        return os.fsdecode(tensor_str) in self._reader

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """A tensor as an array, or as a NumPy scalar or `bytes` at rank 0."""
        array = self._reader.read(os.fsdecode(tensor_str))
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """The shape of each tensor."""
        return {name: list(self._reader.shape(name)) for name in self._reader.names}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """The dtype of each tensor."""
        return {name: self._reader.dtype(name) for name in self._reader.names}

    def debug_string(self) -> bytes:
        """A line for each tensor, with its key, dtype and shape."""
        kinds, lines = TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number, []
        for name in self._reader.names:
            kind = kinds[self._reader.dtype(name).as_datatype_enum].name
            lines.append(f"{name} ({kind}) [{','.join(map(str, self._reader.shape(name)))}]\n")
        return "".join(lines).encode()


def load_checkpoint(ckpt_dir_or_file: files.Path) -> CheckpointReader:
    """A reader of the checkpoint with this prefix, or of the latest one in this folder."""
    path = files.as_path(ckpt_dir_or_file)
    prefix = latest_checkpoint(path) if files.isdir(path) else path
    if prefix is None:
        raise ValueError(
            f"The folder {path} has no `checkpoint` file that names a checkpoint. Pass a prefix: "
            "the path of an .index file without that ending."
        )
    return CheckpointReader(prefix)


def list_variables(ckpt_dir_or_file: files.Path) -> list[tuple[str, list[int]]]:
    """The key and shape of each tensor in a checkpoint, sorted by key."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: files.Path, name: str) -> Any:
    """The value that a checkpoint has under the key `name`."""
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))
