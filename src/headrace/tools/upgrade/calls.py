"""How the arguments of a TensorFlow 1 call change."""

from __future__ import annotations

import ast
import inspect

from headrace.tools.analysis import support
from headrace.tools.analysis.names import Name
from headrace.tools.analysis.support import V1, find
from headrace.tools.upgrade.edits import Argument

_CASTS = {"to_double": "float64", "to_float": "float32", "to_int32": "int32", "to_int64": "int64"}
_VARIABLE_PARAMETERS = {
    "initial_value",
    "trainable",
    "validate_shape",
    "name",
    "dtype",
    "constraint",
    "shape",
}
_XAVIER = {("contrib", "layers", "xavier_initializer"), ("contrib", "layers", "xavier_initializer_conv2d")}

Given = dict[str, tuple[int | str, ast.expr]]  # by parameter: the position or keyword, and the value


def _given(name: Name, call: ast.Call) -> Given | None:
    """A call's arguments to `tf.compat.v1.<name>`, unless some are starred or it would fail."""
    if any(isinstance(each, ast.Starred) for each in call.args) or not all(k.arg for k in call.keywords):
        return None
    keywords = {str(each.arg): (each.arg, each.value) for each in call.keywords}
    try:
        return dict(
            inspect.signature(find(V1 + name).value).bind(*enumerate(call.args), **keywords).arguments
        )
    except TypeError:
        return None


def _is_none(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and value.value is None


def _rearranged(given: Given, targets: dict[str, str], signature: inspect.Signature) -> list[Argument] | None:
    """The changes that hand each argument to its target. Those that keep their position stay as they are."""
    order, changes, taken = list(signature.parameters), [], set()
    is_in_place = True
    for old, (key, value) in given.items():
        new = targets[old]
        is_default = (
            _is_none(value) and new and signature.parameters[new].default not in (None, signature.empty)
        )
        if not new or is_default or (_is_none(value) and list(targets.values()).count(new) > 1):
            if not isinstance(value, ast.Constant):
                return None  # dropping it might lose an effect
            changes.append(Argument(key, old, None))
            is_in_place = False
            continue
        if new in taken:
            return None
        taken.add(new)
        is_in_place = is_in_place and isinstance(key, int) and order[key : key + 1] == [new]
        if not is_in_place and key != new:
            changes.append(Argument(key, old, new))
    is_complete = all(
        each.default is not each.empty or name in taken for name, each in signature.parameters.items()
    )
    return changes if is_complete else None


def passed_on(name: Name, call: ast.Call) -> list[Argument] | None:
    """What makes `call` a call of the function's successor, if that can be told from the source."""
    successor, given = support.successor_of(name), _given(name, call)
    if successor is None or given is None:
        return None
    return _rearranged(given, successor.parameters, inspect.signature(successor.function))


def means_the_same(name: Name, call: ast.Call) -> bool:
    """Whether this use of a class that has changed needs nothing of its old form."""
    given = _given(name, call) if name == ("Variable",) else None
    return given is not None and len(call.args) <= 2 and given.keys() <= _VARIABLE_PARAMETERS


def special_call(name: Name, call: ast.Call | None) -> tuple[Name, list[Argument]] | None:
    """The new name and arguments, for the calls that change by more than those."""
    if call is None:
        return None
    if name in _XAVIER and not call.args and all(each.arg in ("seed", "dtype") for each in call.keywords):
        return (*V1, "glorot_uniform_initializer"), []
    if name == ("contrib", "layers", "flatten") and len(call.args) == 1 and not call.keywords:
        return (*V1, "layers", "flatten"), []
    if len(name) == 1 and name[0] in _CASTS and list(_given(name, call) or ()) == ["x"]:
        return ("cast",), [Argument(None, "", "dtype", f"{{tf}}.{_CASTS[name[0]]}")]
    if name == ("nn", "dropout") and (given := _given(name, call)):
        return _dropout(name, given)
    return None


def _dropout(name: Name, given: Given) -> tuple[Name, list[Argument]] | None:
    if ("keep_prob" in given) == ("rate" in given) or any(_is_none(value) for _, value in given.values()):
        return None
    changes = []
    for old, (key, _) in given.items():
        if old == "keep_prob":
            changes.append(Argument(key, old, "rate", "1 - {value}"))
        elif isinstance(key, int) and old != "x":
            changes.append(Argument(key, old, old))
    return name, changes
