"""Reads `--inputs`, `--input_exprs` and `--input_examples`. Nothing is passed to `eval` or unpickled."""

from __future__ import annotations

import ast
import operator
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace.wire import files, protos
from headrace.wire.gfile import as_bytes

_ITEM = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^;])+""")  # a `;` in quotes ends nothing
_FILE = re.compile(r"(?P<path>.*?)(\[(?P<name>[^\[\]]+)\])?")
_MOST_REPEATED = 1 << 24  # elements that `list * n` may make

_FUNCTIONS = frozenset(
    """
    arange array asarray concatenate expand_dims eye full identity linspace ones reshape stack tile zeros
    random.normal random.rand random.randint random.randn random.random random.random_sample random.uniform
    """.split()
)
_DTYPES = frozenset(
    """
    bool_ complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64
    """.split()
)
_CONSTANTS = _DTYPES | {"e", "inf", "nan", "pi"}
_METHODS = ("astype", "reshape")
_TYPES = {"bool": bool, "float": float, "int": int}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def read_inputs(from_files: str, expressions: str, examples: str) -> dict[str, Any]:
    """The value of each input, from three texts of the form `key=...;key=...`. Raises ValueError."""
    values: dict[str, Any] = {}
    for items, read in (
        (from_files.split(";"), _load),
        (_ITEM.findall(expressions), _evaluate),
        (_ITEM.findall(examples), _serialized_examples),
    ):
        for key, text in _pairs(items):
            if key in values:
                raise ValueError(f"The input {key!r} is given twice.")
            try:
                values[key] = read(text)
            except (
                ArithmeticError,
                MemoryError,
                RecursionError,
                SyntaxError,
                TypeError,
                ValueError,
            ) as error:
                raise ValueError(f"The input {key!r} cannot be read: {error}") from None
    return values


def _pairs(items: list[str]) -> Iterator[tuple[str, str]]:
    for item in filter(str.strip, items):
        key, equals, text = item.partition("=")
        if not equals:
            raise ValueError(f"Write each input as KEY=VALUE, with `;` between them. {item!r} has no `=`.")
        yield key.strip(), text.strip()


def _load(text: str) -> np.ndarray:
    path, name = _FILE.fullmatch(text).group("path", "name")  # type: ignore[union-attr]
    with files.open_read(path) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                names = []
            else:
                names = loaded.files
                name = names[0] if name is None and len(names) == 1 else name
                loaded = loaded[name] if name in names else None
        except (EOFError, ValueError, zipfile.BadZipFile):
            raise ValueError(
                f"{path} is not a whole .npy or .npz file of numbers or text. Pickles are never loaded: "
                "save an array of objects with `.astype(bytes)`."
            ) from None
    if loaded is None:
        raise ValueError(f"{path} holds {names}. Choose one, as in {path}[NAME].")
    if name is not None and not names:
        raise ValueError(f"{path} holds one array, which has no name. Leave out [{name}].")
    return loaded


def _evaluate(text: str) -> Any:
    return _value(ast.parse(text, mode="eval").body)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [_value(each) for each in items]
        case ast.Tuple(items):
            return tuple(_value(each) for each in items)
        case ast.Name(word) if word in _TYPES:
            return _TYPES[word]
        case ast.Attribute() if _numpy_name(node) in _CONSTANTS:
            return getattr(np, node.attr)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            operands = _value(left), _value(right)
            if isinstance(sign, ast.Mult):
                _limit_repeats(*operands)
            return _OPERATORS[type(sign)](*operands)
        case ast.Call(ast.Attribute() as called, args, keywords) if function := _function(called):
            return function(*map(_value, args), **{str(each.arg): _value(each.value) for each in keywords})
    raise ValueError(
        f"`{ast.unparse(node)}` is not allowed. An expression may have literals, + - * /, .astype, .reshape, "
        f"NumPy's dtypes, and np.{', '.join(sorted(_FUNCTIONS))}."
    )


def _numpy_name(node: ast.Attribute) -> str | None:
    word, _, name = ast.unparse(node).partition(".")
    return name if word in ("np", "numpy") else None


def _function(node: ast.Attribute) -> Callable[..., Any] | None:
    if (name := _numpy_name(node)) in _FUNCTIONS | _DTYPES:
        return operator.attrgetter(str(name))(np)
    return getattr(np.asarray(_value(node.value)), node.attr) if node.attr in _METHODS else None


def _limit_repeats(*operands: Any) -> None:
    for items, count in (operands, operands[::-1]):
        if isinstance(items, list | tuple | str | bytes) and isinstance(count, int | np.integer):
            size = len(items) if isinstance(items, str | bytes) else max(np.size(items), len(items))
            if size * int(count) > _MOST_REPEATED:
                raise ValueError(f"`*` may make {_MOST_REPEATED} elements at most. Use np.full or a file.")


def _serialized_examples(text: str) -> list[bytes]:
    records = ast.literal_eval(text)
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise ValueError('it must be a list of dicts, such as [{"age": [22], "name": ["Ada"]}].')
    examples = ({key: _feature(key, values) for key, values in record.items()} for record in records)
    return [protos.Example(features={"feature": each}).SerializeToString() for each in examples]


def _feature(key: str, values: Any) -> Any:
    if isinstance(values, list):
        if not values:
            return protos.Feature()
        if all(isinstance(each, int) for each in values):
            return protos.Feature(int64_list={"value": map(int, values)})
        if all(isinstance(each, int | float) for each in values):
            return protos.Feature(float_list={"value": values})
        if all(isinstance(each, str | bytes) for each in values):
            return protos.Feature(bytes_list={"value": map(as_bytes, values)})
    raise ValueError(f"the feature {key!r} must be a list of numbers or of strings.")
