"""Loads a package's namespaces on first use, and explains the names that it lacks."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_getattr(package: str) -> Callable[[str], Any]:
    """A module `__getattr__` for the module named `package`."""

    def __getattr__(name: str) -> Any:
        full_name = f"{package}.{name}"
        if name.isidentifier() and "__path__" in vars(sys.modules[package]):
            try:
                return importlib.import_module(full_name)
            except ModuleNotFoundError as error:
                if error.name != full_name:
                    raise
        from headrace.tf._left_out import advice

        public_name = full_name.removeprefix("headrace.")
        raise AttributeError(
            f"headrace does not provide {public_name}. {advice(public_name)}",
            name=name,
            obj=sys.modules[package],
        )

    return __getattr__


def lazy_dir(package: str) -> Callable[[], list[str]]:
    """A module `__dir__` that also lists the namespaces not yet loaded."""

    def __dir__() -> list[str]:
        import pkgutil

        module = sys.modules[package]
        return sorted({*vars(module), *(found.name for found in pkgutil.iter_modules(module.__path__))})

    return __dir__
