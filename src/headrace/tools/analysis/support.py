"""Whether a name works, found by asking the real namespaces. There is no list of supported names."""

from __future__ import annotations

import ast
import dis
import functools
import importlib
import inspect
from types import ModuleType
from typing import Any, NamedTuple

from headrace import _alias
from headrace.compat.v1_parameters import Successor
from headrace.core import errors
from headrace.tf import _left_out
from headrace.tf.compat.v1._successors import places
from headrace.tools.analysis.names import Name, Use

V1: Name = ("compat", "v1")
_PRIVATE = ("compiler", "core", "python")  # packages that do not load their modules on first use


class Lack(NamedTuple):
    """Why a use fails."""

    name: Name  # up to the part at fault
    error: type[Exception]
    message: str


class Found(NamedTuple):
    value: Any
    lack: Lack | None = None


def dotted(name: Name) -> str:
    """A name as users write it."""
    return ".".join(("tf", *(name[2:] if name[:2] == ("compat", "v2") else name)))


def advice_for(name: str) -> str | None:
    """What the error for a missing name or op advises, if it has more to say than for any other."""
    advice = _left_out.advice(name)
    return None if advice == _left_out.advice("") else advice


@functools.cache
def _tensorflow() -> ModuleType:
    _alias.install()  # ours, even where TensorFlow is installed too
    return importlib.import_module("tensorflow")


@functools.cache
def find(name: Name) -> Found:
    """The value of `tf.<name>`. Attributes of other things than modules and classes are taken on trust."""
    if not name:
        return Found(_tensorflow())
    owner = find(name[:-1])
    if owner.lack or not isinstance(owner.value, ModuleType | type):
        return Found(None, owner.lack)
    try:
        return Found(getattr(owner.value, name[-1]))
    except (AttributeError, ImportError) as error:
        if name[0] in _PRIVATE and not find_module(name).lack:
            return find_module(name)  # an attribute once anything has imported it
        return Found(None, _missing(name, AttributeError, str(error)))


@functools.cache
def find_module(name: Name) -> Found:
    """What `import tensorflow.<name>` gives."""
    owner = find_module(name[:-1]) if name else find(())
    try:
        return owner if owner.lack else Found(importlib.import_module(".".join(("tensorflow", *name))))
    except ImportError as error:
        if name[0] in _PRIVATE or find(name).lack:
            return Found(None, _missing(name, ModuleNotFoundError, str(error)))
        source = ".".join(("tensorflow", *name[:-1]))
        message = f"It cannot be imported as a module. Write `from {source} import {name[-1]}`."
        return Found(None, Lack(name, ModuleNotFoundError, message))


def _missing(name: Name, error: type[Exception], said: str) -> Lack:
    if "keras" in name[:3] and name[0] != "python":
        message = "Keras 3 lacks it, here as in TensorFlow 2.16 and later. See Keras's guide to migrating."
    elif said.startswith("headrace does not provide"):
        message = said.partition(". ")[2]
    else:
        message = _left_out.advice(dotted(name))
    return Lack(name, error, message)


def split(name: Name) -> tuple[Name, Name]:
    """A name up to its first part that is not a namespace, and the attributes that follow."""
    size = next((n for n in range(len(name)) if not isinstance(find(name[:n]).value, ModuleType)), len(name))
    return name[:size], name[size:]


def lack_of(use: Use) -> Lack | None:
    """Why a use would fail, if it would."""
    if use.statement is None:
        found = find(use.name)
        return found.lack or call_lack(use.name, use.call)
    if lack := find_module(use.base).lack:
        return lack
    if use.name == use.base or hasattr(find_module(use.base).value, use.name[-1]):
        return None
    lack = find_module(use.name).lack
    return lack and lack._replace(error=ImportError)


def call_lack(name: Name, call: ast.Call | None) -> Lack | None:
    """Why a call of something that exists would fail: it only raises, or takes no such arguments."""
    if call is None:
        return None
    if refusal := _refusal(name):
        return refusal
    if (signature := _signature(name)) is None:
        return None
    positional = [each for each in call.args if not isinstance(each, ast.Starred)]
    try:
        signature.bind_partial(*positional, **{each.arg: each for each in call.keywords if each.arg})
    except TypeError as error:
        return Lack(
            name, TypeError, f"This call fails ({error}). It takes {', '.join(signature.parameters)}."
        )
    return None


def _is_ours(value: Any) -> bool:
    """Our classes may name one of TensorFlow's modules as theirs."""
    is_plain = inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)
    return is_plain and value.__module__.startswith(("headrace.", "tensorflow."))


@functools.cache
def _signature(name: Name) -> inspect.Signature | None:
    try:
        return inspect.signature(find(name).value) if _is_ours(find(name).value) else None
    except ValueError:  # a class whose constructor is built in
        return None


@functools.cache
def _refusal(name: Name) -> Lack | None:
    """The error of a function or class that exists only to raise it."""
    found = find(name).value
    value: Any = found.__self__ if inspect.ismethod(found) else found  # a class method makes an instance
    if not _is_ours(value) or not _only_raises(value.__init__ if inspect.isclass(value) else value):
        return None
    if not inspect.isclass(value) and inspect.isclass(find(name[:-1]).value):
        return None  # an abstract method
    parameters = inspect.signature(value).parameters.values()
    try:
        value(*(None for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD))
    except Exception as error:
        # Some cannot be reached, such as `set_memory_growth` where no GPU is listed.
        if isinstance(error, NotImplementedError | errors.UnimplementedError) or advice_for(dotted(name)):
            return Lack(name, type(error), getattr(error, "message", str(error)))
    return None


def _only_raises(function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    return not any(each.opname.startswith(("RETURN", "JUMP")) for each in dis.get_instructions(function))


def successor_of(name: Name) -> Successor | None:
    """How `tf.compat.v1.<name>` passes its arguments on, if that is all that it does."""
    return getattr(find(V1 + name).value, "successor", None)


@functools.cache
def name_today(name: Name) -> Name | None:
    """Where TensorFlow 1's `name`, or the function that it passes its arguments to, is under `tf` now."""
    if find(V1 + name).lack:
        return None
    successor = successor_of(name)
    value = successor.function if successor else find(V1 + name).value
    own = getattr(value, "__name__", name[-1])
    paths = [".".join(name), *places(".".join(name)), ".".join((*name[:-1], own)), *places(own)]
    if name[1:]:
        paths.append(".".join((next(places(name[0])), *name[1:])))
    for path in paths:
        candidate = tuple(path.removeprefix("compat.v1.").split("."))
        if not find(candidate).lack and find(candidate).value is value:
            # A name that meant something else then would be changed again by a second upgrade.
            then = find(V1 + candidate).value
            if then is value or getattr(successor_of(candidate), "function", None) is value:
                return candidate
    return None
