"""When tf.function traces, what it accepts and what it returns."""

import collections
import copy
import dataclasses
import functools
import gc
import os
import pickle
import signal
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

Pair = collections.namedtuple("Pair", "first second")


class Plain:
    pass


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: int


def traces(tf, *values, **options):
    function = tf.function(lambda x: 1, **options)
    counts = []
    for value in values:
        function(value)
        counts.append(function.experimental_get_tracing_count())
    return counts


@same_as_tensorflow
def test_what_causes_a_trace(tf):
    a, b, one = Plain(), Plain(), Frozen(1)
    x = tf.constant(1.0)
    return {
        "tensors": traces(tf, x, tf.constant(2.0), tf.constant(1), tf.constant([1.0]), x),
        "numpy": traces(tf, x, np.float32(3), np.ones(2), np.zeros(2), np.float64(1), np.float64(2)),
        "python": traces(tf, 1, 2, 1, "a", None, float("nan"), float("nan")),
        "nests": traces(tf, [x], (x,), [x], [x, x], [[x], x], [[x, x]], Pair(x, x), Pair(x, x)),
        "dicts": traces(tf, {"a": x, "b": 1}, {"b": 1, "a": x}, {"a": x, "b": 2}, {"a": x, "c": 2}),
        "objects": traces(tf, a, b, a, one, Frozen(1), Frozen(2), tf.float32, tf.float32),
        "unhashable": outcome(traces, tf, {1}),
        "slices": traces(tf, *[tf.IndexedSlices(tf.ones([n, 2]), tf.range(n)) for n in (1, 2)]),
    }


def test_equal_values_of_different_types_are_traced_apart():
    identity = tf.function(lambda x: x)
    assert [identity(value).dtype for value in (1, 1.0, True)] == [tf.int32, tf.float32, tf.bool]
    assert [np.signbit(identity(value).numpy()) for value in (0.0, -0.0)] == [False, True]


@same_as_tensorflow
def test_reduce_retracing(tf):
    seen = []
    function = tf.function(lambda x: seen.append(x.shape), reduce_retracing=True)
    for shape in [2, 3], [2, 3], [4, 3], [5, 3], [4, 5], [1], []:
        function(tf.ones(shape))
    return seen


@same_as_tensorflow
def test_dispatch_to_the_most_specific_trace(tf):
    function = tf.function(lambda x: str(x.shape))
    function.get_concrete_function(tf.TensorSpec([1, None]))
    function.get_concrete_function(tf.TensorSpec([None, None]))
    return [function(tf.ones(shape)) for shape in ([1, 2], [2, 2], [2])]


@same_as_tensorflow
def test_binding(tf):
    @tf.function
    def function(a, b=2.0, *rest, k=3.0, **named):
        return a + b + sum(rest) + k + sum(named.values())

    x = tf.constant(1.0)
    results = [function(x), function(x, 2.0), function(a=x, k=3.0), function(b=2.0, a=x)]
    results.append(function.experimental_get_tracing_count())
    results += [function(x, x, x, x), function(x, z=x, y=2 * x), function(x, y=3 * x, z=x)]
    plain = tf.function(lambda a, *, k: a)
    wrong = [outcome(plain, x), outcome(plain, k=1), outcome(plain, x, x, k=1), outcome(plain, x, a=x, k=1)]
    return results, wrong, outcome(plain, x, k=1, j=2), tf.function(functools.partial(function, b=x))(x)


@same_as_tensorflow
def test_results(tf):
    v = tf.Variable([1.0, 2.0])
    nested = {"z": Pair(1, 2.5), "a": [None, "text", (np.ones(2),)], "v": v, "s": tf.TensorShape([2])}
    result = tf.function(lambda: nested)()
    v.assign([5.0, 6.0])
    slices = tf.function(lambda s: [s, 1])(tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3])))
    return result, list(result), slices, tf.function(lambda: None)(), outcome(tf.function(Plain))


