"""Branches, loops, tensor arrays, callbacks and assertions, eagerly and traced, against TensorFlow."""

import collections
import functools
import pickle
import sys

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

Pair = collections.namedtuple("Pair", "left right")


def when_traced(tf, function):
    """The static shapes and the values of a traced function's results."""
    static = []

    def body():
        result = function()
        if isinstance(result, tf.Operation):
            return None
        static.extend(getattr(leaf, "shape", None) for leaf in tf.nest.flatten(result))
        return result

    return outcome(lambda: [tf.function(body, autograph=False)(), static])


def both_ways(tf, cases):
    return {name: [outcome(case), when_traced(tf, case)] for name, case in cases.items()}


@same_as_tensorflow
def test_branches(tf):
    c, yes, five = tf.constant, tf.Variable(True), tf.Variable(5)
    slices = lambda n: tf.IndexedSlices(tf.ones([n, 2]), tf.range(n), c([4, 2]))
    options = [lambda: c(1), lambda: c(2)]
    return both_ways(
        tf,
        {
            "constants": lambda: tf.cond(yes, lambda: 1, lambda: 2),
            "python predicate": lambda: tf.cond(True, lambda: 1, lambda: 2),
            "one element": lambda: tf.cond(c([False]), *options),
            "nested": lambda: tf.cond(
                ~yes, lambda: {"a": Pair(c(1), None)}, lambda: {"a": Pair(five + 1, None)}
            ),
            "shapes": lambda: tf.cond(yes, lambda: tf.ones([2, 3]), lambda: tf.ones([4, 3])),
            "composite": lambda: tf.cond(yes, lambda: slices(1), lambda: slices(2)).values,
            "ops": lambda: tf.cond(yes, tf.no_op, tf.group),
            "dtypes": lambda: tf.cond(yes, lambda: c(1), lambda: c(2.0)),
            "containers": lambda: tf.cond(yes, lambda: (c(1), 2), lambda: [c(2), 3]),
            "None": lambda: tf.cond(yes, lambda: (c(1), None), lambda: (c(2), c(1))),
            "not callable": lambda: tf.cond(yes, 1, 2),
            "switch": lambda: [tf.switch_case(five - n, options) for n in (0, 5, 6)],
            "switch default": lambda: tf.switch_case(five + 0, dict(enumerate(options)), lambda: c(7)),
            "switch gap": lambda: tf.switch_case(c(1), {0: options[0], 2: options[1]}),
            "switch int": lambda: tf.switch_case(1, options),
            "case": lambda: tf.case([(~yes, options[0]), (yes & yes, options[1])], lambda: c(3)),
            "case of one item": lambda: tf.case([(yes & yes, lambda: [c(1)])], lambda: [c(2)]),
            "no case": lambda: tf.case([(~yes, options[0]), (~yes, options[1])]),
            "tuple": lambda: tf.tuple([c(1), None]),
        },
    )


