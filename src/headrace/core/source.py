"""Where the user called an op, and error messages in those terms."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from headrace.core.context import context

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NAMESPACE = "headrace.tf"
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "eq": "==", "ne": "!=", "neg": "-", "invert": "~", "getitem": "[]",
}  # fmt: skip


class Source(NamedTuple):
    """A line of the user's program, and our functions that lay between it and the op."""

    file: str
    line: int
    entered: tuple[CodeType, ...]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def current_source() -> Source:
    """The innermost line outside headrace, or the line that wrote the node being replayed."""
    if context.source is not None:
        return context.source
    frame: FrameType = sys._getframe(1)
    entered = []
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        entered.append(frame.f_code)
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, tuple(entered))


def public_name(source: Source) -> str | None:
    """What the user called at `source`: `tf.nn.relu`, `Variable.assign` or an operator."""
    modules = sorted((name for name in list(sys.modules) if name.startswith(_NAMESPACE)), key=len)
    exported: dict[CodeType, str] = {}
    for module in modules:
        for name, value in vars(sys.modules[module]).items():
            code = getattr(inspect.unwrap(value), "__code__", None) if type(value) is FunctionType else None
            if code is None or "._" in module or exported.get(code, "").endswith("." + name):
                continue
            if code not in exported or name == code.co_name:  # of aliases, the one that is its own name
                exported[code] = f"tf{module.removeprefix(_NAMESPACE)}.{name}"
    for code in reversed(source.entered):
        method = code.co_name.strip("_")
        symbol = _SYMBOLS.get(method) or _SYMBOLS.get(method.removeprefix("r"))
        if symbol and code.co_name.startswith("__"):
            return f"operator {symbol}"
        if code in exported:
            return exported[code]
        if code.co_qualname.startswith(("Variable.", "ResourceVariable.", "TensorArray.")):
            return code.co_qualname.removeprefix("Resource")
    return None


def describe_tensor(tensor: Any) -> str:
    """A tensor's dtype and shape, such as `float32[2, None]`."""
    shape = tensor._shape
    return f"{tensor.dtype.name}{'[...]' if shape is None else list(shape)}"


def explain_failure(op_name: str, problem: str, inputs: Iterable[Any], source: Source) -> str:
    """The whole message for a failed op."""
    lines = [f"{public_name(source) or op_name}: {problem}"]
    if described := ", ".join(describe_tensor(tensor) for tensor in inputs):
        lines.append(f"  inputs of {op_name}: {described}")
    code = linecache.getline(source.file, source.line).strip()
    lines.append(f"  at {source}" + (f": {code}" if code else ""))
    return "\n".join(lines)


def without_place(message: str) -> str:
    """A message of `explain_failure`, for a reader who wrote no line of the program."""
    return message.partition("\n  at ")[0]
