"""Python control flow on tensors, against TensorFlow and against Python itself."""

import contextlib
import functools
import importlib.util
import itertools
import os
import time
import traceback

import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

PROGRAMS = []


def program(function):
    """Marks a function of one integer that must give the same converted as it does in Python."""
    PROGRAMS.append(function)
    return function


@program
def branches(n):
    if n > 4:
        y = n * 2
        scratch = 1.5
    elif n > 1 and n != 3:
        y = -n
        scratch = "other"  # noqa: F841
    else:
        y = 0
    return y + (1 if not n > 2 or n == 5 else 2)


@program
def early_returns(n):
    if n > 1:
        if n > 4:
            return 100
        y = n
    else:
        y = 7
    with contextlib.nullcontext():
        for i in range(n):
            if i == 2:
                return y * 10
        return y


@program
def break_and_continue(n):
    total = 0
    for i in range(n * 2):
        if i % 2 == 0:
            if i > 2:
                continue
            step = 5
        else:
            step = 1
        j = 0
        while True:
            j += 1
            if j > i:
                break
        if total > 20:
            break
        total += j + step
    return total


@program
def loop_else(n):
    for i in range(n):
        if i == 3:
            found = 1
            break
    else:
        found = 0
    return found


@program
def while_else(n):
    k = 0
    while k < n:
        k += 1
        if k == 4:
            break
    else:
        k = -k
    return k


@program
def python_loop_left_by_a_tensor(n):
    total = 0
    for i in [1, 2, 3, 4]:
        if i > n:
            break
        total += i
    for i in range(3):
        if i == n:
            return -i
    return total


@program
def endless_loop_with_return(n):
    k = 1
    while True:
        if k > n:
            return k
        k *= 2


@program
def walrus(n):
    total = 0
    while (left := n - total) > 1:
        total += left // 2
        if total == 3:
            break
    if (half := n // 2) > 1:
        total += half
    return total + left


@program
def handlers(n):
    y = 0
    if n > 2:
        try:
            y = n
            raise KeyError(3)
        except KeyError as error:
            y += error.args[0]
        finally:
            y += 1
    try:
        if n == 1:
            return -1
    except KeyError:
        pass
    else:
        y += 100
    return y


@program
def matches(n):
    match {"scale": 3}:
        case {"scale": int(scale), **others} if not others:
            if n > 2:
                return n * scale
        case _:
            return -1
    return 0


@program
def closures(n):
    y: int = 0

    def current():
        return y

    for i in range(n):
        y: int = i + 1
    return current() + sum([k for k in range(3) if k]) + (lambda z: z if z > 2 else 0)(n)


@program
def attributes_and_items(n):
    class Box:
        value = 0

    box, table, row = Box(), {"k": 0}, [0, 0]
    for i in range(n):
        box.value += i
        if 0 < i < 3:
            table["k"] += 1
            row[-1] = i
    return box.value + table["k"] * 10 + row[1] * 100


@program
def builtin_functions(n):
    backward = 0
    for i in range(n, 2, -1):
        backward += i
    for i in range(4, n):
        backward -= i
    return max(n, 2) + min([n, 3, 4]) + abs(-n) + int(float(n) / 2) + backward


class Base:
    def scale(self, n):
        return n if n > 2 else -n


class Derived(Base):
    __offset = 5

    def __call__(self, n, extra=1, *, more=2):
        if n > 0:
            return super().scale(n) + self.__offset + extra + more
        return 0


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@logged
def clipped(n):
    return 3 if n > 3 else n


PICKS = [
    lambda n: 1 if n > 1 else 0,
    lambda n: 10 if n > 2 else 0,
    (lambda k: lambda n: k if n > 3 else 0)(7),
]


@program
def callees(n):
    return Derived()(n) + functools.partial(Derived(), extra=3)(n) + clipped(n) + sum(f(n) for f in PICKS)


@pytest.mark.parametrize("function", PROGRAMS)
def test_same_as_python(function):
    compiled, converted = tf.function(function), tf.autograph.to_graph(function)
    for n in range(7):
        assert int(compiled(tf.constant(n))) == converted(n) == function(n), n
    assert compiled.experimental_get_tracing_count() == 1


@same_as_tensorflow
def test_loops_over_tensors(tf):
    @tf.function(input_signature=[tf.TensorSpec([None, 2])])
    def function(rows):
        total, items = tf.zeros(2), tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for row in rows:
            total += row
            items = items.write(items.size(), total)
        for x in tf.range(0.0, 1.0, 0.25):
            total += x
        for i in tf.range(len(rows), 0, -2):
            last = i
        return total, items.stack(), last

    return function([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), outcome(function, tf.zeros([0, 2]))


def test_enumerate_and_zip():
    @tf.function
    def function(a, b):
        total = 0
        for i, (x, y) in enumerate(zip(a, b), 1):
            total += i * x * y
        return total

    assert function(tf.constant([1, 2, 3]), tf.constant([10, 20])) == 90


@same_as_tensorflow
def test_callbacks_are_converted(tf):
    return tf.function(lambda x: tf.map_fn(clipped, x))(tf.constant([1, 5]))


def test_enumerating_a_captured_tensor_counts_in_python():
    rows, scales = tf.constant([1, 2]), [10, 100]
    assert tf.function(lambda: [scales[i] * row for i, row in enumerate(rows)])() == [10, 200]


@same_as_tensorflow
def test_loop_options(tf):
    @tf.function
    def function(n):
        grown = tf.zeros([0])
        for _ in tf.range(n):
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(grown, tf.TensorShape([None]))], maximum_iterations=3
            )
            grown = tf.concat([grown, [1.0]], 0)
        return grown

    return function(tf.constant(2)), function(tf.constant(5))


