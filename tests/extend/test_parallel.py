"""The parallel device."""

import numpy as np
import pytest
import tensorflow as tf

from headrace import extend

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
eagerly_and_traced = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])


@pytest.fixture
def device(three_cpus):
    return extend.ParallelDevice(["CPU:1", "CPU:2"])


def assert_parts(device, tensor, expected):
    np.testing.assert_allclose(device.unpack(tensor), expected, rtol=1e-5, atol=1e-6)


def test_an_op_runs_on_each_component(device):
    x = device.pack(X)
    with device:
        y = tf.reshape(x, [-1])[1:] + tf.ones(11)
        words = tf.strings.join([tf.constant(["a", "b"]), tf.as_string(device.device_ids)])
    assert_parts(device, y * 2, 2 * (X.reshape(2, -1)[:, 1:] + 1))
    assert [part.device[-5:] for part in device.unpack(y)] == ["CPU:1", "CPU:2"]
    assert [part.numpy().tolist() for part in device.unpack(words)] == [[b"a0", b"b0"], [b"a1", b"b1"]]
    assert (y.device, y.shape, len(extend.debug_info(y).parts)) == (device.name, [11], 2)
    assert "{CPU:1: 0, CPU:2: 1}" in repr(device.device_ids)


def test_nests_and_shapes_that_differ(device):
    packed = device.pack([{"a": tf.constant([1, 2]), "b": 1.0}, {"a": tf.constant([3]), "b": 2.0}])
    assert packed["a"].shape.as_list() == [None]
    assert device.unpack({"sum": tf.reduce_sum(packed["a"]), "b": packed["b"]}) == [
        {"sum": 3, "b": 1},
        {"sum": 3, "b": 2},
    ]


@eagerly_and_traced
def test_random_numbers_differ_between_components(device, wrap):
    with device:
        first, second = device.unpack(wrap(lambda: tf.random.normal([8]))())
    assert not np.array_equal(first, second)


@eagerly_and_traced
def test_collectives_and_their_gradients(device, wrap):
    x = device.pack(X)
    for reduction in ("sum", "mean", "max", "min"):
        assert_parts(
            device, wrap(lambda x: device.all_reduce(x, reduction))(x), [getattr(X, reduction)(0)] * 2
        )
    assert_parts(device, wrap(lambda x: device.all_gather(x))(x), [X, X])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = wrap(lambda x: device.broadcast(x, 1) * x)(x)
    assert_parts(device, tape.gradient(y, x), [X[1], X[0] + 2 * X[1]])


@eagerly_and_traced
def test_training_matches_one_device_on_the_whole_batch(device, wrap):
    def train(x, mean):
        weights = tf.Variable(tf.reshape(tf.range(6.0), [3, 2]) / 10)

        @wrap
        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.softmax(x @ weights)[:, 0] ** 2)
            weights.assign_sub(mean(tape.gradient(loss, weights)))

        for _ in range(3):
            step(x)
        return weights

    expected = train(tf.constant(X.reshape(8, 3)), lambda gradient: gradient)
    with device:
        weights = train(device.pack(X), lambda gradient: device.all_reduce(gradient, "mean"))
    assert weights.device == device.name
    assert_parts(device, weights, [expected] * 2)
    np.testing.assert_allclose(weights.numpy(), expected, rtol=1e-5)  # its components agree


def test_each_component_takes_its_own_way_through_a_function(device):
    @tf.function
    def double_until_large(x):
        while x < 10:
            x *= 2
        return x

    x = device.pack([1.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = double_until_large(x)
    assert_parts(device, y, [16, 12])
    assert_parts(device, tape.gradient(y, x), [16, 4])
    assert_parts(device, tf.function(lambda: x + 1)(), [2, 4])


def test_gradients_pass_through_pack_and_unpack(device):
    first, second = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])
    with tf.GradientTape() as tape:
        parts = device.unpack(device.pack([first, second]) ** 2)
        loss = tf.reduce_sum(parts[0] + 10 * parts[1])
    np.testing.assert_array_equal(tape.gradient(loss, [first, second]), [[2, 4], [60, 80]])


def test_variables_keep_a_value_on_each_component(device, tmp_path):
    table = tf.Variable(device.pack(X))
    with device, tf.GradientTape() as tape:
        row = tf.gather(table, device.device_ids)
    table.scatter_sub(tape.gradient(row, table))
    expected = X.copy()
    expected[0, 0] -= 1
    expected[1, 1] -= 1
    assert_parts(device, table, expected)
    checkpoint = tf.train.Checkpoint(table=table)
    with pytest.raises(tf.errors.InvalidArgumentError, match="components .* differ"):
        checkpoint.write(tmp_path / "differing")
    table.assign(X[0])
    path = checkpoint.write(tmp_path / "same")
    table.assign(device.pack(X * 2))
    checkpoint.read(path)
    assert_parts(device, table, [X[0]] * 2)


def test_a_pipeline_runs_once_on_the_host(device):
    with device:
        noisy = tf.data.Dataset.range(3).map(lambda number: (number, tf.random.normal([])))
        assert [(int(number), noise.device[-5:]) for number, noise in noisy] == [
            (n, "CPU:0") for n in range(3)
        ]


def test_mistakes_are_named(device):
    x, outside, variable = device.pack(X), tf.constant(X[0]), tf.Variable(1.0)
    for values in ([], [1.0], [1.0, 2.0, 3.0]):
        with pytest.raises(ValueError, match=f"needs 2 values, not {len(values)}"):
            device.pack(values)
    with pytest.raises(ValueError, match="one dtype"):
        device.pack([1.0, 2])
    with pytest.raises(ValueError, match="needs a tensor of the parallel device"):
        device.unpack(outside)
    for mistake, message in [
        (lambda: x + outside, "input 1, of shape .* is not a parallel tensor"),
        (lambda: x.numpy(), "Use `unpack`"),
        (lambda: tf.function(lambda x: x * variable)(x), "variable that is not on the parallel device"),
        (lambda: device.all_reduce(outside), "needs a packed tensor"),
        (lambda: extend.ParallelDevice(["CPU:0", "CPU:5"]), "no device CPU:5"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            mistake()