def test_exclusive_cases():
    yes = tf.constant(True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than one"):
        tf.case([(yes, lambda: 1), (yes, lambda: 2)], exclusive=True)


@same_as_tensorflow
def test_loops(tf):
    c, vector, scalar = tf.constant, tf.TensorShape([None]), tf.TensorShape([])

    def thrice(step, start, **options):
        return tf.while_loop(lambda i, x: i < 3, lambda i, x: [i + 1, step(x)], [0, start], **options)

    def with_effects():
        with tf.init_scope():
            total.assign(0)
        tf.while_loop(lambda i: total.assign_add(10) < 25, lambda i: [i + total.assign_add(1)], [0])
        return total + 0

    total, double = tf.Variable(0), lambda x: tf.concat([x, x], 0)
    return both_ways(
        tf,
        {
            "single": lambda: tf.while_loop(lambda i: i < 3, lambda i: i + 1, [0]),
            "nested": lambda: thrice(lambda x: {"p": Pair(x["p"].right, x["p"].left)}, {"p": Pair(1.0, 2.0)}),
            "limit": lambda: thrice(lambda x: x * 2.0, 1.0, maximum_iterations=2),
            "no turns": lambda: thrice(lambda x: x * 2.0, 1.0, maximum_iterations=0),
            "dtype changes": lambda: thrice(lambda x: c(2), 1.0),
            "structure changes": lambda: thrice(lambda x: (x, x), 1.0),
            "shape changes": lambda: thrice(double, c([1])),
            "invariant": lambda: thrice(double, c([1]), shape_invariants=[scalar, vector]),
            "invariant spec": lambda: thrice(
                double,
                c([1]),
                shape_invariants=[tf.TensorSpec([], tf.int32), tf.TensorSpec([None], tf.int32)],
            ),
            "composite": lambda: (
                thrice(
                    lambda s: tf.IndexedSlices(s.values * 2, s.indices), tf.IndexedSlices(c([1.0]), c([0]))
                )[1].values
            ),
            "effects": with_effects,
        },
    )


@same_as_tensorflow
def test_tensor_arrays(tf):
    array, turns = lambda *a, **k: tf.TensorArray(tf.float32, *a, **k), tf.Variable(2)

    def filled(start, step=lambda i, a: a.write(i, [1.0, 2.0])):
        return tf.while_loop(lambda i, a: i < turns, lambda i, a: (i + 1, step(i, a)), (0, start))[1].stack()

    def twice(a):
        return a.read(0), a.read(0)

    return both_ways(
        tf,
        {
            "no shape": lambda: array(2).stack(),
            "empty": lambda: array(0, element_shape=[2]).stack(),
            "unwritten": lambda: array(2).write(1, [1.0, 2.0]).read(0),
            "stack": lambda: array(2).write(1, [1, 2]).stack(),
            "write past the end": lambda: array(2).write(2, 1.0).stack(),
            "negative index": lambda: array(2).write(0, 1.0).read(-1),
            "wrong shape": lambda: array(2).write(0, 1.0).write(1, [1.0]).stack(),
            "mixed": lambda: array(2, infer_shape=False).write(0, [1.0, 2.0]).write(1, [1.0]).concat(),
            "mixed stack": lambda: array(2, infer_shape=False).write(0, 1.0).write(1, [1.0]).stack(),
            "concat unwritten": lambda: array(2).write(0, [1.0, 2.0]).concat(),
            "grows": lambda: array(0, dynamic_size=True).write(2, [1.0, 2.0]).stack(),
            "size": lambda: array(0, dynamic_size=True).write(2, 1.0).size(),
            "cleared": lambda: twice(array(2).write(0, 1.0)),
            "kept": lambda: twice(array(2, clear_after_read=False).write(0, 1.0)),
            "gather": lambda: array(3).unstack([1.0, 2.0, 3.0]).gather([2, 0]),
            "scatter": lambda: array(4).scatter([2, 0], [1.0, 2.0]).stack(),
            "scatter past the end": lambda: array(2).scatter([2, 0], [1.0, 2.0]).stack(),
            "split": lambda: (
                array(2).split([1.0, 2.0, 3.0], [1, 2]).read(1).numpy()
                if tf.executing_eagerly()
                else tf.reshape(array(2).split([1.0, 2.0, 3.0], [1, 2]).read(1), [2])
            ),
            "no size": lambda: array().stack(),
            "through a loop": lambda: filled(array(3)),
            "growing in a loop": lambda: filled(array(0, dynamic_size=True)),
        },
    )


def test_tensor_arrays_cross_function_boundaries_and_branches():
    @tf.function(autograph=False)
    def maybe_write(array, index):
        array = tf.cond(index > 0, lambda: array.write(index, [3.0]), lambda: array)
        assert array.element_shape == [1]
        return array

    array = maybe_write(tf.TensorArray(tf.float32, 2), tf.constant(1)).write(0, [4.0])
    assert maybe_write(array, tf.constant(0)).stack().numpy().tolist() == [[4.0], [3.0]]


def test_old_versions_of_a_list_keep_their_values():
    from headrace.ops.list_value import TensorList

    rng, versions = np.random.default_rng(0), [(TensorList([], (), tf.int32), [])]
    for step in range(300):
        source, expected = versions[rng.integers(len(versions))]
        index = int(rng.integers(len(expected) + 1))
        expected = [*expected[:index], step, *expected[index + 1 :]]
        versions.append((source.changed(index, np.array(step), len(expected)), expected))
    for position in rng.permutation(len(versions)):
        version, expected = versions[position]
        assert version.items() == pickle.loads(pickle.dumps(version)).items() == expected


@same_as_tensorflow
def test_raw_lists(tf):
    raw, kind, rows = tf.raw_ops, {"element_dtype": tf.float32}, tf.constant([[1.0, 2.0], [3.0, 4.0]])
    stack = lambda handle: raw.TensorListStack(input_handle=handle, element_shape=-1, **kind)
    full = raw.TensorListFromTensor(tensor=rows, element_shape=[-1])
    none = raw.EmptyTensorList(element_shape=[2], max_num_elements=0, **kind)
    rest, last = raw.TensorListPopBack(input_handle=full, element_shape=-1, **kind)
    return [
        stack(rest),
        last,
        stack(raw.TensorListPushBack(input_handle=rest, tensor=[5.0, 6.0])),
        stack(full),
        stack(raw.TensorListResize(input_handle=full, size=3)),
        stack(raw.TensorListScatterV2(tensor=rows, indices=[2, 0], element_shape=-1, num_elements=4)),
        stack(raw.AddN(inputs=[full, full, tf.zeros_like(full)])),
        raw.TensorListElementShape(input_handle=full, shape_type=tf.int32),
        list(raw.TensorListConcat(input_handle=full, **kind)),
        outcome(lambda: raw.TensorListPushBack(input_handle=none, tensor=[5.0, 6.0])),
        outcome(lambda: raw.TensorListPopBack(input_handle=none, element_shape=-1, **kind)),
        outcome(lambda: raw.TensorListSetItem(input_handle=full, index=0, item=[1, 2])),
    ]


@same_as_tensorflow
def test_loops_over_rows(tf):
    x = tf.reshape(tf.range(6.0), [3, 2])
    return both_ways(
        tf,
        {
            "map": lambda: tf.map_fn(lambda row: row * 2, x),
            "map of a structure": lambda: tf.map_fn(
                lambda rows: {"n": tf.size(rows[0]), "sum": rows[0] + rows[1]},
                (x, x[:, 0]),
                fn_output_signature={"n": tf.int32, "sum": tf.TensorSpec([2])},
            ),
            "map of nothing": lambda: tf.size(tf.map_fn(lambda row: row * 2, x[:0])),
            "map to another structure": lambda: tf.map_fn(lambda row: (row, row), x),
            "map to another dtype": lambda: tf.map_fn(lambda row: row > 0, x),
            "map of a scalar": lambda: tf.map_fn(lambda row: row, x[0, 0]),
            "map of unequal lengths": lambda: tf.map_fn(lambda row: row, (x, x[0])),
            "map without gradients": lambda: tf.map_fn(lambda row: row * 2, x, back_prop=False),
            "scan": lambda: tf.scan(lambda s, row: s * 2 + row, x, reverse=True),
            "scan of a pair": lambda: tf.scan(lambda s, _: (s[1], s[0] + s[1]), x, (0, 1)),
            "foldl": lambda: tf.foldl(lambda s, row: s * 2 + row, x, x[1]),
            "foldr": lambda: tf.foldr(lambda s, row: s * 2 + row, x),
        },
    )


@same_as_tensorflow
def test_python_callbacks(tf):
    real = tf.float32
    return both_ways(
        tf,
        {
            "list": lambda: tf.py_function(
                lambda x, y: (x * 2, y.numpy() + b"!"), [1.0, "a"], [real, tf.string]
            ),
            "converted": lambda: tf.py_function(lambda x: np.float64(1), [1.0], real),
            "wrong dtype": lambda: tf.py_function(lambda x: tf.constant(1), [1.0], real),
            "no result": lambda: tf.py_function(lambda x: None, [1.0], real),
            "ValueError": lambda: tf.py_function(lambda: int("a"), [], real),
            "other error": lambda: tf.py_function(lambda: 1 / 0, [], real),
            "decorator": lambda: tf.py_function(Tout=real)(lambda x: x + 1)(tf.constant(1.0)),
            "numpy": lambda: tf.numpy_function(np.sort, [tf.constant([2.0, 1.0])], real),
            "numpy types": lambda: tf.numpy_function(lambda x: str(type(x)), [tf.constant("a")], tf.string),
            "numpy dtype": lambda: tf.numpy_function(lambda x: 1.0, [tf.constant(1.0)], real),
            "numpy error": lambda: tf.numpy_function(lambda: int("a"), [], real),
            "numpy decorator": lambda: tf.numpy_function(Tout=real)(np.negative)(tf.constant([1.0])),
        },
    )


@same_as_tensorflow
def test_print_formats(tf):
    import pathlib
    import tempfile

    c = tf.constant
    with tempfile.TemporaryDirectory() as folder:
        show = lambda *inputs, **options: tf.print(*inputs, output_stream=f"file://{folder}/out", **options)
        show(c([1.0, 2.5, 1e-7, 1e10, 123456789.0, np.nan, -np.inf, 0.1]), summarize=-1)
        show(c([1 / 3, 0.1], tf.float64), c(1 / 3, tf.float16), c([True, False]), c(['a"\n', "é"]))
        show(tf.reshape(tf.range(112), [7, 2, 8]), summarize=2)
        show({"b": c("s"), "a": [c(1), "x", None]}, "s{}", 1.5, tf.Variable([1.0]), sep="|", end="!\n")
        show(c("alone"))
        tf.function(lambda x: (show("x is", x), x)[1], autograph=False)(tf.range(9))
        return pathlib.Path(folder, "out").read_text()


def test_print_runs_on_every_call(capsys):
    function = tf.function(lambda x: tf.print(x, output_stream=sys.stdout), autograph=False)
    function(tf.constant(1)), function(tf.constant(2)), tf.print("done")
    assert capsys.readouterr() == ("1\n2\n", "done\n")


def test_timestamps_are_taken_at_run_time():
    clock = tf.function(tf.timestamp, autograph=False)
    first, between = clock(), tf.timestamp()
    assert first <= between <= clock()


@same_as_tensorflow
def test_assertions(tf):
    debugging, x, five = tf.debugging, tf.Variable([1.0, 2.0]), tf.Variable(5)
    unranked = tf.Variable([1.0], shape=tf.TensorShape(None))
    checks = {
        "Assert": lambda: tf.Assert(five < 0, ["a", x]),
        "Assert holds": lambda: tf.Assert(five > 0, ["a", x]),
        "static": lambda: debugging.assert_equal(1, 2),
        "dtypes": lambda: debugging.assert_equal(five, x),
        "near": lambda: debugging.assert_near(x, x + 1e-7),
        "far": lambda: debugging.assert_near(x, x + 0.1, atol=0.01),
        "rank": lambda: debugging.assert_rank(x, 2),
        "dynamic rank": lambda: debugging.assert_rank(x, five),
        "unknown rank": lambda: debugging.assert_rank_at_least(unranked, 2),
        "rank in": lambda: debugging.assert_rank_in(unranked, [1, 3]),
        "scalar": lambda: debugging.assert_scalar(x),
        "type": lambda: debugging.assert_type(x, tf.int32),
        "integer": lambda: debugging.assert_integer(five),
        "shapes": lambda: debugging.assert_shapes([(five, ("N",)), (x, (..., "M")), (unranked, ("N",))]),
        "wrong size": lambda: debugging.assert_shapes([(x, (3,))]),
        "wrong named size": lambda: debugging.assert_shapes([(x, ("N",)), (tf.range(five), "N")]),
        "float dtypes": lambda: debugging.assert_same_float_dtype([x, five]),
        "finite": lambda: debugging.assert_all_finite(x, "m"),
        "infinite": lambda: debugging.check_numerics(x / 0, "m"),
    }
    for name in ("equal", "none_equal", "less", "less_equal", "greater", "greater_equal"):
        for y in (1.0, 2.0, 3.0):
            checks[f"{name} {y}"] = functools.partial(getattr(debugging, f"assert_{name}"), x, y)
    for name in ("positive", "negative", "non_negative", "non_positive"):
        for y in (0.0, 1.0, 2.0):
            checks[f"{name} {y}"] = lambda name=name, y=y: getattr(debugging, f"assert_{name}")(x - y)
    return both_ways(tf, {name: lambda check=check: (check(), None)[1] for name, check in checks.items()})


def test_a_failed_assertion_shows_its_values_and_its_line():
    check = tf.function(lambda x: tf.debugging.assert_less(x, 2.0, "too big"), autograph=False)
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"(?s)too big.*\[1 2 3\.\.\.\].*test_control_flow"
    ):
        check(tf.range(1.0, 9.0))