@same_as_tensorflow
def test_effects_and_gradients(tf):
    asked, weight = tf.Variable(0), tf.Variable(2.0)

    @tf.function
    def function(x, n):
        while asked.assign_add(1) < 3:
            pass
        with tf.GradientTape() as tape:
            for i in tf.range(n):
                x = x * weight if i % 2 == 0 else x + weight
        return x, tape.gradient(x, weight)

    return function(tf.constant(1.5), tf.constant(3)), asked


def test_returning_from_a_loop_with_unknown_shapes_and_gradients():
    def halve(x):
        for _ in tf.range(10):
            if tf.reduce_max(x) < 1:
                return {"y": x * x}
            x = x / 2
        return {"y": x}

    compiled = tf.function(halve, input_signature=[tf.TensorSpec([None])])
    for x in tf.constant([3.0, 1.0]), tf.constant([4096.0]), tf.constant([0.5, 0.25, 0.0]):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            found, expected = compiled(x)["y"], halve(x)["y"]
        assert compiled(x)["y"].numpy().tolist() == expected.numpy().tolist()
        assert tape.gradient(found, x).numpy().tolist() == tape.gradient(expected, x).numpy().tolist()


@same_as_tensorflow
def test_composites_in_branches(tf):
    @tf.function
    def function(n):
        items = tf.TensorArray(tf.int32, 0, dynamic_size=True)
        for i in tf.range(n):
            if i % 2 == 1:
                continue
            items = items.write(items.size(), i)
        return items.stack()

    return function(tf.constant(5))


@same_as_tensorflow
def test_mistakes(tf):
    def one_branch(x):
        if x > 0:
            y = x
        return y

    def dtypes_differ(x):
        return x if x > 0 else tf.constant(1.0)

    def structures_differ(x):
        if x > 0:
            y = x, x
        else:
            y = x
        return y

    def missing_return(x):
        if x > 0:
            return x

    def not_bool(x):
        if x:
            x += 1
        return x

    def not_scalar(x):
        while tf.stack([x, x]) > 0:
            x -= 1
        return x

    def dtype_changes(x):
        total = 0
        for _ in tf.range(x):
            total = tf.cast(total, tf.float32)
        return total

    def shape_changes(x):
        y = tf.zeros(1)
        for _ in tf.range(x):
            y = tf.concat([y, y], 0)
        return y

    def leaks(x):
        items = []
        for i in tf.range(x):
            items.append(i)
        return items[0] + 1

    @tf.autograph.experimental.do_not_convert
    def unconverted(x):
        return 1 if x > 0 else 0

    functions = [one_branch, dtypes_differ, structures_differ, missing_return, not_bool, not_scalar]
    functions += [dtype_changes, shape_changes, unconverted]
    results = {f.__name__: outcome(tf.function(f), tf.constant(2)) for f in functions}
    results["leaks"] = hasattr(outcome(tf.function(leaks), tf.constant(2)), "classes")
    return results, outcome(tf.function(one_branch, autograph=False), tf.constant(2))


def test_a_counted_loop_has_no_range_tensor():
    @tf.function
    def function(x):
        for _ in tf.range(5):
            x *= 2.0
        return x

    graph = function.get_concrete_function(tf.TensorSpec([])).graph
    assert "Range" not in [node.type for node in graph.live_nodes()]
    assert function(tf.constant(1.0)) == 32.0


def test_assert():
    @tf.function
    def function(x):
        assert x > 0, "must be positive"
        return x

    plain = {}
    exec(compile("def checked(x):\n assert x > 0", "<string>", "exec"), plain)
    assert function(tf.constant(1)) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be positive"):
        function(tf.constant(0))
    with pytest.raises(TypeError, match="source"):
        tf.function(plain["checked"])(tf.constant(1))


def test_errors_keep_their_class_and_line():
    class Custom(Exception):
        pass

    def function(x):
        for i in tf.range(x):
            if i > 1:
                raise Custom("here")

    with pytest.raises(Custom) as caught:
        tf.function(function)(tf.constant(3))
    frame = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (frame.filename, frame.line) == (__file__, 'raise Custom("here")')


def test_what_cannot_be_converted_is_refused():
    def walrus_in_and(x):
        y = 0
        if x > 0 and (y := x) > 1:
            pass
        return y

    def endless(x):
        for i in itertools.count():
            if x < i:
                break

    def stale_closure(x):
        readers, y = [], 0
        readers.append(lambda: y)
        if x > 0:
            y = 1
        return readers[0]()

    assert tf.function(walrus_in_and)(3) == 3
    for function, error in (
        (walrus_in_and, TypeError),
        (endless, NotImplementedError),
        (stale_closure, NameError),
    ):
        with pytest.raises(error):
            tf.function(function)(tf.constant(3))


def test_functions_that_need_their_own_frame():
    def generate(n):
        yield from range(n)

    def function(n):
        k = 5
        if n:
            return sum(generate(n)) + locals()["k"] + eval("k")

    assert tf.function(function)(3) == 13


def test_edited_source_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return abs(x) + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text("def f(x):\n    return abs(x) - 1\n")
    os.utime(path, (time.time() + 1,) * 2)
    assert tf.function(module.f)(tf.constant(5)) == 6


def test_to_code():
    assert "ag__.if_(n > 4" in tf.autograph.to_code(branches)
    with pytest.raises(ValueError, match="python_function"):
        tf.autograph.to_code(tf.function(branches))
    with pytest.raises(NotImplementedError, match="TensorArray"):
        tf.function(branches, experimental_autograph_options=tf.autograph.experimental.Feature.LISTS)
