"""tf.Module: a named container that finds its own variables."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from headrace.core import nest
from headrace.core.names import name_scope
from headrace.core.trackable import AutoTrackable

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


def _variables(module: Module) -> Iterator[Any]:
    from headrace.core.variable import Variable

    return module._flatten(predicate=lambda value: isinstance(value, Variable), expand_composites=True)


class Module(AutoTrackable):
    """The base of layers and models. Variables and modules assigned to attributes, even nested, are found."""

    __module__ = "tensorflow.python.module.module"

    _TF_MODULE_IGNORED_PROPERTIES = frozenset({"_self_awaited", "_self_dependencies"})

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = _WORD_START.sub("_", type(self).__name__).lower()
        elif not (name.isidentifier() and name.isascii()):
            raise ValueError(f"{name!r} is not a valid module name. It must be a Python identifier.")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        """The name given to the constructor, or the class's name in snake case."""
        return self._name

    @property
    def name_scope(self) -> name_scope:
        """This module's name scope, inside those that were open when it was made."""
        return name_scope(self._scope_name)

    @property
    def variables(self) -> tuple[Any, ...]:
        """This module's variables by attribute name, then those of each submodule."""
        return tuple(_variables(self))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        """Those of `variables` that are trainable."""
        return tuple(variable for variable in _variables(self) if variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Any, ...]:
        """Those of `variables` that are not trainable."""
        return tuple(variable for variable in _variables(self) if not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """Every module that can be reached from this one."""
        return tuple(self._flatten(predicate=lambda value: isinstance(value, Module)))

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method so that it runs inside the module's name scope."""

        @functools.wraps(method)
        def scoped(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return scoped

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
        expand_composites: bool = False,
    ) -> Iterator[Any]:
        """The leaves of the attributes that satisfy `predicate`: each once, or once for each path to it."""
        seen = {id(self): self}

        def walk(module: Module, path: nest.Path, ancestors: tuple[int, ...]) -> Iterator[Any]:
            submodules = []
            for steps, leaf in _leaves(module, attribute_traversal_key, with_path, expand_composites):
                if not with_path:
                    if id(leaf) in seen:
                        continue
                    seen[id(leaf)] = leaf
                if predicate is None or predicate(leaf):
                    yield (path + steps, leaf) if with_path else leaf
                if recursive and isinstance(leaf, Module) and id(leaf) not in ancestors:
                    submodules.append((path + steps, leaf))
            for subpath, submodule in submodules:
                yield from walk(submodule, subpath, (*ancestors, id(submodule)))

        return walk(self, (), ())


def _leaves(module: Module, order: Any, with_path: bool, expand_composites: bool) -> Iterator[Any]:
    attributes = vars(module)
    for name in sorted(attributes.keys() - module._TF_MODULE_IGNORED_PROPERTIES, key=order):
        value = attributes[name]
        try:
            if with_path:
                leaves = nest.flatten_with_tuple_paths(value, expand_composites)
            else:
                leaves = [((), leaf) for leaf in nest.flatten(value, expand_composites)]
        except TypeError as error:
            raise ValueError(f"Cannot search the attribute {name!r} of {module!r}: {error}") from error
        for steps, leaf in leaves:
            yield (name, *steps), leaf
