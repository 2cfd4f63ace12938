"""tf.function: a Python function with a trace for each type of call."""

from __future__ import annotations

import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from headrace.core import nest
from headrace.core.context import context, settings
from headrace.core.spec import TypeSpec
from headrace.core.trackable import Trackable
from headrace.core.variable import variable_creator_scope
from headrace.function import keys, tracing
from headrace.function.autograph.public import check_features
from headrace.function.concrete import MOST_REMEMBERED, ConcreteFunction
from headrace.function.keys import Key, describe_call
from headrace.function.parameters import REQUIRED, Arguments, Parameters


class _InProgress(threading.local):
    def __init__(self) -> None:
        self.traces: list[tuple[TraceCache, Key]] = []


in_progress = _InProgress()
_caches: weakref.WeakSet[TraceCache] = weakref.WeakSet()
_UNBOUND: Any = object()
FIRST_TRACE = "no earlier trace"  # the reason for a trace that is not a retrace


class TraceCache:
    """A function's traces, and which of them served each type of call."""

    def __init__(self) -> None:
        self.traces: dict[Key, ConcreteFunction] = {}
        self.served: dict[Key, ConcreteFunction] = {}
        self.count = 0
        self.family: dict[str, Any] = {}
        self.lock = threading.RLock()
        self._watchers: dict[Key, list[weakref.ref[Any]]] = {}
        _caches.add(self)

    def most_specific(self, key: Key) -> ConcreteFunction | None:
        """The narrowest trace that can serve calls of type `key`."""
        best = self.traces.get(key)
        if best is None:
            for concrete in list(self.traces.values()):
                if keys.fits(key, concrete._key) and (best is None or keys.fits(concrete._key, best._key)):
                    best = concrete
        return best

    def generalized(self, key: Key) -> Key:
        """`key`, widened to cover every earlier trace that it can."""
        for traced in list(self.traces):
            key = keys.common_supertype(key, traced) or key
        return key

    def remember(self, key: Key, concrete: ConcreteFunction) -> None:
        if len(self.served) >= MOST_REMEMBERED:
            self.served.clear()
        self.served[key] = concrete

    def add(self, concrete: ConcreteFunction, objects: list[Any]) -> None:
        """Keep a trace for as long as the objects that its key names by id."""
        key, reference = concrete._key, weakref.ref(self)

        def forget(_: Any) -> None:
            if (cache := reference()) is not None:
                cache.traces.pop(key, None)
                cache._watchers.pop(key, None)
                cache.served.clear()

        self._watchers[key] = [weakref.ref(value, forget) for value in objects]
        self.traces[key] = concrete
        self.served.clear()  # the new trace may be narrower than one that served


def _renew_locks() -> None:
    # A thread that was tracing does not exist in a forked child, so it would never release its lock.
    for cache in _caches:
        cache.lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


