"""Logical CPUs, the placement log, and custom devices."""

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace import extend
from headrace.core.context import settings

HOST = "/job:localhost/replica:0/task:0/device:"


def where(*tensors):
    return [tensor.device.removeprefix(HOST) for tensor in tensors]


class Box:
    """Memory that only its device can read."""

    def __init__(self, array):
        self.hidden, self.shape = array, array.shape


class Simulator:
    KERNELS = {"AddV2": np.add, "Mul": np.multiply, "Neg": np.negative, "Exp": np.exp}

    def __init__(self):
        self.ran, self.copies_out = [], 0

    def copy_in(self, array):
        return Box(array.copy())

    def copy_out(self, payload):
        self.copies_out += 1
        return payload.hidden

    def execute(self, op, inputs, attrs):
        if op.name not in self.KERNELS:
            return NotImplemented
        self.ran.append(op.name)
        return [Box(self.KERNELS[op.name](*(each.hidden for each in inputs)))]


@pytest.fixture
def simulator():
    device = Simulator()
    assert headrace.register_device("SIM:0", device) == HOST + "SIM:0"
    return device


def test_results_are_on_the_logical_cpu_that_made_them(three_cpus):
    x, double = tf.constant([1.0, 2.0]), tf.function(lambda x: x * 2)
    with tf.device("CPU:1"):
        variable = tf.Variable(x)
        made = [tf.constant(1), x + x, x[0], tf.nn.softmax(x), double(x), variable]
        assert where(*made, tf.convert_to_tensor(x)) == ["CPU:1"] * 6 + ["CPU:0"]
        with tf.device(None):
            assert where(x + x) == ["CPU:0"]
    assert where(made[1] + x, double(made[1]), variable.value()) == ["CPU:0", "CPU:0", "CPU:1"]
    for name, expected in {"CPU:7": "CPU:0", "GPU:0": "CPU:0", "/replica:0/cpu:2": "CPU:2"}.items():
        with tf.device(name):
            assert where(x + x) == [expected]


def test_gradients_cross_logical_cpus(three_cpus):
    variable = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        with tf.device("CPU:1"):
            hidden = tf.nn.softmax(variable) * 0 + variable**2
        with tf.device("CPU:2"):
            loss = tf.function(lambda x: tf.reduce_sum(3 * x))(hidden)
    np.testing.assert_array_equal(tape.gradient(loss, variable), [6, 12])


def test_a_node_remembers_the_device_that_was_asked_for():
    @tf.function
    def both(x):
        with tf.device("CPU:1"):
            inside = x * 2
        assert (inside.device, inside.op.device, x.device) == ("/device:CPU:1", "/device:CPU:1", "")
        return inside

    assert both(tf.constant(2)) == 4


def test_placements_are_logged(three_cpus, capsys):
    @tf.function
    def twice(x):
        return x + x

    x = tf.constant(1.0)
    tf.debugging.set_log_device_placement(True)
    x * x
    with tf.device("CPU:1"):
        twice(x)
    tf.debugging.set_log_device_placement(False)
    x - x
    assert capsys.readouterr().err.splitlines() == [
        f"Executing op Mul in device {HOST}CPU:0",
        f"Executing function twice in device {HOST}CPU:1",
    ]


def test_debug_information(simulator):
    x = tf.reshape(tf.range(6.0), [2, 3])
    assert extend.debug_info(x) == (HOST + "CPU:0", tf.float32, (2, 3), (12, 4), True, ())
    assert extend.debug_info(x[:, ::2])[2:5] == ((2, 2), (12, 8), False)
    with tf.device("SIM:0"):
        assert extend.debug_info(-x) == (HOST + "SIM:0", tf.float32, (2, 3), None, None, ())
    assert simulator.copies_out == 0


def test_devices_that_are_not_used_keep_ops_on_the_short_path(simulator, three_cpus):
    with tf.device("CPU:0"):
        assert settings.placement is None


