"""Regular expressions, in RE2's syntax and with its linear running time."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.tensor import Array, Tensor
from headrace.text.kernels import each, elementwise, encoded, shown

RegexFullMatch = elementwise("RegexFullMatch(input: string, pattern: string) -> output: bool")
StaticRegexFullMatch = elementwise(
    "StaticRegexFullMatch(input: string) -> output: bool", attrs={"pattern": REQUIRED}
)
RegexReplace = elementwise(
    "RegexReplace(input: string, pattern: string, rewrite: string) -> output: string",
    attrs={"replace_global": True},
)
StaticRegexReplace = elementwise(
    "StaticRegexReplace(input: string) -> output: string",
    attrs={"pattern": REQUIRED, "rewrite": REQUIRED, "replace_global": True},
)

_LITERAL = re.compile(rb"(?:[^\\.^$|?*+()\[\]{}]|\\[!-/:-@\[-`{-~])+")
_ASCII_CLASS = re.compile(
    rb"(\\[sdw]|\[(?!\^)(?:[^\]\[\\]|\[(?!:)|\[:[a-z]+:\]|\\[^A-Za-z0-9]|\\[sdwnrt])+\])(\+?)"
)


@functools.lru_cache(256)
def compiled(pattern: bytes) -> Any:
    """An RE2 pattern for UTF-8 bytes."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = encoded(error.args[0]).decode(errors="replace")
        raise Invalid(f"{shown(pattern)} is not a valid RE2 pattern: {reason}.") from None


def _template(rewrite: bytes, groups: int) -> list[bytes | int]:
    """The literal pieces and group numbers of a rewrite."""
    pieces: list[Any] = re.split(rb"\\(.?)", rewrite, flags=re.DOTALL)
    for position in range(1, len(pieces), 2):
        escaped = pieces[position]
        if escaped.isdigit() and int(escaped) <= groups:
            pieces[position] = int(escaped)
        elif escaped != b"\\":
            raise Invalid(
                f"in the rewrite {shown(rewrite)}, \\ must precede \\ or a group from 0 to {groups}."
            )
    return pieces


def _shortcut(pattern: bytes, text: bytes, count: int) -> Callable[[bytes], bytes] | None:
    """A faster way to put `text` in the place of a literal or a class of ASCII characters.

    Each of RE2's matches costs a trip through Python, and cleaning up text makes many.
    """
    if _LITERAL.fullmatch(pattern):
        literal = re.sub(rb"\\(.)", rb"\1", pattern)
        return lambda string: string.replace(literal, text, count or -1)
    if pattern.isascii() and (found := _ASCII_CLASS.fullmatch(pattern)):
        members = bytes(code for code in range(128) if compiled(found[1]).fullmatch(bytes([code])))
        if not text and not count:
            return lambda string: string.translate(None, members)
        same = re.compile(b"[%s]%s" % (re.escape(members), found[2]))
        return functools.partial(same.sub, text.replace(b"\\", b"\\\\"), count=count)
    return None


@functools.lru_cache(256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    expression = compiled(pattern)
    template: list[Any] = _template(rewrite, expression.groups)
    text = None if int in map(type, template) else b"".join(template)

    def replace(string: bytes) -> bytes:
        pieces, done = [], None
        for match in expression.finditer(string):
            start, end = match.span()
            if start == end and (start == done or (start and b"\x80" <= string[start : start + 1] < b"\xc0")):
                continue  # an empty match may not touch the last one, or split a character
            pieces.append(string[done:start])
            if text is None:
                pieces += [match[piece] or b"" if type(piece) is int else piece for piece in template]
            else:
                pieces.append(text)
            done = end
            if not everywhere:
                break
        return b"".join([*pieces, string[done:]])

    return (text is not None and _shortcut(pattern, text, 0 if everywhere else 1)) or replace


@StaticRegexReplace.kernel
def _replace_kernel(
    strings: Array, pattern: str | bytes, rewrite: str | bytes, replace_global: bool
) -> Array:
    return each(_replacer(encoded(pattern), encoded(rewrite), replace_global), strings)


@StaticRegexFullMatch.kernel
def _match_kernel(strings: Array, pattern: str | bytes) -> Array:
    match = compiled(encoded(pattern)).fullmatch
    return each(lambda string: match(string) is not None, strings, bool)


RegexFullMatch.kernel(lambda strings, pattern: _match_kernel(strings, pattern.item()))
RegexReplace.kernel(
    lambda strings, pattern, rewrite, **attrs: _replace_kernel(
        strings, pattern.item(), rewrite.item(), **attrs
    )
)


@takes_ragged()
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    """Whether the whole of each string matches `pattern`."""
    if isinstance(pattern, str | bytes):
        return StaticRegexFullMatch(input, pattern=pattern, name=name)
    return RegexFullMatch(input, pattern, name=name)


@takes_ragged()
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    """Each string with all matches, or the first, replaced by `rewrite`. There `\\1` is a group."""
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return StaticRegexReplace(
            input, pattern=pattern, rewrite=rewrite, replace_global=replace_global, name=name
        )
    return RegexReplace(input, pattern, rewrite, replace_global=replace_global, name=name)
