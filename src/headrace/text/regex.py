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
# A class that is spelled in ASCII. It holds either every other character or none.
_CLASS = rb"\\[sdwSDW]|\[\^?+(?:[^\]\[\\]|\[(?!:)|\[:[a-z]+:\]|\\[^A-Za-z0-9]|\\[sdwnrt])+\]"
_CLASS_OR_RUN = re.compile(rb"(\()?(?P<members>%s)(?P<repeat>\+?)(?(1)\))" % _CLASS)
_MULTIBYTE = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"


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


def _shortcut(pattern: bytes, template: list[Any], count: int) -> Callable[[bytes], bytes] | None:
    """A faster way to replace a literal, a class or a run of one, or None for any other pattern.

    Each of RE2's matches costs a trip through Python, and cleaning up text makes many. Python's own
    engine cannot backtrack on these patterns.
    """
    if _LITERAL.fullmatch(pattern):
        literal = re.sub(rb"\\(.)", rb"\1", pattern)
        text = b"".join(literal if type(piece) is int else piece for piece in template)
        return lambda string: string.replace(literal, text, count or -1)
    found = _CLASS_OR_RUN.fullmatch(pattern) if pattern.isascii() else None
    if found is None:
        return None
    holds = compiled(found["members"]).fullmatch
    members = bytes(code for code in range(128) if holds(bytes([code])))
    if not members:
        return None
    is_wide = holds("é".encode()) is not None
    one = b"[%s]" % re.escape(members) + (b"|" + _MULTIBYTE if is_wide else b"")
    rewrite = b"".join(
        rb"\g<0>" if type(piece) is int else piece.replace(b"\\", b"\\\\") for piece in template
    )
    replace = functools.partial(
        re.compile(b"(?:%s)%s" % (one, found["repeat"] * 2)).sub, rewrite, count=count
    )
    if rewrite or count:
        return replace
    return lambda string: (
        replace(string) if is_wide and not string.isascii() else string.translate(None, members)
    )


def _splits_a_character(string: bytes, position: int) -> bool:
    start = max(position - 3, 0)
    nearby = re.finditer(_MULTIBYTE, string[start : position + 3])
    return any(found.start() < position - start < found.end() for found in nearby)


@functools.lru_cache(256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    expression = compiled(pattern)
    template: list[Any] = _template(rewrite, expression.groups)
    text = None if int in map(type, template) else b"".join(template)

    def replace(string: bytes) -> bytes:
        pieces, done = [], None
        for match in expression.finditer(string):
            start, end = match.span()
            if start == end and (start == done or _splits_a_character(string, start)):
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

    return _shortcut(pattern, template, 0 if everywhere else 1) or replace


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