def test_values_stay_on_a_custom_device_until_they_are_needed(simulator):
    x = tf.range(300.0)
    with tf.device("/device:SIM:0"):
        y = x * 2 + x
    z = -y  # an op follows its inputs
    assert where(y, z) == ["SIM:0"] * 2 and (z.shape, z.dtype, len(z)) == ([300], tf.float32, 300)
    assert (simulator.ran, simulator.copies_out) == (["Mul", "AddV2", "Neg"], 0)
    np.testing.assert_array_equal(z, -3 * np.arange(300))
    with tf.device("CPU:0"):
        assert where(-z) == ["CPU:0"]
    assert tf.config.list_logical_devices("SIM") == [("/device:SIM:0", "SIM")]


def test_an_op_that_the_device_lacks_runs_on_the_cpu_if_placement_is_soft(simulator):
    with tf.device("SIM:0"):
        x = tf.constant([4.0])
        assert where(x, tf.sqrt(x)) == ["SIM:0", "CPU:0"] and tf.sqrt(x) == 2
        assert tf.strings.join(["a", "b"]) == b"ab"
        tf.config.set_soft_device_placement(False)
        with pytest.raises(tf.errors.InvalidArgumentError, match="SIM:0 does not run this op"):
            tf.sqrt(x)
        with pytest.raises(tf.errors.InvalidArgumentError, match="keeps no variables"):
            tf.Variable(x)


def test_a_function_is_offered_op_by_op(simulator):
    total = tf.Variable(0.0)

    @tf.function
    def power(x, count):
        y = x
        for _ in tf.range(count):
            y = y * x
            total.assign_add(1.0)
        return y

    x = tf.constant([2.0, 3.0])
    with tf.device("SIM:0"), tf.GradientTape() as tape:
        tape.watch(x)
        y = power(x, tf.constant(2))
    assert where(y) == ["SIM:0"] and simulator.ran.count("Mul") == 2 and total == 2
    np.testing.assert_array_equal(y, [8, 27])
    np.testing.assert_array_equal(tape.gradient(y, x), [12, 27])
    with pytest.raises(NotImplementedError, match="around the call"):
        tf.function(lambda: tf.device("SIM:0").__enter__())()


def test_second_derivatives_across_the_device_and_the_cpu(simulator):
    variable = tf.Variable(0.5)
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner, tf.device("SIM:0"):
            y = tf.sin(variable * variable)
        first = inner.gradient(y, variable)
    np.testing.assert_allclose(outer.gradient(first, variable), 2 * np.cos(0.25) - np.sin(0.25), rtol=1e-6)


def test_mistakes_are_named(simulator):
    with pytest.raises(tf.errors.AlreadyExistsError, match="SIM:0"):
        headrace.register_device("/device:SIM:0", Simulator())
    with pytest.raises(tf.errors.AlreadyExistsError, match="SIM:0"):
        headrace.register_device("SIM:0", simulator)
    with pytest.raises(TypeError, match="copy_in, copy_out, execute"):
        headrace.register_device("BARE:0", object())
    with pytest.raises(ValueError, match="other than CPU"):
        headrace.register_device("CPU:1", Simulator())
    with pytest.raises(tf.errors.UnimplementedError, match="no `pack`"):
        extend.pack("SIM:0", [1.0])
    headrace.register_device("SIM:1", Simulator())
    with tf.device("SIM:1"):
        other = tf.constant([1.0, 2.0])
    with tf.device("SIM:0"):
        x = tf.constant([1.0, 2.0, 3.0])
        with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
            x + other
        simulator.execute = lambda op, inputs, attrs: inputs[0]
        with pytest.raises(tf.errors.InternalError, match="a list with a payload for each output"):
            -x
    with pytest.raises(tf.errors.InvalidArgumentError, match="SIM:0 and .*SIM:1"):
        x + other
