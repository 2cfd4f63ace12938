"""What a SavedModel holds besides variables and functions: files, and objects behind a handle."""

from __future__ import annotations

import os
from typing import Any

from headrace.core import dtypes
from headrace.core.context import init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import Trackable


class Asset(Trackable):
    """A file that is copied into a SavedModel. Once loaded, `asset_path` names the copy."""

    def __init__(self, path: Any) -> None:
        with init_scope():
            given = convert_to_tensor(
                os.fsencode(path) if isinstance(path, str | os.PathLike) else path, dtypes.string
            )
        if given._shape != ():
            raise ValueError(f"An asset has one path, but this tensor has shape {given.shape}.")
        self._path = EagerTensor(given._storage, dtypes.string)
        self._path.is_asset_path = True

    @property
    def asset_path(self) -> Tensor:
        """The file's path, as a string scalar."""
        return self._path

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        return self._path


class TrackableResource(Trackable):
    """An object whose state lies behind a handle. A SavedModel keeps the two methods that set it up."""

    _resource_handle: Tensor | None = None

    def __init__(self, device: str = "") -> None:
        self._resource_device = device

    def _create_resource(self) -> Tensor:
        """A new handle."""
        raise NotImplementedError(f"{type(self).__name__} must define _create_resource.")

    def _initialize(self) -> Any:
        """Fill what the handle stands for."""

    def _destroy_resource(self) -> Any:
        """Nothing needs to: a resource is freed with its handle."""

    @property
    def resource_handle(self) -> Tensor:
        """The handle, which is made on first use."""
        if self._resource_handle is None:
            with init_scope():
                self._resource_handle = self._create_resource()
        return self._resource_handle
