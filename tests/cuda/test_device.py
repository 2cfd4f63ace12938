"""The GPU as a program meets it: placement, variables, errors, memory and DLPack."""

import contextlib
import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

from headrace.compiler.cuda import graphs
from headrace.compiler.cuda.values import GpuTensor

LARGE = np.arange(1 << 15, dtype=np.float32).reshape(256, 128) / 1000


@contextlib.contextmanager
def in_numpy():
    """On the CPU, and with nothing compiled."""
    with tf.device("/CPU:0"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_COMPILE", "never")
        yield


def python(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "HEADRACE_GPU"}
    return subprocess.run(
        [sys.executable, "-c", code], env=inherited | environment, capture_output=True, text=True
    )


def test_without_the_variable_nothing_is_loaded_or_printed():
    done = python(
        "import sys, tensorflow as tf\n"
        "assert not tf.config.list_physical_devices('GPU') and 'CPU' in (tf.ones(3) + 1).device\n"
        "assert not [name for name in sys.modules if 'cuda' in name or 'gpu' in name or 'placement' in name]"
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_asking_for_a_gpu_that_cannot_be_had():
    done = python(
        "import tensorflow as tf; print(tf.ones(1).device)", HEADRACE_GPU="1", CUDA_VISIBLE_DEVICES=""
    )
    assert (
        "Unset it to run on the CPU" in done.stderr or "CPU:0" in done.stdout
    )  # without a driver, or with one
    assert "it may be 1 or 0" in python("import tensorflow", HEADRACE_GPU="yes").stderr


def test_placement(gpu):
    x, v = tf.constant(LARGE), tf.Variable([1.0])
    for each in (x, v, x * 2, v + 1, tf.function(lambda: v * 2)()):
        assert each.device.endswith("/device:GPU:0")
    assert "CPU" in tf.constant("a").device and "CPU" in tf.strings.as_string(x[0]).device
    with in_numpy():
        doubled = x * 2
        assert "CPU" in doubled.device and "CPU" in tf.function(lambda: v * 2)().device
    assert type(doubled + 1) is GpuTensor
    assert repr(x * 2) == repr(doubled)

    @tf.function
    def asks_inside():
        with tf.device("/GPU:0"):
            return v + 1

    assert asks_inside().numpy() == 2


def test_config(gpu):
    (device,) = tf.config.list_physical_devices("GPU")
    assert tf.test.gpu_device_name() == "/device:GPU:0" and tf.test.is_built_with_cuda()
    assert tf.test.is_gpu_available() and not tf.test.is_gpu_available(min_cuda_compute_capability=(99, 0))
    tf.config.experimental.set_memory_growth(device, True)
    assert tf.config.experimental.get_memory_growth(device)
    assert tf.config.experimental.get_device_details(device)["compute_capability"] >= (7, 5)
    with pytest.raises(NotImplementedError, match="cannot be split"):
        tf.config.set_logical_device_configuration(device, [tf.config.LogicalDeviceConfiguration(9)] * 2)
    with pytest.raises(ValueError, match="only counted on a GPU"):
        tf.config.experimental.get_memory_info("CPU:0")
    x = tf.constant(LARGE) + 1
    tf.config.set_visible_devices([], "GPU")
    assert tf.config.list_physical_devices("GPU") and not tf.config.list_logical_devices("GPU")
    assert "CPU" in (x + 1).device and (x + 1)[0, 0] == 2


def test_memory_is_counted_limited_and_given_back(gpu):
    def in_use():
        gc.collect()
        return tf.config.experimental.get_memory_info("GPU:0")["current"]

    (device,), x = tf.config.list_physical_devices("GPU"), tf.constant(LARGE)
    x + 1
    before, kept = in_use(), [x + 1 for _ in range(4)]
    assert in_use() == before + 4 * LARGE.nbytes
    del kept
    assert in_use() == before
    spread = tf.function(lambda x, count: tf.tile(x, [count, 1]))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="the card has no more"):
        spread(x, 1 << 23)
    tf.config.set_logical_device_configuration(
        device, [tf.config.LogicalDeviceConfiguration(before / 2**20 + 1)]
    )
    try:
        with pytest.raises(tf.errors.ResourceExhaustedError, match="the limit is"):
            spread(x, 1 << 13)
    finally:
        tf.config.set_logical_device_configuration(device, [])
    assert spread(x, 2).shape == (512, 128)


def test_large_eager_ops_and_their_gradients_stay_on_the_card(gpu):
    def step(w, x):
        with tf.GradientTape() as tape:
            y = tf.reduce_sum(tf.square(tf.nn.softmax(tf.nn.relu(x * w - 3))), 0, keepdims=True) * x
        w.assign_sub(tape.gradient(y, w))
        return w + 0

    found = step(tf.Variable(LARGE / 50), tf.constant(LARGE))
    assert type(found) is GpuTensor
    assert not gpu or gpu.calls["cuMemcpyDtoHAsync_v2"] <= 1  # the one small sum
    with in_numpy():
        np.testing.assert_allclose(found, step(tf.Variable(LARGE / 50), tf.constant(LARGE)), 1e-3, 1e-2)


def test_a_variable_is_one_value_on_both_sides(gpu, tmp_path):
    pytest.importorskip("google_crc32c")
    v = tf.Variable(np.zeros(5, np.float32))
    add, read = tf.function(lambda: v.assign_add(tf.ones(5))), tf.function(lambda x: tf.cumsum(v * 2) + x)
    first, old = add(), v.read_value()
    v.scatter_nd_add([[0]], [10.0])
    add()
    with tf.device("CPU"):
        add()
    path = tf.train.Checkpoint(v=v).save(tmp_path / "v")
    assert read(tf.zeros(5))[-1] == 50
    add()
    assert read(tf.zeros(5))[-1] == 60
    tf.train.Checkpoint(v=v).restore(path)
    assert read(tf.zeros(5))[-1] == 50
    assert (v.numpy().tolist(), first.numpy().tolist(), old.numpy().tolist()) == (
        [13, 3, 3, 3, 3],
        [1] * 5,
        [1] * 5,
    )


def test_one_graph_serves_new_arguments_and_keeps_old_results(gpu):
    def body(x):
        for _ in range(4):
            x = x - tf.reduce_mean(x, 0) + tf.reduce_max(x, 1, keepdims=True)
        return x

    function, inputs = tf.function(body), [tf.constant(LARGE * n) + 1 for n in range(3)] + [LARGE]
    results = [function(each) for each in inputs]
    assert not gpu or gpu.calls["cuGraphInstantiateWithFlags"] == 1
    with in_numpy():
        np.testing.assert_allclose(results, [body(each) for each in inputs], 1e-4, 1e-3)


def collatz(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def test_loops_and_branches_stay_in_the_graph(gpu):
    function = tf.function(collatz)
    assert [function(tf.constant(n)).numpy() for n in (27, 1, 6)] == [111, 0, 8]
    assert not gpu or (gpu.calls["cuGraphLaunch"], gpu.calls["cuGraphAddNode_v2"]) == (3, 2)


def test_a_refused_graph_costs_only_time(emulated):
    emulated.refused.add("cuGraphAddNode_v2")
    with pytest.warns(RuntimeWarning, match="launched one by one"):
        assert tf.function(collatz)(tf.constant(6)) == 8


@pytest.mark.parametrize("unrolled", [0, 2048])
def test_a_failed_check_raises_the_cpus_error_and_stops_updates(
    unrolled, gpu, libraries_take_all, monkeypatch
):
    monkeypatch.setattr(graphs, "MOST_UNROLLED", unrolled)

    def attempt():
        total, product = tf.Variable(0.0), tf.Variable(tf.ones((2, 2)))

        @tf.function
        def add_up(table, rows):
            for at in tf.range(4):
                total.assign_add(tf.gather(table, rows[at] + 0))
            product.assign(tf.fill((2, 2), total) @ tf.reshape(table, (2, 2)))

        table = tf.constant([1.0, 2.0, 4.0, 8.0])
        with pytest.raises(tf.errors.InvalidArgumentError) as caught:
            add_up(table, tf.constant([1, 2, 77, 99]))
        after = total.numpy(), product.numpy().tolist()
        add_up(table, tf.constant([0, 0, 0, 3]))
        return caught.value.message, after, total.numpy(), product.numpy().tolist()

    found = attempt()
    with in_numpy():
        assert found == attempt()
    assert "77" in found[0] and found[1][0] == 6


def test_nothing_is_read_through_an_index_that_a_failed_check_left_unwritten(gpu):
    row = tf.Variable(np.full(3, 400_000_000))

    @tf.function
    def look_up(table, rows, divisor):
        wanted = rows // divisor % 4
        row.assign(wanted)
        return tf.gather(table, wanted)

    with pytest.raises(tf.errors.InvalidArgumentError):
        look_up(tf.ones((4, 5)), np.arange(3), np.int64(0))
    assert row[0] == 400_000_000


def test_host_steps_inside_a_loop_see_and_change_variables(gpu):
    v, seen = tf.Variable(1.0), []

    def note(x):
        seen.append((float(x), float(v)))
        v.assign_add(1.0)

    @tf.function
    def run(x):
        for _ in tf.range(3):
            v.assign(v * 2)
            x = x + v
            tf.py_function(note, [x], [])
        return tf.strings.as_string(tf.unique(tf.cast(tf.stack([x, x]), tf.int32))[0])

    assert run(tf.constant(0.0)).numpy().tolist() == [b"22"]
    assert seen == [(2, 2), (8, 6), (22, 14)] and v.numpy() == 15


def test_threads_share_the_card(gpu):
    v = tf.Variable(np.zeros(300, np.float32))
    add = tf.function(lambda x: v.assign_add(tf.cumsum(x)))
    threads = [threading.Thread(target=lambda: [add(tf.ones(300)) for _ in range(10)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(v, 30 * np.arange(1, 301))


def test_colliding_updates_go_in_order(gpu):
    numbers = np.random.default_rng(0)
    rows, updates = numbers.integers(7, size=(300, 1)), numbers.standard_normal((300, 70), np.float32)
    ops = tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add
    function = tf.function(lambda rows, updates: [op(tf.zeros((9, 70)), rows, updates) for op in ops])
    found = function(rows, updates)
    with in_numpy():
        np.testing.assert_array_equal(found, function(rows, updates))


def test_tensor_float_32_follows_the_switch(emulated, libraries_take_all):
    square = tf.function(lambda x: x @ x)
    for allowed, compute_type in ((True, 77), (False, 68)):
        tf.config.experimental.enable_tensor_float_32_execution(allowed)
        assert square(tf.ones((4, 4)))[0, 0] == 4 and emulated.last_compute_type == compute_type


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_convolutions_with_uneven_padding(dtype, gpu, libraries_take_all):
    numbers = np.random.default_rng(0)
    x, w = (tf.cast(numbers.integers(-2, 3, shape), dtype) for shape in [(2, 8, 7, 8), (3, 2, 8, 16)])

    def convolve(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            y = tf.nn.conv2d(x, w, 2, "SAME")
        return [tf.cast(each, tf.float32) for each in (y, *tape.gradient(y, [x, w]))]

    if gpu:
        gpu.refused.add("bfloat16")
    found = tf.function(convolve)(x, w)
    assert not gpu or (gpu.calls["cudnnConvolutionBackwardData"] and gpu.calls["cudnnConvolutionForward"])
    with in_numpy():
        for ours, expected in zip(found, convolve(x, w), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int64"])
def test_dlpack_shares_memory(dtype, gpu):
    x = tf.cast(tf.constant(LARGE), dtype)
    assert x.__dlpack_device__() == (2, 0)
    for sender in (x, tf.experimental.dlpack.to_dlpack(x)):
        back = tf.experimental.dlpack.from_dlpack(sender)
        assert back.memory.address == x.memory.address and back.dtype == x.dtype
        assert back.numpy().tobytes() == x.numpy().tobytes()
    small = tf.constant([1.0, 2.0])
    assert tf.experimental.dlpack.from_dlpack(small).numpy().tolist() == [1, 2]
    assert np.from_dlpack(small, device="cpu").tolist() == [1, 2]


def test_dlpack_holds_the_receivers_stream_back(emulated):
    x = tf.constant(LARGE) + 1
    emulated.waiting_streams.clear()
    for stream in (77, -1, 1):
        x.__dlpack__(stream=stream)
    assert emulated.waiting_streams == [77, 1]


def test_dlpack_with_cupy(gpu):
    cupy = pytest.skip("it needs a real GPU") if gpu else pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.ones((4096, 4096), cupy.float32)
        for _ in range(20):
            theirs = theirs @ theirs / 4096
        ours = tf.experimental.dlpack.from_dlpack(theirs)
        for _ in range(20):
            ours = ours @ ours / 4096
        assert float(cupy.from_dlpack(ours + 1).min()) == 2
        strided = cupy.arange(12.0).reshape(3, 4)[::2, 1:]
        assert tf.experimental.dlpack.from_dlpack(strided).numpy().tolist() == strided.tolist()
