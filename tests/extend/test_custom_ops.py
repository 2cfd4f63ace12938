"""`headrace.register_op`, with each kind of kernel."""

import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import headrace
import oracle
from headrace.core.op import CUSTOM, OPS

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
SOURCE = """
#include <stdint.h>

#define ROW_SUMS(name, T) \\
int name(const void *const *inputs, void *const *outputs, const int64_t *const *shapes, \\
         const double *attrs) { \\
    const T *x = inputs[0]; \\
    T *sums = outputs[0]; \\
    int32_t *count = outputs[1]; \\
    int64_t rows = shapes[0][1], width = shapes[0][2]; \\
    if (attrs[0] < 0) return 3; \\
    for (int64_t row = 0; row < shapes[1][1]; row++) { \\
        sums[row] = 0; \\
        for (int64_t at = 0; at < width; at++) sums[row] += attrs[0] * x[row * width + at]; \\
    } \\
    *count = rows * width; \\
    return 0; \\
}
ROW_SUMS(single, float)
ROW_SUMS(wide, double)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=SOURCE, text=True, check=True)
    return path


def row_sums_shape(x, scale):
    if x.rank != 2:
        raise ValueError("x must be a matrix.")
    return [x[:1], []]


def row_sums_gradient(call, upstream, _):
    """Not the true one, so that a test can tell that it was used."""
    return 10 * call.attrs["scale"] * upstream[:, None] * call.inputs[0]


def register(kind, request):
    kernels = {
        "composite": lambda: {"composite": lambda x, scale: (scale * tf.reduce_sum(x, 1), tf.size(x))},
        "numpy": lambda: {"numpy": lambda x, scale: (scale * x.sum(1), x.size)},
        "c": lambda: {
            "library": request.getfixturevalue("library"),
            "symbol": {tf.float32: "single", tf.float64: "wide"},
        },
    }
    return headrace.register_op(
        "RowSums(x: T) -> sums: T, count: int32",
        types={"T": [tf.float32, tf.float64]},
        attrs={"scale": 1.0},
        shape=row_sums_shape,
        gradient=row_sums_gradient,
        **kernels[kind](),
    )


@pytest.fixture(params=["composite", "numpy", "c"])
def row_sums(request):
    return register(request.param, request)


def save(function, path):
    module = tf.Module()
    module.f = tf.function(function, input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, path, options=tf.saved_model.SaveOptions(experimental_custom_gradients=True))


def value_and_gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_and_gradients_eagerly_and_in_functions(row_sums, dtype, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    apply = lambda x: row_sums(x, scale=2.0)[0]
    vague = tf.function(apply, input_signature=[tf.TensorSpec(None, dtype)])
    whole = tf.function(lambda x: value_and_gradient(apply, x))
    for array in (X, X[:2], X.T, X[:0]):
        x = tf.transpose(array.T.astype(dtype))
        for y, gradient in [value_and_gradient(apply, x), value_and_gradient(vague, x), whole(x)]:
            np.testing.assert_allclose(y, 2 * array.sum(1), rtol=1e-5)
            np.testing.assert_allclose(gradient, 20 * array, rtol=1e-5)
    traced = tf.function(row_sums).get_concrete_function(tf.TensorSpec([None, 3], dtype))
    assert [shape.as_list() for shape in traced.output_shapes] == [[None], []]
    assert traced(tf.constant(X, dtype))[1] == 15


def test_bad_inputs_are_refused(row_sums):
    with pytest.raises(tf.errors.InvalidArgumentError, match="x must be a matrix"):
        row_sums(X[0])
    with pytest.raises(ValueError, match="x must be a matrix"):
        tf.function(row_sums)(X[0])
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be int32"):
        row_sums([[1]])
    with pytest.raises(TypeError, match=r"RowSums\(x, scale=...\)"):
        row_sums(X, size=2)


def test_saved_models(row_sums, tmp_path):
    save(lambda x: row_sums(x, scale=2.0)[0], tmp_path)
    y, gradient = value_and_gradient(tf.saved_model.load(tmp_path).f, tf.constant(X))
    np.testing.assert_allclose(y, 2 * X.sum(1), rtol=1e-5)
    np.testing.assert_allclose(gradient, 20 * X, rtol=1e-5)
    del OPS[CUSTOM + "RowSums"]
    if row_sums.op.composite_rule:
        np.testing.assert_array_equal(tf.saved_model.load(tmp_path).f(X), y)
    else:
        with pytest.raises(tf.errors.UnimplementedError, match="needs the op RowSums.*register_op"):
            tf.saved_model.load(tmp_path).f(X)


def test_batching_pipelines_and_forward_mode(row_sums):
    apply, batch = lambda x: row_sums(x)[0], tf.constant([X, 2 * X])
    expected = [X.sum(1), 2 * X.sum(1)]
    np.testing.assert_allclose(tf.vectorized_map(apply, batch), expected, rtol=1e-5)
    np.testing.assert_allclose([*tf.data.Dataset.from_tensor_slices(batch).map(apply)], expected, rtol=1e-5)
    x = tf.constant(X)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
        y = apply(x)
    np.testing.assert_allclose(accumulator.jvp(y), 10 * X.sum(1), rtol=1e-5)


def test_tensorflow_runs_a_saved_composite(request, tmp_path):
    row_sums = register("composite", request)
    save(lambda x: row_sums(x, scale=2.0)[0], tmp_path)
    program = f"import tensorflow as tf; print(tf.saved_model.load('{tmp_path}').f([[1.0, 2, 3]]).numpy())"
    done = subprocess.run([*oracle.tensorflow_python(), "-c", program], capture_output=True, text=True)
    assert done.stdout == "[12.]\n", done.stderr


def test_an_op_stands_in_for_one_of_a_library_for_tensorflow(request):
    row_sums = register("numpy", request)
    graph_def = tf.function(row_sums).get_concrete_function(X).graph.as_graph_def()
    (node,) = [node for node in graph_def.node if node.op == CUSTOM + "RowSums"]
    node.op = "RowSums"  # as TensorFlow would have written it
    run = tf.function(
        lambda x: tf.graph_util.import_graph_def(graph_def, {graph_def.node[0].name: x}, ["RowSums:0"])
    )
    np.testing.assert_allclose(run(X), [X.sum(1)], rtol=1e-5)


def test_a_plan_calls_c_without_python(request, capsys):
    row_sums = register("c", request)

    @tf.function
    def repeated(x, scale):
        for _ in tf.range(3):
            x += row_sums(x, scale=scale)[0][:, None]
        return x

    np.testing.assert_array_equal(repeated(tf.ones([4, 2]), 1.0), np.full([4, 2], 27))
    headrace.explain(repeated, tf.ones([4, 2]), 1.0)
    text = capsys.readouterr().out
    assert "0 steps that leave native code" in text and "call single" in text
    for function in (repeated, repeated.python_function):
        with pytest.raises(tf.errors.InvalidArgumentError, match="single returned the status 3"):
            function(tf.ones([4, 2]), -1.0)


def test_a_stateful_kernel_runs_each_time_and_keeps_its_array():
    count = np.zeros(1, np.int32)

    def tick():
        count[:] += 1
        return count

    op = headrace.register_op("Tick() -> count: int32", shape=lambda: [1], numpy=tick, stateful=True)
    thrice = tf.function(lambda: [op(), op(), op()][::2])
    np.testing.assert_array_equal([op(), *thrice(), *thrice()], [[1], [2], [4], [5], [7]])


def test_a_size_may_depend_on_the_data():
    op = headrace.register_op("Distinct(x: T) -> y: T", shape=lambda x: [None], numpy=np.unique)
    assert tf.function(lambda x: tf.reduce_sum(op(x * 2) + 1) * 2)(tf.constant([1, 1, 2])) == 16
    assert op(["b", "a", "b"]).numpy().tolist() == [b"a", b"b"]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ({"numpy": lambda x: x[1:]}, r"shape \(1,\), but its shape rule says \(2,\)"),
        ({"numpy": lambda x: x / 2}, "returned float64, where int32 is declared"),
        ({"numpy": lambda x: None}, "returned object"),
        ({"numpy": lambda x: np.negative(x, out=x)}, "read-only"),
        ({"composite": lambda x: x[1:]}, "but its shape rule says"),
        ({"composite": lambda x: x / 2}, "as float64, not int32"),
    ],
)
def test_a_wrong_kernel_is_caught(kernel, message):
    op = headrace.register_op("Wrong(x: T) -> y: T", shape=lambda x: x, **kernel)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        op([1, 2])


def test_wrong_gradients_and_hidden_state_are_caught():
    same = {"shape": lambda x: x, "numpy": np.copy}
    with pytest.raises(LookupError, match="no gradient is defined"):
        value_and_gradient(headrace.register_op("Bare(x: T) -> y: T", **same), tf.constant(X))
    short = headrace.register_op("Short(x: T) -> y: T", gradient=lambda call, upstream: upstream[0], **same)
    with pytest.raises(ValueError, match=r"gave float32 of shape \(3,\)"):
        value_and_gradient(short, tf.constant(X))
    noisy = headrace.register_op("Noisy(x: T) -> y: T", composite=lambda x: x + tf.random.normal([]))
    with pytest.raises(ValueError, match="cannot use variables, random numbers"):
        tf.function(noisy)(X)


def test_wrong_registrations_register_nothing(library):
    same = {"shape": lambda x: x}
    for signature, arguments, kind, message in [
        ("Same(x) -> y", {"composite": abs}, ValueError, "written like"),
        ("Same(x: T) -> y: T", same, ValueError, "exactly one"),
        ("Same(x: T) -> y: T", {"numpy": abs}, ValueError, "needs a `shape`"),
        ("Same(x: T) -> y: U", {"composite": abs}, ValueError, "U is no dtype"),
        ("Same(x: float23) -> y: bool", {"composite": abs}, ValueError, "'float23' is no dtype"),
        (
            "Same(x: T) -> y: T",
            same | {"library": library, "symbol": "wide"},
            ValueError,
            "one set of dtypes",
        ),
        (
            "Same(x: int8) -> y: int8",
            same | {"library": library, "symbol": "no"},
            tf.errors.NotFoundError,
            "no",
        ),
    ]:
        with pytest.raises(kind, match=message):
            headrace.register_op(signature, **arguments)
    headrace.register_op("Same(x: T) -> y: T", composite=abs)
    with pytest.raises(ValueError, match="Same is already registered"):
        headrace.register_op("Same(x: T) -> y: T", composite=abs)


def test_a_library_for_tensorflow_says_what_to_do(library):
    for load in (tf.load_op_library, tf.load_library):
        with pytest.raises(tf.errors.NotFoundError, match=r"C\+\+ runtime.*headrace.register_op"):
            load(library)


def test_calls_whose_attributes_only_compare_equal_stay_apart():
    divide = headrace.register_op(
        "Divide(x: T) -> y: T",
        attrs={"by": 1},
        shape=lambda x, by: x,
        numpy=lambda x, by: x // by if isinstance(by, int) else x / by,
    )
    both = tf.function(lambda x: tf.stack([divide(x + 1, by=2), divide(x + 1, by=2.0)]))
    assert both(tf.constant(2.0)).numpy().tolist() == [1, 1.5]
