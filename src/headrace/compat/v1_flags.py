"""TensorFlow 1's command-line flags, which are Abseil's but need not be parsed first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from absl import app, flags


class _ParsedOnUse:
    """Abseil's `FLAGS`. The first read of a flag parses the command line."""

    def __getattr__(self, name: str) -> Any:
        if name in flags.FLAGS and not flags.FLAGS.is_parsed():
            flags.FLAGS(sys.argv, known_only=True)
        return getattr(flags.FLAGS, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(flags.FLAGS, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(flags.FLAGS, name)

    def __getitem__(self, name: str) -> Any:
        return flags.FLAGS[name]

    def __iter__(self) -> Iterator[str]:
        return iter(flags.FLAGS)

    def __call__(self, *args: Any, **kwargs: Any) -> list[str]:
        return flags.FLAGS(*args, **kwargs)


FLAGS = _ParsedOnUse()


def run(main: Callable[[list[str]], Any] | None = None, argv: list[str] | None = None) -> None:
    """Parse the flags, call `main` (by default the program's own) with the other arguments, and exit."""
    app.run(
        main or sys.modules["__main__"].main,
        argv,
        flags_parser=lambda arguments: flags.FLAGS(arguments, known_only=True),
    )
