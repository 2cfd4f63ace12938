"""tf.test, and the switches of tf.config."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow


@same_as_tensorflow
def test_assertions_pass_and_fail_alike(tf):
    case, x = tf.test.TestCase(), tf.constant([1.0, 2.0])
    ragged, nan = tf.ragged.constant([[1.0], [2.0, 3.0]]), float("nan")
    pairs = [
        (x, [1, 2]),
        (x, [1, 2.000001]),
        (x, [1, 2.1]),
        (x, [[1, 2]]),
        (x, 1.0),
        (tf.Variable(x), np.float16([1, 2.001])),
        (tf.constant([nan]), [nan]),
        ([x, x], [[1, 2], [1, 2]]),
        (tf.cast(x, tf.bfloat16), [1, 2]),
    ]
    checks = [
        (name, *pair)
        for name in ("AllEqual", "AllClose", "NotAllEqual", "NotAllClose", "AllCloseAccordingToType")
        for pair in pairs
    ]
    checks += [
        ("AllClose", {"a": x, "b": [x, 1.0]}, {"a": [1, 2], "b": [[1, 2], 1]}),
        ("AllClose", {"a": x, "b": [x, 1.0]}, {"a": [1, 2], "b": [[1, 2], 2]}),
        ("AllClose", {"a": x}, {"b": x}),
        ("AllClose", {"a": x}, x),
        ("AllClose", ragged, [[1.0], [2.0, 3.000001]]),
        ("AllClose", ragged, [[1, 2], [3]]),
        ("AllEqual", ragged, [[1], [2, 3]]),
        ("AllEqual", ragged, [[1], [2, 4]]),
        ("AllEqual", tf.constant(["a"]), [b"a"]),
        ("AllEqual", tf.constant(["a"]), ["b"]),
        ("AllEqual", x.shape, [2]),
        *((name, x, bound) for name in ("AllGreater", "AllGreaterEqual") for bound in (0, 1, 2)),
        *((name, x, bound) for name in ("AllLess", "AllLessEqual") for bound in (1, 2, 3)),
        ("AllInRange", x, 1, 2),
        ("AllInRange", x, 1, 2, True),
        ("AllInSet", x, {1, 2, 3}),
        ("AllInSet", x, [1]),
        ("Near", 1, 1.1, 0.2),
        ("Near", nan, nan, 0.2),
        ("ArrayNear", [1, 2], [1, 2.5], 0.2),
        ("NDArrayNear", np.ones(2), np.zeros(2), 1.5),
        ("DTypeEqual", x, np.float32),
        ("DTypeEqual", x, np.int32),
        ("ShapeEqual", np.ones(2), x),
        ("ShapeEqual", np.ones(3), x),
        ("DeviceEqual", "/cpu:0", "/device:CPU:0"),
    ]
    return {i: outcome(getattr(case, f"assert{name}"), *values) for i, (name, *values) in enumerate(checks)}


SUITE = """
import os
import tensorflow as tf
from absl.testing import parameterized

class Squares(tf.test.TestCase, parameterized.TestCase):
    @parameterized.parameters(2, 3)
    def test_square(self, n):
        with self.cached_session() as session:
            self.assertEqual(session.run({"y": tf.square(n)}), {"y": n * n})
        self.assertEmpty(os.listdir(self.get_temp_dir()))

    def test_errors(self):
        with self.assertRaisesIncompatibleShapesError():
            tf.ones(2) + tf.ones(3)

    @tf.test.disable_with_predicate(lambda: not tf.test.is_gpu_available(), "no GPU")
    def test_skipped(self):
        self.fail()

    def test_fails_in_a_thread(self):
        thread = self.checkedThread(self.assertAllClose, (tf.ones(2), [1, 2]))
        thread.start()
        thread.join()

class Speed(tf.test.Benchmark):
    def benchmark_nothing(self):
        self.report_benchmark(iters=3, extras={"size": 4})

tf.test.main()
"""


def test_main_runs_a_suite_or_its_benchmarks(tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    tests, benchmarks = (
        subprocess.run([sys.executable, tmp_path / "suite.py", *flags], capture_output=True, text=True)
        for flags in ([], ["--benchmark_filter=Speed"])
    )
    assert tests.returncode == 1
    assert "Ran 5 tests" in tests.stderr and "failures=1, skipped=1" in tests.stderr
    assert "1 of 2 places, first at [[1]]" in tests.stderr
    assert benchmarks.stdout == "Speed.benchmark_nothing: iters=3 size=4\n"


def test_the_cpu_can_be_split():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.config.set_soft_device_placement(False)
    try:
        first, second = tf.config.list_logical_devices()
        with tf.device(second):
            assert (first.name, second.name) == ("/device:CPU:0", "/device:CPU:1")
        with pytest.raises(tf.errors.InvalidArgumentError), tf.device("CPU:2"):
            pass
        with pytest.raises(ValueError, match="memory limit"):
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration(100)])
    finally:
        tf.config.set_logical_device_configuration(cpu, [])
        tf.config.set_soft_device_placement(True)


def test_programs_that_look_for_a_tpu_fall_back():
    with pytest.raises(ValueError, match="TPUs are left out"):
        tf.distribute.cluster_resolver.TPUClusterResolver.connect()


def test_switches_that_cannot_be_honoured_say_so():
    with pytest.raises(NotImplementedError, match="set_global_policy"):
        tf.config.optimizer.set_experimental_options({"auto_mixed_precision": True})


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("tf.tpu.experimental", "TPUs are left out"),
        ("tf.experimental.dtensor.Layout", "DTensor is left out"),
        ("tf.lite.TFLiteConverter", "ai-edge-litert"),
        ("tf.queue.RandomShuffleQueue", "tf.data"),
        ("tf.compat.v1.FIFOQueue", "tf.data"),
        ("tf.feature_column.numeric_column", "FeatureSpace"),
        ("tf.estimator", "keras.Model.fit"),
        ("tf.config.experimental_connect_to_host", "remote workers"),
        ("tf.nn.rellu", "spelling"),
    ],
)
def test_what_is_left_out_is_named_with_advice(name, advice):
    with pytest.raises(AttributeError, match=f"does not provide {name}. .*{advice}"):
        eval(name)