@same_as_tensorflow
def test_input_signature(tf):
    function = tf.function(lambda x, y=2: x * y, input_signature=[tf.TensorSpec([None])])
    good = [tf.ones(1), tf.ones(3), [1, 2], np.ones(2), tf.Variable([3.0])]
    bad = [tf.constant([1]), tf.ones([1, 1]), "text", None]
    nested = tf.function(lambda d: d["a"] + d["b"][0], [{"a": tf.TensorSpec([]), "b": [tf.TensorSpec([])]}])
    return {
        "calls": [outcome(function, value) for value in good + bad],
        "default": [outcome(function, tf.ones(1), y) for y in (2, 3)],
        "count": function.experimental_get_tracing_count(),
        "signature": function.get_concrete_function(tf.TensorSpec([3])).structured_input_signature,
        "from a graph": tf.function(lambda x: function(x), [tf.TensorSpec(None)])([1.0]),
        "nested": [outcome(nested, d) for d in ({"a": 1.0, "b": [2]}, {"a": 1.0, "c": [2]}, {"a": 1.0})],
        "wrong": [
            outcome(lambda: tf.function(lambda x: x, input_signature=signature) and None)
            for signature in ([], [tf.TensorSpec([])] * 2, [3], tf.TensorSpec([]))
        ],
    }


@same_as_tensorflow
def test_concrete_function(tf):
    v, frozen = tf.Variable(2.0), tf.Variable(1.0, trainable=False)
    function = tf.function(lambda x, n: {"y": x * v * n + frozen, "none": None})
    concrete = function.get_concrete_function(tf.TensorSpec([None], name="rows"), 3)
    x = tf.ones(2)
    plain = tf.function(lambda x, n: [x, {"k": 1}]).get_concrete_function(x, "a")
    return {
        "signature": concrete.structured_input_signature,
        "shapes": concrete.output_shapes,
        "dtypes": concrete.output_dtypes,
        "inputs": [t.dtype for t in concrete.inputs],
        "names": [concrete.inputs[0].name, concrete.outputs[0].name, concrete.graph.name],
        "counts": [len(concrete.variables), len(concrete.trainable_variables), len(concrete.captured_inputs)],
        "calls": [concrete(x), concrete(x, 3), concrete(x=x, n=3), concrete(rows=x), concrete([1.0], 3)],
        "wrong": [outcome(concrete, *args) for args in [(), (x, 4), (tf.constant([1]),)]],
        "text": [plain.pretty_printed_signature(), plain.pretty_printed_signature(False)],
    }


