"""Ops that are Python by nature: the user's own functions, printing and the clock."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.graph import Node
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Array, Tensor
from headrace.ops import control_flow
from headrace.ops.transparent import TransparentOp

# `token` is a function from a list of eager tensors to another.
_CALLS_PYTHON: dict[str, Any] = {"attrs": {"token": REQUIRED, "Tout": REQUIRED}, "on_tensors": True}
EagerPyFunc = TransparentOp(
    "EagerPyFunc(input: Tin[]) -> output: Tout[]", effect=Effect.WRITES, **_CALLS_PYTHON
)
PyFunc = Op(
    "PyFunc(input: Tin[]) -> output: Tout[]", effect=Effect.WRITES, differentiable=False, **_CALLS_PYTHON
)
PyFuncStateless = Op("PyFuncStateless(input: Tin[]) -> output: Tout[]", differentiable=False, **_CALLS_PYTHON)

_ERROR_CLASSES: list[tuple[Any, type[errors.OpError]]] = [
    ((ValueError, TypeError), errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
    (Exception, errors.UnknownError),
]


def error_class(error: Exception) -> type[errors.OpError]:
    """What TensorFlow raises when the user's Python code, run by an op, raises `error`."""
    return next(kind for raised, kind in _ERROR_CLASSES if isinstance(error, raised))


@EagerPyFunc.kernel
@PyFunc.kernel
@PyFuncStateless.kernel
def _python_kernel(*inputs: Tensor, token: Callable[..., Any], Tout: Sequence[DType]) -> list[Tensor]:
    try:
        with override(source=None):
            outputs = token(list(inputs))
    except errors.OpError:
        raise
    except Exception as error:
        raise EagerPyFunc.failure(error_class(error), f"{type(error).__name__}: {error}", ()) from error
    found, wanted = [tensor.dtype.name for tensor in outputs], [dtype.name for dtype in Tout]
    if found != wanted:
        problem = f"the function returned {found}, but `Tout` is {wanted}."
        raise EagerPyFunc.failure(errors.InvalidArgumentError, problem, ())
    return outputs


def _as_results(result: Any, Tout: Any) -> list[Any]:
    """A Python function's result, with an item for each output."""
    if not isinstance(Tout, list | tuple):
        return [result[0] if isinstance(result, tuple) and len(result) == 1 else result]
    if not Tout or result is None:
        return []
    if len(Tout) == 1 and isinstance(result, list | tuple) and len(result) != 1:
        return [result]
    return list(result) if isinstance(result, list | tuple) else [result]


def _as_decorator(wrapper: Callable[..., Any], func: Any, **options: Any) -> Any:
    if func is None:
        return lambda function: _as_decorator(wrapper, function, **options)

    @functools.wraps(func)
    def decorated(*args: Any) -> Any:
        return wrapper(func, args, **options)

    return decorated


def _require_types(caller: str, Tout: Any) -> list[Any]:
    if Tout is None:
        raise TypeError(f"{caller} needs `Tout`: a dtype, or a list with one for each result.")
    return list(Tout) if isinstance(Tout, list | tuple) else [Tout]


def _like_tout(outputs: list[Any], Tout: Any) -> Any:
    if not isinstance(Tout, list | tuple):
        return outputs[0]
    return outputs if outputs or context.graph is None else control_flow.last_node()


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Call `func(*inp)` on eager tensors whenever the graph runs. It may be differentiated.

    Without `inp`, this is a decorator.
    """
    types = _require_types("tf.py_function", Tout)
    if inp is None:
        return _as_decorator(py_function, func, Tout=Tout, name=name)
    specs = [each if isinstance(each, TypeSpec) else TensorSpec(None, each) for each in types]
    arguments = [each if isinstance(each, CompositeTensor) else convert_to_tensor(each) for each in inp]
    layout = [each._type_spec if isinstance(each, CompositeTensor) else None for each in arguments]

    def run(tensors: list[Tensor]) -> list[Tensor]:
        results = _as_results(func(*nest.pack_sequence_as(layout, tensors, True)), Tout)
        if len(results) != len(specs):
            raise ValueError(f"the function returned {len(results)} values, but `Tout` has {len(specs)}.")
        leaves = [
            convert_to_tensor(result, dtype_hint=spec.dtype) if isinstance(spec, TensorSpec) else result
            for result, spec in zip(results, specs)
        ]
        return nest.flatten(leaves, True)

    inputs, flat_specs = nest.flatten(arguments, True), nest.flatten(specs, True)
    outputs = EagerPyFunc(*inputs, token=run, Tout=tuple(spec.dtype for spec in flat_specs), name=name)
    for output, spec in zip(outputs, flat_specs):
        output.set_shape(spec.shape)
    return _like_tout(nest.pack_sequence_as(specs, outputs, True), Tout)


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Call `func(*inp)` on NumPy values whenever the graph runs. It has no gradient.

    Without `inp`, this is a decorator. As in TensorFlow, an eager call does not check `Tout`.
    """
    types = tuple(map(as_dtype, _require_types("tf.numpy_function", Tout)))
    if inp is None:
        return _as_decorator(numpy_function, func, Tout=Tout, stateful=stateful, name=name)
    if context.graph is None:
        results = [
            None if x is None else convert_to_tensor(x) for x in nest.flatten(func(*map(np.array, inp)))
        ]
        return results[0] if len(results) == 1 else results

    def run(tensors: list[Tensor]) -> list[Tensor]:
        results = _as_results(func(*(tensor.numpy() for tensor in tensors)), Tout)
        return [convert_to_tensor(x if isinstance(x, bytes | str) else np.asarray(x)) for x in results]

    op = PyFunc if stateful else PyFuncStateless
    return _like_tout(op(*inp, token=run, Tout=types, name=name), Tout)