class Function(Trackable):
    """What `tf.function` returns. A call runs the trace that fits its arguments, made on first need.

    As a method it has a state for each instance. Each lookup gives a new object on that state which,
    like a bound method, keeps the instance alive; the state itself does not.
    """

    __slots__ = ("_instance",)

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Any = None,
        autograph: bool = True,
        reduce_retracing: bool = False,
        jit_compile: bool | None = None,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"tf.function needs something callable, not {python_function!r}.")
        self._instance = _UNBOUND
        self.__name__ = _name_of(python_function)
        functools.update_wrapper(self, python_function, updated=())
        self._function = python_function
        self.input_signature = None if input_signature is None else _checked_signature(input_signature)
        self._autograph, self._reduce_retracing, self._jit_compile = autograph, reduce_retracing, jit_compile
        self._reset()
        if input_signature is not None and not _may_become_method(python_function):
            self._signature_call()

    def _reset(self) -> None:
        self._parameters = Parameters.of(self.__name__, self.python_function)
        self._cache = TraceCache()
        self._instance_states: dict[int, dict[str, Any]] = {}

    @property
    def python_function(self) -> Callable[..., Any]:
        """The function that was decorated, bound if this is a method."""
        return self._function if self._instance is _UNBOUND else MethodType(self._function, self._instance)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.python_function)

    def __get__(self, instance: Any, owner: type | None = None) -> Function:
        if instance is None or self._instance is not _UNBOUND or isinstance(self._function, MethodType):
            return self
        method = object.__new__(type(self))
        method._instance = instance
        state = self._instance_states.get(id(instance))
        method.__dict__ = self._new_state(method) if state is None else state
        return method

    def _new_state(self, method: Function) -> dict[str, Any]:
        vars(method).update(vars(self))
        method._reset()
        instance, states = method._instance, self._instance_states
        try:
            weakref.finalize(instance, states.pop, id(instance), None).atexit = False
        except TypeError:
            method._kept_alive = instance  # type: ignore[attr-defined]  # or another could get its id
        return states.setdefault(id(instance), vars(method))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and vars(self) is vars(other)

    def __hash__(self) -> int:
        return id(vars(self))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Copies and pickles start with no traces."""
        if self._instance is not _UNBOUND:
            return getattr, (self._instance, self.__name__)
        name = getattr(self, "__qualname__", "")
        if getattr(self._function, "__globals__", {}).get(name) is self:
            return name
        options = self.input_signature, self._autograph, self._reduce_retracing, self._jit_compile
        return type(self), (self._function, *options)

    def __repr__(self) -> str:
        return f"<tf.function {self.__name__} at {hash(self):#x}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if settings.run_eagerly:
            return self.python_function(*args, **kwargs)
        concrete, tensors = self._bind(args, kwargs)
        return concrete._call_flat(tensors)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[ConcreteFunction, list[Any]]:
        """The trace that serves a call, and the tensors to pass to it."""
        if kwargs or len(args) != self._parameters.plain_count:
            args, kwargs = self._parameters.bind(args, kwargs)
        key, tensors = describe_call(args, kwargs)
        if context.place is not None:
            key = _placed(key)
        concrete = self._cache.served.get(key)
        if concrete is None:
            keys.refuse_specs(self.__name__, tensors)
            with self._cache.lock:
                concrete, tensors = self._resolve((args, kwargs), key, tensors)
                if concrete._key in self._cache.traces and keys.fits(key, concrete._key):
                    self._cache.remember(key, concrete)
        return concrete, tensors

    def _resolve(self, call: Arguments, key: Key, tensors: list[Any]) -> tuple[ConcreteFunction, list[Any]]:
        if self.input_signature is None:
            return self._cache.most_specific(key) or self._add_trace(call, key, tensors), tensors
        if self._instance is _UNBOUND and self._parameters.positional[:1] == [("self", REQUIRED)]:
            (instance, *args), kwargs = call  # a method called through its class
            return self.__get__(instance)._bind(tuple(args), kwargs)
        declared = self._signature_call()
        entries = dict(self._parameters.named(*declared))
        tensors = keys.conform_call(self.__name__, entries, dict(self._parameters.named(*call)))
        key = _placed(describe_call(*declared)[0])
        return self._cache.traces.get(key) or self._add_trace(declared, key, tensors), tensors

    def _signature_call(self) -> Arguments:
        """The input signature as a canonical call."""
        try:
            return self._parameters.bind(self.input_signature or (), {})
        except TypeError as error:
            raise TypeError(f"input_signature does not match the parameters: {error}") from None

    def _add_trace(self, call: Arguments, key: Key, tensors: list[Any]) -> ConcreteFunction:
        cache = self._cache
        if self._reduce_retracing:
            key = cache.generalized(key)
        if any(busy is cache and busy_key == key for busy, busy_key in in_progress.traces):
            raise RecursionError(
                f"{self.__name__}() calls itself with arguments of the same types, so tracing it would never "
                "end. Recursion can depend only on Python values; for tensors, use a loop."
            )
        examples = [] if any(isinstance(tensor, TypeSpec) for tensor in tensors) else tensors
        graph, objects, created = self._trace(call, key, examples if cache.count == 0 else None)
        if created:  # this graph is of the first call only, so trace what later calls do
            graph, objects, _ = self._trace(call, key, None)
        graph.family = cache.family
        concrete = ConcreteFunction(graph, self._parameters, key)
        concrete.trace_reason = _why_traced(concrete, list(cache.traces.values()))
        if graph.is_closed:
            cache.add(concrete, objects)
        return concrete

    def _trace(
        self, call: Arguments, key: Key, first_values: list[Any] | None
    ) -> tuple[tracing.FuncGraph, list[Any], bool]:
        """Trace once, and also say whether that created variables, which needs `first_values`."""
        created = False
        traces = in_progress.traces
        depth = len(traces) + 1

        def watch(create: Callable[..., Any], **kwargs: Any) -> Any:
            nonlocal created
            if len(traces) == depth:  # a function that this one calls answers for its own variables
                if first_values is None:
                    raise ValueError(
                        f"{self.__name__}() creates a tf.Variable after its first trace. A tf.function may "
                        "create variables only once: create them outside, or keep them and reuse them."
                    )
                created = True
            return create(**kwargs)

        traces.append((self._cache, key))
        try:
            with variable_creator_scope(watch):
                graph, objects = tracing.trace(
                    self._traceable(), self._parameters, call, key, first_values or []
                )
        finally:
            traces.pop()
        self._cache.count += 1
        return graph, objects, created

    def _traceable(self) -> Callable[..., Any]:
        if not self._autograph:
            return self.python_function
        from headrace.function.autograph.conversion import call_converted

        return functools.partial(call_converted, self.python_function)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, among which specs may stand for tensors."""
        if self.input_signature is not None and not args and not kwargs:
            args = self.input_signature
        call = self._parameters.bind(args, kwargs)
        key, tensors = describe_call(*call)
        with self._cache.lock:
            return self._resolve(call, _placed(key), tensors)[0]

    def experimental_get_tracing_count(self) -> int:
        """How often the Python function has been traced."""
        return self._cache.count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """The signature of each trace."""
        texts = [
            concrete.pretty_printed_signature(verbose) for concrete in self._list_all_concrete_functions()
        ]
        return ("\n\n" if verbose else "\n").join(texts)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        traces = [] if save_type == "checkpoint" else self._list_all_concrete_functions()
        return {f"trace_{number}": concrete for number, concrete in enumerate(traces)}

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        if self.input_signature is not None:
            self.get_concrete_function()
        return list(self._cache.traces.values())


