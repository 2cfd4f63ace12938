"""Chooses which callables to convert, and compiles them."""

from __future__ import annotations
import __future__

import ast
import functools
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.function.autograph import rewrite, source, syntax
from headrace.function.autograph.public import LEAVE_ALONE

# Packages that have no control flow on tensors, or that handle it themselves.
_LIBRARIES = frozenset(
    {
        "headrace",
        "tensorflow",
        "keras",
        "tf_keras",
        "numpy",
        "scipy",
        "pandas",
        "matplotlib",
        "sklearn",
        "absl",
    }
)
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_MOST_CACHED = 4096

# By id of the original code, which each entry keeps alive. None stands for "run it as it is".
_converted: dict[int, tuple[CodeType, CodeType | None]] = {}


def convert(callee: Any) -> Any:
    """What to call in place of `callee`: a converted function, method, partial or `__call__`, or itself."""
    kind = type(callee)
    if kind is FunctionType:
        return callee if _is_exempt(callee) else convert_function(callee)
    if kind is MethodType:
        function = convert(callee.__func__)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if kind is functools.partial:
        return functools.partial(convert(callee.func), *callee.args, **callee.keywords)
    if not isinstance(callee, type):
        call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
        if type(call) is FunctionType and (function := convert(call)) is not call:
            return MethodType(function, callee)
    return callee


def call_converted(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Convert a function and call it. If it trips over a tensor for lack of its source, the error says so."""
    try:
        return convert(function)(*args, **kwargs)
    except OperatorNotAllowedInGraphError as error:
        frames = traceback.extract_tb(error.__traceback__)
        unread = next((frame for frame in frames if not frame.line), None)
        if unread is not None and not hasattr(error, "__notes__"):
            error.add_note(
                f"AutoGraph could not convert `{unread.name}`, as its source ({unread.filename}) cannot be "
                "read. Define it in a file or a notebook."
            )
        raise


def _is_exempt(function: FunctionType) -> bool:
    # A decorator's wrapper takes the module of what it wraps, so the user's function inside it is reached.
    package = (function.__module__ or "").partition(".")[0]
    if package in _LIBRARIES or LEAVE_ALONE in vars(function):
        return True
    return package in sys.stdlib_module_names and function.__code__.co_filename.startswith(_STANDARD_LIBRARY)


def convert_function(function: FunctionType) -> Callable[..., Any]:
    """`function` converted, with the same globals, closure and defaults. Itself, if it has no source."""
    original = function.__code__
    entry = _converted.get(id(original))
    if entry is None:
        if len(_converted) >= _MOST_CACHED:
            _converted.clear()
        entry = _converted[id(original)] = original, _convert_code(function)
    code = entry[1]
    if code is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or ()))
    cells[syntax.OPERATORS] = _operators_cell()
    closure = tuple(cells[name] for name in code.co_freevars)
    converted = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    converted.__kwdefaults__ = function.__kwdefaults__
    return converted


@functools.cache
def _operators_cell() -> CellType:
    from headrace.function.autograph import operators  # which converts callees with this module

    return CellType(operators)


def converted_tree(function: FunctionType) -> ast.FunctionDef | None:
    """The converted definition, without decorators, defaults or annotations. None if there is no source."""
    tree = source.definition_of(function.__code__, function.__globals__)
    if tree is None:
        return None
    tree.decorator_list, tree.returns = [], None
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for argument in ast.walk(tree.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    rewrite.rewrite_function(tree)
    return ast.fix_missing_locations(tree)


def _convert_code(function: FunctionType) -> CodeType | None:
    original = function.__code__
    tree = None if syntax.OPERATORS in original.co_freevars else converted_tree(function)
    if tree is None:
        return None
    # Compiling it inside a function that has the same free variables makes it a closure over them.
    definition = syntax.define("ag__function", tree.args, tree.body, tree)
    outer = syntax.define(
        "ag__", syntax.parameters(*original.co_freevars, syntax.OPERATORS), [definition], tree
    )
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it first read the file
        module = ast.fix_missing_locations(ast.Module([outer], []))
        code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    if syntax.OPERATORS not in code.co_freevars:
        return None
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)