StringFormat = Op(
    "StringFormat(inputs: T[]) -> output: string",
    attrs={"template": "%s", "placeholder": "%s", "summarize": 3},
    differentiable=False,
)
PrintV2 = Op(
    "PrintV2(input: string)",
    attrs={"output_stream": "stderr", "end": "\n"},
    effect=Effect.WRITES,
    differentiable=False,
)
Timestamp = Op("Timestamp() -> ts: float64", effect=Effect.WRITES, differentiable=False)
Timestamp.shape(lambda: ())
Timestamp.kernel(time.time)

_ESCAPES = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "'": "\\'", "\\": "\\\\"})


def element_text(value: Any) -> str:
    """One element of a tensor as TensorFlow prints it: floats with few digits, if those are exact."""
    if isinstance(value, bytes):
        return f'"{value.decode(errors="backslashreplace").translate(_ESCAPES)}"'
    if not isinstance(value, np.generic):
        return f"<{type(value).__name__}>"
    dtype = as_dtype(value.dtype)
    if not dtype.is_floating:
        return str(value if dtype.is_complex else int(value))  # type: ignore[call-overload]
    kind, short, exact = (np.float64, 15, 17) if dtype is dtypes.float64 else (np.float32, 6, 9)
    number = float(value.astype(np.float64))
    text = f"{number:.{short}g}"
    return text if float(kind(text)) == number else f"{number:.{exact}g}"


def _array_text(array: Array, summarize: int, depth: int = 0) -> str:
    if not array.ndim:
        return element_text(array[()])
    count = len(array) if array.size else 0
    rows: Sequence[int | None] = range(count)
    if 0 <= 2 * summarize < count:
        rows = [*range(summarize), None, *range(count - summarize, count)]
    gap = " " if array.ndim == 1 else "\n" * (array.ndim - 1) + " " * (depth + 1)
    texts = ["..." if row is None else _array_text(array[row, ...], summarize, depth + 1) for row in rows]
    return f"[{gap.join(texts)}]"


@StringFormat.shape
def _format_shape(*inputs: Tensor, template: str, placeholder: str, summarize: int) -> tuple[()]:
    if template.count(placeholder) != len(inputs):
        raise Invalid(
            f"the template has {template.count(placeholder)} placeholders for {len(inputs)} tensors."
        )
    return ()


@StringFormat.kernel
def _format_kernel(*inputs: Array, template: str, placeholder: str, summarize: int) -> bytes:
    first, *rest = template.split(placeholder)
    return (
        first + "".join(_array_text(array, summarize) + text for array, text in zip(inputs, rest))
    ).encode()


@PrintV2.shape
def _print_shape(text: Tensor, output_stream: str, end: str) -> None:
    if text._shape:
        raise Invalid(f"the text must be a scalar, but has shape {text.shape}.")


@PrintV2.kernel
def _print_kernel(text: Array, output_stream: str, end: str) -> None:
    line = text.item().decode(errors="backslashreplace") + end
    if output_stream.startswith("file://"):
        with open(output_stream.removeprefix("file://"), "a", encoding="utf-8") as file:
            file.write(line)
    else:
        stream = sys.stdout if output_stream == "stdout" else sys.stderr
        stream.write(line)
        stream.flush()


def _stream_name(stream: Any) -> str:
    if stream is sys.stdout or stream is sys.__stdout__:
        return "stdout"
    if stream is None or stream is sys.stderr or stream is sys.__stderr__:
        return "stderr"
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    raise ValueError(
        f"tf.print: `output_stream` must be sys.stdout, sys.stderr or 'file://path', not {stream!r}."
    )


class _Slot:
    """Where a tensor stands in a printed structure."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def print_(*inputs: Any, **kwargs: Any) -> Node | None:
    """Print tensors and other values whenever the graph runs, to standard error by default.

    The keywords are `output_stream`, `sep`, `end`, `name`, and `summarize`: how many elements to show at
    each end of an axis, or -1 for all.
    """
    import pprint

    options = {"output_stream": None, "summarize": 3, "sep": " ", "end": "\n", "name": None}
    if unknown := kwargs.keys() - options.keys():
        raise ValueError(f"tf.print takes the keywords {', '.join(options)}, not {', '.join(unknown)}.")
    given: dict[str, Any] = options | kwargs
    stream, placeholder, tensors = _stream_name(given["output_stream"]), "{\0}", []

    def slot(leaf: Any) -> Any:
        if hasattr(leaf, "__tf_tensor__") and not isinstance(leaf, CompositeTensor):
            tensors.append(convert_to_tensor(leaf))
            return _Slot(placeholder)
        if isinstance(leaf, CompositeTensor):
            parts = ", ".join(repr(slot(part)) for part in nest.flatten(leaf, True))
            return _Slot(f"{type(leaf).__name__}({parts})")
        return leaf

    texts = [x if isinstance(x, str) else pprint.pformat(nest.map_structure(slot, x)) for x in inputs]
    template = given["sep"].join(texts)
    if template == placeholder and tensors[0].dtype is dtypes.string and tensors[0]._shape == ():
        text = tensors[0]
    else:
        summarize = 3 if given["summarize"] is None else given["summarize"]
        text = StringFormat(*tensors, template=template, placeholder=placeholder, summarize=summarize)
    PrintV2(text, output_stream=stream, end=given["end"], name=given["name"])
    return control_flow.last_node()


def timestamp(name: str | None = None) -> Tensor:
    """The seconds since 1970, as a float64, at the moment when the op runs."""
    return Timestamp(name=name)
