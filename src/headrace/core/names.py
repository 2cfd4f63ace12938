"""Name scopes: the prefixes of the names of variables and of a graph's nodes."""

from __future__ import annotations

import re

from headrace.core.context import context

_VALID_AT_ROOT = re.compile(r"[A-Za-z0-9.][\w./>\\-]*", re.ASCII)
_VALID_INSIDE = re.compile(r"[\w./>\\-]*", re.ASCII)


class name_scope:
    """Prefixes the names made in a block with `name/`. A name that ends in "/" is taken as the whole prefix.

    While tracing, a scope that was used before gets a number, as in `dense_1/`.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"The name of a name scope must be a string, not {name!r}.")
        self._name = name
        self._outer: list[str] = []

    @property
    def name(self) -> str:
        """The name that was given."""
        return self._name

    def __enter__(self) -> str:
        name, outer, graph = self._name, context.name_scope, context.graph
        if name and graph is not None and not (_VALID_INSIDE if outer else _VALID_AT_ROOT).fullmatch(name):
            raise ValueError(f"{name!r} is not a valid scope name. Use letters, digits and _ . - /")
        if not name or name.endswith("/"):
            scope = name
        else:
            scope = (outer + name if graph is None else graph.unique_name(outer + name)) + "/"
        self._outer.append(outer)
        context.name_scope = scope
        return scope

    def __exit__(self, *exception: object) -> None:
        context.name_scope = self._outer.pop()


def get_current_name_scope() -> str:
    """The names of the scopes that are open, joined by "/"."""
    return context.name_scope.rstrip("/")