def test_concrete_function_refuses_another_shape():
    concrete = tf.function(lambda x: x).get_concrete_function(tf.TensorSpec([2]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"shape \(2,\).*shape \(3,\)"):
        concrete(tf.ones(3))


@same_as_tensorflow
def test_creating_variables(tf):
    class Lazy(tf.Module):
        total = None

        @tf.function
        def __call__(self, x):
            if self.total is None:
                self.total = tf.Variable(x * 10)
            return self.total.assign_add(x)

    first, second, inner = Lazy(), Lazy(), Lazy()
    x = tf.constant(1.0)
    results = [first(x), first(x), second(2 * x), first.__call__.experimental_get_tracing_count()]
    first.total = None
    outer = tf.function(lambda: inner(tf.constant(3.0)))

    def lifted():
        with tf.init_scope():
            return tf.Variable(1.0)

    always = [outcome(tf.function(function)) for function in (lambda: tf.Variable(1.0), lifted)]
    return results, outcome(first, tf.ones(1)), outer(), outer.experimental_get_tracing_count(), always


@same_as_tensorflow
def test_variables_as_arguments(tf):
    add = tf.function(lambda a, b: (a.assign_add(1.0), b.assign_add(10.0))[1])
    u, v = tf.Variable(0.0), tf.Variable(100.0)
    return add(u, v), add(v, u), add(u, u), u, v


@same_as_tensorflow
def test_nesting_and_closures(tf):
    @tf.function
    def outer(x):
        inner = tf.function(lambda y: x * y)
        return inner(x) + inner(2.0)

    @tf.function
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    return outer(tf.constant(3.0)), factorial(4), outcome(tf.function(lambda items: items.append(1)), [1])


@same_as_tensorflow
def test_running_eagerly(tf):
    seen = []
    function = tf.function(lambda x: seen.append(tf.executing_eagerly()))
    tf.config.run_functions_eagerly(True)
    try:
        function(1), function(1)
    finally:
        tf.config.run_functions_eagerly(False)
    function(1), function(1)
    return seen


@same_as_tensorflow
def test_own_tracing_type(tf):
    class Parity(tf.types.experimental.TraceType):
        def __init__(self, number):
            self.odd = number.value % 2

        def is_subtype_of(self, other):
            return self == other

        def most_specific_common_supertype(self, others):
            return self if all(self == other for other in others) else None

        def placeholder_value(self, placeholder_context):
            return self.odd

        def __eq__(self, other):
            return isinstance(other, Parity) and self.odd == other.odd

        def __hash__(self):
            return self.odd

    class Number:
        def __init__(self, value):
            self.value = value

        def __tf_tracing_type__(self, context):
            return Parity(self)

    function = tf.function(lambda odd: odd)
    return [function(Number(n)) for n in (1, 3, 4)], function.experimental_get_tracing_count()


class Scaler(tf.Module):
    def __init__(self, scale):
        self.scale = tf.Variable(scale)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def apply(self, x):
        """Scales."""
        return x * self.scale


def test_methods_keep_no_instance_alive():
    assert Scaler(3.0).apply(2.0) == 6.0
    scaler = Scaler(2.0)
    assert scaler.apply(2.0) == 4.0
    assert scaler.apply == scaler.apply != Scaler(1.0).apply
    assert (scaler.apply.__name__, scaler.apply.__doc__) == ("apply", "Scales.")
    reference = weakref.ref(scaler)
    del scaler
    gc.collect()
    assert reference() is None
    assert not Scaler.apply._instance_states


def test_a_method_can_be_called_through_its_class():
    assert Scaler.apply(Scaler(3.0), 2.0) == 6.0


def test_a_trace_goes_with_the_object_that_it_was_made_for():
    function = tf.function(lambda holder: holder.value)
    for value in range(20):  # new objects reuse the ids of dead ones
        holder = Plain()
        holder.value = value
        assert function(holder) == value
        del holder
    assert not function._list_all_concrete_functions()


@tf.function
def double(x):
    return x * 2


def test_copies_and_pickles():
    assert pickle.loads(pickle.dumps(double)) is double
    scaler = Scaler(2.0)
    scaler.step = tf.function(scaler.apply)
    scaler.step(1.0)
    twin = copy.deepcopy(scaler)
    twin.scale.assign(5.0)
    assert (twin.step(1.0), twin.apply(1.0), scaler.step(1.0)) == (5.0, 5.0, 2.0)


def test_threads_share_one_trace():
    function = tf.function(lambda x: x + 1)
    start, results = threading.Barrier(4), {}

    def work(n):
        start.wait()
        results[n] = int(function(tf.constant(n)))

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {0: 1, 1: 2, 2: 3, 3: 4}
    assert function.experimental_get_tracing_count() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_traces():
    entered, forked, parent = threading.Event(), threading.Event(), os.getpid()

    @tf.function(autograph=False)
    def function():
        entered.set()
        if os.getpid() == parent:
            forked.wait()
        return 7

    thread = threading.Thread(target=function)
    thread.start()
    entered.wait()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(20)
            os._exit(int(function()))
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_endless_recursion_is_named():
    @tf.function
    def countdown(n):
        return countdown(n - 1) if n > 0 else 0

    with pytest.raises(RecursionError, match="calls itself"):
        countdown(tf.constant(3))


def test_a_leaked_tensor_or_a_spec_is_no_argument():
    leaked = []
    tf.function(leaked.append)(tf.ones(1))
    with pytest.raises(TypeError, match="out of scope"):
        double(leaked[0])
    double(tf.ones(1))
    with pytest.raises(ValueError, match="get_concrete_function"):
        double(tf.TensorSpec([1]))


def test_each_trace_remembers_its_reason():
    function = tf.function(lambda x, training: x)
    function(tf.ones(1), False)
    reason = function.get_concrete_function(tf.ones(1), True).trace_reason
    assert reason == "`training` was Literal[False] and is Literal[True]"


@same_as_tensorflow
def test_gradients_through_a_call(tf):
    v, table = tf.Variable(3.0), tf.Variable(tf.ones([3, 2]))
    function = tf.function(lambda x, n: (x**3 * v, x, n + 1, tf.gather(table, [n])))
    x = tf.constant(2.0)
    results = []
    for _ in range(2):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape(persistent=True) as inner:
                inner.watch(x)
                y, same, _, rows = function(x, tf.constant(1))
            v.assign_add(1.0)  # the gradient uses the value that was read
            dx, dv = inner.gradient(y, [x, v])
        results += [dx, dv, outer.gradient(dx, [x, v]), inner.gradient(same, x)]
        results.append(tf.convert_to_tensor(inner.gradient(rows, table)))
    with tf.autodiff.ForwardAccumulator(x, tf.constant(1.0)) as accumulator:
        y = function(x, tf.constant(1))[0]
    return results, accumulator.jvp(y)
