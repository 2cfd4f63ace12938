"""Puts a call into canonical form: defaults filled in, and by position all that can be."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

REQUIRED = inspect.Parameter.empty  # in place of a default

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Parameters:
    """A function's parameter list, prepared so that binding a call is cheap."""

    def __init__(
        self,
        name: str,
        positional: list[tuple[str, Any]],
        keyword_only: dict[str, Any],
        declared: Sequence[inspect.Parameter] = (),
    ) -> None:
        self.name, self.positional, self.keyword_only = name, positional, keyword_only
        self.rest = next((p.name for p in declared if p.kind is p.VAR_POSITIONAL), None)
        self._takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in declared)
        self._positional_only = {p.name for p in declared if p.kind is p.POSITIONAL_ONLY}
        self._by_either = {name for name, _ in positional} - self._positional_only
        # A call with this many arguments and no keywords is canonical already.
        self.plain_count = -1 if keyword_only else len(positional)

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> Parameters:
        """The parameters of any callable. One that hides them takes anything."""
        try:
            signature = inspect.signature(function)
        except ValueError:
            signature = inspect.signature(lambda *args, **kwargs: None)
        declared = list(signature.parameters.values())
        positional = [(p.name, p.default) for p in declared if p.kind < p.VAR_POSITIONAL]
        keyword_only = {p.name: p.default for p in declared if p.kind is p.KEYWORD_ONLY}
        return cls(name, positional, keyword_only, declared)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The call in canonical form. Raises TypeError where Python would."""
        keywords = self.keyword_only | kwargs
        for name, default in self.positional[len(args) :]:
            value = default if name in self._positional_only else keywords.pop(name, default)
            if value is REQUIRED:
                raise TypeError(f"{self.name}() is missing the argument {name!r}.")
            args += (value,)
        if len(args) > len(self.positional) and self.rest is None:
            raise TypeError(
                f"{self.name}() takes {len(self.positional)} positional arguments, not {len(args)}."
            )
        for name, value in keywords.items():
            if value is REQUIRED:
                raise TypeError(f"{self.name}() is missing the keyword argument {name!r}.")
            if name in self._by_either:
                raise TypeError(f"{self.name}() got multiple values for the argument {name!r}.")
            if not self._takes_any_keyword and name not in self.keyword_only:
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}.")
        return args, keywords

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Each argument of a canonical call with its name, in the order of the call's key."""
        count = len(self.positional)
        for index, value in enumerate(args):
            yield self.positional[index][0] if index < count else f"{self.rest}_{index - count}", value
        for name in sorted(kwargs):
            yield name, kwargs[name]
