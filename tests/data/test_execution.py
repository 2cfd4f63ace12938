"""How pipelines run: blocks against single elements, threads, and interruptions."""

import gc
import os
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from headrace.data import functions

D = tf.data.Dataset


def values(dataset):
    return list(dataset.as_numpy_iterator())


def one_by_one(array):
    return D.from_generator(lambda: array, output_signature=tf.TensorSpec(array.shape[1:], array.dtype))


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("headrace-")]


def wait_until(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def single_calls(monkeypatch):
    calls, call = [], functions.Bound.__call__
    monkeypatch.setattr(functions.Bound, "__call__", lambda *given: calls.append(None) or call(*given))
    return calls


MAPS = {
    "elementwise": lambda x: tf.exp(x) / 255 - tf.constant([1.0, 2.0, 3.0]),
    "shapes": lambda x: tf.reshape(tf.transpose(x)[::-1, 1:], [-1]),
    "reduction": lambda x: (tf.reduce_max(x, -1), tf.argmax(x), tf.shape(x)),
    "one_hot": lambda x: tf.one_hot(tf.cast(x[0, 0] > 0, tf.int32), 2),
    "branch": lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: -x),
    "varying shape": lambda x: tf.boolean_mask(x[0], x[0] > 0),
    "varying inside": lambda x: tf.reduce_max(tf.boolean_mask(x[0], x[0] > 0)),
    "seeded": lambda x: tf.random.stateless_uniform([2, 5], tf.cast(x[0, :2] * 1e6, tf.int64)),
    "sparse": lambda x: tf.sparse.to_dense(tf.SparseTensor([[0, 1], [2, 0], [2, 2]], x[0], [3, 4]), x[1, 0]),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_vectorized_map_gives_the_same_bits(name):
    data = np.random.default_rng(0).normal(size=(150, 4, 3)).astype(np.float32)
    in_blocks, singly = D.from_tensor_slices(data).map(MAPS[name]), one_by_one(data).map(MAPS[name])
    np.testing.assert_equal(values(in_blocks), values(singly))


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines_do_not_depend_on_blocks(seed):
    def pipeline(dataset):
        rng = np.random.default_rng(seed)
        for _ in range(5):
            k = int(rng.integers(1, 9))
            stages = [
                lambda d, k=k: d.map(lambda n: n * k + 1),
                lambda d, k=k: d.filter(lambda n: n % (k + 1) != 0),
                lambda d, k=k: d.shuffle(k**3, seed=k),
                lambda d, k=k: d.batch(k).map(tf.reduce_sum),
                lambda d, k=k: d.batch(k).unbatch().shard(2, k % 2),
                lambda d, k=k: (
                    d.window(k, 1 + k % 4, 1 + k % 3).flat_map(lambda w: w.batch(k)).map(tf.reduce_sum)
                ),
                lambda d, k=k: d.skip(k).take(60 * k).cache().repeat(2),
                lambda d, k=k: D.zip(d, D.from_tensors(np.int64(k)).repeat()).map(tf.add),
                lambda d, k=k: D.range(3).interleave(lambda n: d.skip(n * k).take(99), 2, k),
            ]
            dataset = stages[rng.integers(len(stages))](dataset)
        return values(dataset)

    data = np.arange(150)
    assert pipeline(D.from_tensor_slices(data)) == pipeline(one_by_one(data))


def test_a_pure_map_is_not_run_for_each_element(single_calls):
    data = np.arange(20_000)
    indices = D.range(len(data)).shuffle(500).batch(8)
    dataset = D.zip(indices, D.from_tensors(data).repeat()).map(lambda i, whole: tf.gather(whole, i) * 2)
    assert sorted(np.concatenate(values(dataset))) == list(2 * data)
    assert len(single_calls) < 20


@pytest.mark.parametrize("then", [tf.identity, lambda row: tf.boolean_mask(row, row > 4)])
def test_features_of_varying_length_are_parsed_in_groups(single_calls, then):
    rng, records = np.random.default_rng(0), []
    for n in range(400):
        example = tf.train.Example()
        example.features.feature["sparse"].int64_list.value.extend(rng.integers(0, 9, rng.integers(4)))
        example.features.feature["ragged"].bytes_list.value.extend([b"%d" % n] * rng.integers(2))
        example.features.feature["n"].int64_list.value.append(n)
        records.append(b"\xff" if n == 390 else example.SerializeToString())
    features = {
        "sparse": tf.io.VarLenFeature(tf.int64),
        "ragged": tf.io.RaggedFeature(tf.string),
        "n": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(number, record):
        parsed = tf.io.parse_single_example(record, features)
        return then(tf.sparse.to_dense(parsed["sparse"])), parsed["ragged"], parsed["n"] + number

    numbered = D.from_tensor_slices(records).enumerate()
    found = values(numbered.take(390).map(parse))
    assert len(single_calls) < 10
    np.testing.assert_equal(
        found, tf.nest.map_structure(np.array, [parse(*each) for each in numbered.take(390)])
    )
    assert len(values(numbered.map(parse).ignore_errors())) == 399


def test_a_map_sees_a_variable_as_it_is_when_the_element_is_asked_for():
    scale = tf.Variable(0, dtype=tf.int64)
    seen = []
    for value in D.range(50).map(lambda _: scale + 0):
        seen.append(int(value))
        scale.assign_add(1)
    assert seen == list(range(50))


def test_a_long_stateful_map_is_compiled_and_still_right():
    total = tf.Variable(0.0)

    def step(x):
        for _ in range(12):
            x = x * 0.5 + 1
        return total.assign_add(x)

    found = values(D.range(1000, output_type=tf.float32).map(step))
    np.testing.assert_allclose(found, np.cumsum((np.arange(1000) - 2) / 4096 + 2), rtol=1e-4)


def test_a_tape_does_not_hear_the_pipeline():
    weight = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        value = next(iter(D.from_tensors(3.0).map(lambda x: tf.nn.softplus(x * weight))))
        loss = value * weight
    assert float(tape.gradient(loss, weight)) == float(value)


def slowly(n):
    time.sleep(0.003)
    return n


def test_slow_calls_overlap_and_keep_their_order():
    barrier = threading.Barrier(3, timeout=20)

    def work(n):
        if n in (5, 6, 7):
            barrier.wait()
        return slowly(n)

    dataset = D.range(12).map(lambda n: tf.numpy_function(work, [n], tf.int64), num_parallel_calls=3)
    assert values(dataset) == list(range(12))


def test_prefetch_runs_ahead_within_its_bound_and_stops_when_dropped():
    made = []

    def numbers():
        while True:
            made.append(slowly(len(made)))
            yield made[-1]

    iterator = iter(D.from_generator(numbers, tf.int64).prefetch(4))
    assert [int(next(iterator)) for _ in range(3)] == [0, 1, 2]
    wait_until(lambda: len(made) >= 7)
    time.sleep(0.03)
    assert len(made) == 7
    del iterator
    gc.collect()
    wait_until(lambda: not any("prefetch" in thread.name for thread in our_threads()))


def test_threads_share_an_iterator():
    iterator, taken = iter(D.range(2000).map(lambda n: n + 1).prefetch(2)), []
    threads = [threading.Thread(target=lambda: taken.extend(map(int, iterator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(taken) == list(range(1, 2001))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_told_that_an_iterators_threads_are_gone():
    dataset = D.from_generator(lambda: map(slowly, range(9)), tf.int64).prefetch(1)
    iterator = iter(dataset)
    assert [int(next(iterator)) for _ in range(3)] == [0, 1, 2]
    if not (child := os.fork()):
        try:
            next(iterator)
        except tf.errors.FailedPreconditionError:
            os._exit(0 if values(dataset) == list(range(9)) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_interrupted_iterator_does_not_pass_for_a_finished_one():
    def interrupted():
        yield 1
        raise KeyboardInterrupt

    iterator = iter(D.from_generator(interrupted, tf.int32).batch(1))
    next(iterator)
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    with pytest.raises(tf.errors.CancelledError, match="KeyboardInterrupt"):
        next(iterator)


def test_a_generator_may_reuse_its_buffer():
    def rows():
        buffer = np.zeros(3, np.float32)
        for n in range(4):
            buffer[:] = n
            yield buffer

    (batch,) = values(D.from_generator(rows, tf.float32).batch(4))
    assert batch[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("initial", [None, [0.8, 0.2]])
def test_rejection_resample_reaches_the_target(initial):
    labels = (np.random.default_rng(0).random(1200) < 0.2).astype(np.int64)
    pairs = values(D.from_tensor_slices(labels).rejection_resample(lambda n: n, [0.5, 0.5], initial, seed=1))
    assert all(label == element for label, element in pairs)
    assert np.mean(pairs) == pytest.approx(0.5, abs=0.08)


def test_thousands_of_concatenations():
    dataset = D.range(0)
    for n in range(1500):
        dataset = dataset.concatenate(D.range(n, n + 1))
    assert values(dataset) == list(range(1500))
