"""Checks the names that a Python file or notebook uses."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from headrace.tools.analysis import support
from headrace.tools.analysis.names import Use, find_uses
from headrace.tools.analysis.sources import Document
from headrace.tools.analysis.support import V1, Lack
from headrace.tools.findings import Finding, Level

_BUILT_ON_TENSORFLOW = re.compile(r"tensorflow_\w+|tf_(keras|agents|slim)|tflearn|tensorlayer|sonnet")


def check_code(document: Document) -> list[Finding]:
    """A problem for each use that fails, and a note where the program is ready for that."""
    uses = find_uses(document)
    findings = [*document.failures, *judge(uses.names)]
    for piece, statement, package in uses.libraries:
        if _BUILT_ON_TENSORFLOW.fullmatch(package):
            message = "This package is built on TensorFlow. Check its folder too."
            findings.append(Finding(piece.place_of(statement), "note", package, message))
    return findings


def judge(uses: list[Use]) -> Iterator[Finding]:
    """The findings for these uses, which are in the order of their code."""
    failed: set[ast.AST] = set()  # the `try` blocks that are left at an earlier use
    for use in uses:
        lack = _lack_of(use)
        if lack is None:
            continue
        message = _with_successor(use, lack)
        level: Level = "problem"
        if _is_expected(use, lack, failed):
            level, message = "note", f"It fails, but the program seems ready for that. {message}"
        yield Finding(use.piece.place_of(use.node), level, support.dotted(use.name), message)


def _lack_of(use: Use) -> Lack | None:
    lack = support.lack_of(use)
    if lack is None or (use.statement is None and support.find(use.base).lack):
        return None  # the line that made the alias has the finding
    if use.is_guess and not support.find(V1 + use.name).lack:
        return support.call_lack(V1 + use.name, use.call)
    return lack


def _is_expected(use: Use, lack: Lack, failed: set[ast.AST]) -> bool:
    classes = {each.__name__ for each in lack.error.__mro__}
    for guard in reversed(use.guards):
        if guard.is_fallback:
            if guard.block not in failed and classes & guard.caught:
                return True  # the other spelling, for another version
        elif guard.block in failed or classes & guard.caught:
            failed.add(guard.block)
            return True
    return False


def _with_successor(use: Use, lack: Lack) -> str:
    """The lack's message, or for a use from TensorFlow 1 the name that works."""
    if use.name[:1] in (("compat",), ("python",), ("raw_ops",)):
        return lack.message
    old = support.find(V1 + use.name)
    if old.lack:
        is_deeper = len(old.lack.name) - len(V1) >= len(lack.name) and lack.error is not TypeError
        return old.lack.message if is_deeper and lack.error is AttributeError else lack.message
    if support.call_lack(V1 + use.name, use.call):
        return lack.message
    head, rest = support.split(V1 + use.name)
    today = None if support.successor_of(head[len(V1) :]) else support.name_today(head[len(V1) :])
    if today == head[len(V1) :]:
        return lack.message
    better = support.dotted((today or head) + rest)
    return f"This is TensorFlow 1's spelling. Use {better}, or run `headrace upgrade`."