def _placed(key: Key) -> Key:
    return key if context.place is None else (*key, (keys.PLACE, context.place))


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _may_become_method(function: Any) -> bool:
    scopes = getattr(function, "__qualname__", "").split(".")
    return inspect.isfunction(function) and (
        scopes[-2:-1] not in ([], ["<locals>"]) or function.__code__.co_varnames[:1] == ("self",)
    )


def _checked_signature(signature: Any) -> tuple[Any, ...]:
    if not isinstance(signature, list | tuple):
        raise TypeError(
            f"input_signature must be a list or tuple with an entry per argument, not {signature!r}."
        )
    for leaf in nest.flatten(signature):
        if not isinstance(leaf, TypeSpec):
            raise TypeError(f"input_signature may hold only specs such as tf.TensorSpec, not {leaf!r}.")
    return tuple(signature)


def _why_traced(concrete: ConcreteFunction, earlier: list[ConcreteFunction]) -> str:
    if not earlier:
        return FIRST_TRACE
    before, now = earlier[-1]._argument_types(), concrete._argument_types()
    changes = [
        f"`{name}` was {before.get(name, 'absent')} and is {now.get(name, 'absent')}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    return "; ".join(changes) or "an argument is another object"


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
) -> Any:
    """Compile a Python function of tensors. Use it as `@tf.function` or `@tf.function(...)`.

    The function is traced once for each combination of tensor dtypes, shapes and Python values.

    Args:
      func: the function, method or other callable.
      input_signature: a spec for each argument. One trace then serves all calls, which must fit it.
      autograph: whether `if`, `while` and `for` on tensors become graph control flow.
      jit_compile: accepted either way, as every function is compiled. So is `experimental_compile`.
      reduce_retracing: trace with unknown dimensions where shapes have varied. So does
        `experimental_relax_shapes`.
      experimental_implements: a hint for TensorFlow's own converters, as is `experimental_attributes`.
      experimental_autograph_options: optional AutoGraph features. LISTS and ALL are refused.
      experimental_follow_type_hints: has no effect, as in TensorFlow.

    >>> total = tf.function(lambda x: tf.reduce_sum(x * x))
    >>> total(tf.constant([3.0, 4.0])).numpy()
    np.float32(25.0)
    """
    check_features(experimental_autograph_options)
    decorate = functools.partial(
        Function,
        input_signature=input_signature,
        autograph=autograph,
        reduce_retracing=bool(reduce_retracing or experimental_relax_shapes),
        jit_compile=experimental_compile if jit_compile is None else jit_compile,
    )
    return decorate if func is None else decorate(func)
