"""The kinds of edit. Each names the node that it changes."""

from __future__ import annotations

import ast
from typing import NamedTuple

from headrace.tools.analysis.names import Name


class Argument(NamedTuple):
    """A change to one argument of a call."""

    key: int | str | None  # its position or keyword; None adds one
    parameter: str  # its name in TensorFlow 1
    keyword: str | None  # None drops it
    form: str = ""  # a new value, in which {value} is the old one and {tf} the program's word for TensorFlow

    def describe(self) -> str:
        """The change, for the report."""
        if self.keyword is None:
            return f"Dropped `{self.parameter}`, which changes nothing."
        if self.form:
            return f"Passed `{self.keyword}={self.form.format(value=self.parameter, tf='tf')}`."
        return f"Passed `{self.parameter}` as `{self.keyword}=`."


class Rename(NamedTuple):
    node: ast.expr  # a dotted name, or if there are `arguments` its call
    old: Name
    new: Name
    arguments: list[Argument]


class MoveImport(NamedTuple):
    node: ast.alias | ast.stmt | ast.expr
    module: str
    word: str | None = None  # to import it as, if it has no `as` yet


class AddStatement(NamedTuple):
    node: ast.stmt  # the import that it follows
    code: str


class DropAttribute(NamedTuple):
    node: ast.Attribute


class AsFunction(NamedTuple):
    """`x.method(...)` becomes `function(x, ...)`."""

    node: ast.Attribute
    function: str


Edit = Rename | MoveImport | AddStatement | DropAttribute | AsFunction
