"""Sources and transformations, held against TensorFlow: their elements, specs, cardinality and errors."""

import collections

import numpy as np

from oracle import outcome, same_as_tensorflow

Point = collections.namedtuple("Point", "x y")


def plain(tf, value):
    def leaf(part):
        if isinstance(part, tf.data.Dataset):
            return [plain(tf, each) for each in part]
        if isinstance(part, tf.RaggedTensor):
            return [part.flat_values, list(part.nested_row_splits)]
        return [part.indices, part.values, part.dense_shape] if isinstance(part, tf.SparseTensor) else part

    return tf.nest.map_structure(leaf, value)


def walk(tf, dataset, most=60):
    """Elements, with the class of each error in its place."""
    iterator, found = iter(dataset), []
    for _ in range(most):
        try:
            found.append(plain(tf, next(iterator)))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            found.append(type(error).__name__)
    return found


def described(tf, **datasets):
    return {
        name: {"spec": repr(each.element_spec), "count": each.cardinality(), "elements": walk(tf, each)}
        for name, each in datasets.items()
    }


def joined(dataset):
    return np.concatenate([np.ravel(each) for each in dataset.as_numpy_iterator()])


@same_as_tensorflow
def test_sources(tf):
    D = tf.data.Dataset
    return described(
        tf,
        range=D.range(5),
        down=D.range(9, 1, -3, output_type=tf.float32),
        empty=D.range(3, 1),
        tensors=D.from_tensors(([1, 2], {"b": "x", "a": None})),
        slices=D.from_tensor_slices({"b": [[1.0], [2.0]], "a": Point(["x", "y"], [True, False])}),
        lists=D.from_tensor_slices([[1, 2], [3, 4]]),
        no_rows=D.from_tensor_slices(np.zeros((0, 2))),
        counter=D.counter(3, -2, tf.int32),
        random=D.random(4),
        listed=tf.data.experimental.from_list([(1, "a"), (2, "b")]),
    )


@same_as_tensorflow
def test_positions(tf):
    D = tf.data.Dataset
    found = {}
    sources = {
        "table": D.from_tensor_slices(np.arange(11)),
        "blocks": D.range(4).concatenate(D.range(4, 11)),
        "single": D.from_generator(lambda: range(11), output_signature=tf.TensorSpec((), tf.int64)),
    }
    for name, d in sources.items():
        found[name] = described(
            tf,
            take=d.take(6),
            take_all=d.take(-1).take(20),
            take_none=d.take(0) if name != "single" else d,
            skip=d.skip(5),
            skip_all=d.skip(30),
            shard=d.shard(3, 2),
            repeat=d.repeat(2),
            forever=d.repeat(),
            never=d.skip(30).repeat(),
            one_again=d.take(1).repeat(5),
            enumerate=d.enumerate(7),
            zip=D.zip({"a": d, "b": (d.skip(2), D.range(100))}),
            batch=d.batch(3),
            dropped=d.batch(3, drop_remainder=True),
            twice=d.batch(2, drop_remainder=True).batch(2),
            unbatch=d.batch(3).unbatch(),
            unbatch_static=d.batch(3, drop_remainder=True).unbatch(),
            rebatch=d.batch(4).rebatch(3),
            rebatch_static=d.batch(4, drop_remainder=True).rebatch(2),
            rebatch_cycle=d.batch(4).rebatch([1, 3], drop_remainder=True),
            concatenate=d.batch(2, drop_remainder=True).concatenate(d.batch(3, drop_remainder=True)),
            prefetch=d.prefetch(2).cache(),
        )
    return found


@same_as_tensorflow
def test_functions(tf):
    D = tf.data.Dataset
    d, offset = D.range(30), tf.constant([0.5, 1.5])

    def collatz(n):
        steps = 0
        while n > 1:
            n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
        return steps

    def signed(n):
        if n % 3 == 0:
            n = -n
        return n

    reducer = tf.data.experimental.Reducer(lambda key: key * 100, lambda s, n: s + n, lambda s: (s, s + 1))
    return described(
        tf,
        map=d.map(lambda n: [n * 2, {"v": tf.cast(n, tf.float32) + offset, "same": [1, 2]}, None]),
        named=D.zip(Point(d, d)).map(lambda point: point.x + point.y, num_parallel_calls=2),
        branch=d.map(signed),
        loop=d.map(collatz),
        growing=d.map(lambda n: tf.range(n % 4)).map(tf.reduce_sum),
        python=d.map(lambda n: tf.numpy_function(np.square, [n], tf.int64)),
        filter=d.filter(lambda n: n % 4 == 1),
        take_while=d.take_while(lambda n: n < 17),
        scan=d.take(4).scan(tf.zeros([0], tf.int64), lambda s, n: (tf.concat([s, [n]], 0), s)),
        unique=d.map(lambda n: n * n % 7).unique(),
        reducer=d.apply(tf.data.experimental.group_by_reducer(lambda n: n % 3, reducer)),
        padded=d.take(2).map(lambda n: {"n": n}).apply(tf.data.experimental.pad_to_cardinality(4)),
    ) | {
        "reduce": d.reduce((np.int64(0), {"n": 0}), lambda s, n: (s[0] + n, {"n": s[1]["n"] + 1})),
        "single": d.batch(50).get_single_element(),
        "at": tf.data.experimental.at(d, 4),
        "len": len(d),
    }


@same_as_tensorflow
def test_nested_datasets(tf):
    D = tf.data.Dataset
    d = D.range(7)
    found = described(
        tf,
        flat_map=d.flat_map(lambda n: D.range(n)),
        group=D.range(20).group_by_window(lambda n: n % 3, lambda key, w: w.batch(9), window_size=4),
        sized=d.group_by_window(lambda n: n % 2, lambda key, w: w.batch(9), window_size_func=lambda k: k + 2),
        choose=D.choose_from_datasets([d.take(2), d.skip(3)], D.range(2).repeat(9)),
        choose_all=D.choose_from_datasets([d.take(2), d.skip(3)], D.range(2).repeat(9), False),
        of_datasets=D.from_tensors(d).repeat(2).flat_map(lambda inner: inner.take(2)),
    )
    for size, shift, stride, drop in [
        (3, None, 1, False),
        (3, 1, 2, False),
        (2, 5, 1, True),
        (3, 2, 2, True),
    ]:
        windows = D.zip(d, d.map(lambda n: -n)).window(size, shift, stride, drop)
        found[f"window {size} {shift} {stride}"] = described(tf, window=windows)
    for cycle, block, calls in [(1, 1, None), (2, 3, None), (3, 1, 2), (4, 2, 4), (9, 2, None)]:
        mixed = d.interleave(lambda n: D.range(100 * n, 100 * n + n * n * 5 % 23), cycle, block, calls)
        found[f"interleave {cycle} {block}"] = joined(mixed)
    return found


@same_as_tensorflow
def test_shuffle_has_tensorflows_order(tf):
    D = tf.data.Dataset
    sources = {
        "table": D.from_tensor_slices(np.arange(9000)),
        "blocks": D.range(9000).map(lambda n: n + 1),
        "loose": D.range(90).map(lambda n: tf.fill([n % 3], n)),
        "single": D.range(90).scan(0, lambda state, n: (state, n)),
    }
    found = {}
    for name, source in sources.items():
        for size in [1, 7, 5000, 20000]:
            shuffled = (
                source.shuffle(size, seed=3).batch(500) if name != "loose" else source.shuffle(size, seed=3)
            )
            found[f"{name} {size}"] = [joined(shuffled), joined(shuffled), joined(shuffled)]
    d = D.range(12)
    found["fixed"] = joined(d.shuffle(5, seed=0, reshuffle_each_iteration=False).repeat(3))
    repeated = d.shuffle(5, seed=tf.constant(8, tf.int64)).repeat(3)
    found["repeated"] = [joined(repeated), joined(repeated)]
    found["whole"] = joined(d.shuffle(tf.data.UNKNOWN_CARDINALITY, seed=2))
    tf.random.set_seed(5)
    found["global"] = [joined(d.shuffle(5)), joined(d.shuffle(5)), joined(d.shuffle(5, seed=1))]
    found["sample"] = joined(D.sample_from_datasets([d, D.range(50, 70)], [0.3, 0.7], seed=2))
    found["even"] = joined(D.sample_from_datasets([d, d.skip(6)], seed=2, stop_on_empty_dataset=True))
    varied = D.random(1, rerandomize_each_iteration=True).take(3)
    found["random"] = [joined(varied), joined(varied)]
    tf.random.set_seed(None)
    return found


@same_as_tensorflow
def test_errors_surface_at_their_element(tf):
    D = tf.data.Dataset
    table = tf.range(100)
    d = D.range(40).map(lambda n: tf.gather(table, tf.where(n % 17 == 16, n + 100, n)))

    def faulty():
        yield [1]
        raise KeyError("gone")

    vector = tf.TensorSpec([1], tf.int32)
    return {
        "map": walk(tf, d),
        "batch": walk(tf, d.take(99).batch(5)),
        "ignored": walk(tf, d.ignore_errors().batch(5)),
        "prefetched": walk(tf, d.prefetch(3).take(20)),
        "zip": walk(tf, D.zip(d, D.range(99))),
        "filter": walk(tf, d.filter(lambda n: n % 2 == 0)),
        "shapes": walk(tf, D.range(4).map(lambda n: tf.range(n // 3)).batch(2)),
        "raises": walk(tf, D.from_generator(faulty, output_signature=vector), 2),
        "misfit": walk(tf, D.from_generator(lambda: [[1], [1, 2]], output_signature=vector), 2),
        "fewer": walk(tf, D.range(3).apply(tf.data.experimental.assert_cardinality(4)), 4),
        "more": walk(tf, D.range(3).apply(tf.data.experimental.assert_cardinality(2)), 3),
        "too long": walk(tf, D.range(4).map(tf.range).padded_batch(2, [2])),
    }


@same_as_tensorflow
def test_mistakes(tf):
    D = tf.data.Dataset
    d = D.range(4)
    rows = d.map(tf.range)
    mistakes = [
        lambda: d.batch(0),
        lambda: d.batch(2.5),
        lambda: d.shuffle(0),
        lambda: d.shard(2, 2),
        lambda: d.window(0),
        lambda: d.unbatch(),
        lambda: D.range(1, 5, 0),
        lambda: D.range(),
        lambda: D.from_tensor_slices(3),
        lambda: D.from_tensor_slices(([1, 2], [1, 2, 3])),
        lambda: D.from_tensor_slices([[1], [1, 2]]),
        lambda: D.zip([d, d]),
        lambda: D.from_generator(iter([1]), tf.int32),
        lambda: D.from_generator(list),
        lambda: d.map(lambda a, b: a),
        lambda: d.map(lambda n: object()),
        lambda: d.filter(lambda n: n),
        lambda: d.concatenate(D.from_tensors(1.0)),
        lambda: d.reduce(0, lambda s, n: n),
        lambda: d.scan(0, lambda s, n: s),
        lambda: d.get_single_element(),
        lambda: d.apply(lambda _: 1),
        lambda: len(d.repeat()),
        lambda: len(d.filter(lambda n: True)),
        lambda: rows.padded_batch(2, [1, 1]),
        lambda: rows.padded_batch(2, padding_values=0.5),
        lambda: iter(d.take(0)).get_next(),
        lambda: iter(d.take(0)).get_next_as_optional().get_value(),
        lambda: setattr(tf.data.Options(), "determinstic", True),
        lambda: setattr(tf.data.Options(), "deterministic", 1),
        lambda: setattr(d.options(), "deterministic", True),
    ]
    return [outcome(mistake) for mistake in mistakes]


@same_as_tensorflow
def test_generators(tf):
    D = tf.data.Dataset

    def pairs(count, word):
        for n in range(count):
            yield {"n": n, "row": [0.5] * n}, word

    signature = {"n": tf.TensorSpec((), tf.int64), "row": tf.TensorSpec([None])}, tf.TensorSpec((), tf.string)
    ragged = tf.RaggedTensorSpec([None, None], tf.int32)
    return described(
        tf,
        signature=D.from_generator(pairs, args=(3, "é"), output_signature=signature),
        types=D.from_generator(lambda: [(1, [2.0])], (tf.int8, tf.float64), ([], [None])),
        no_shapes=D.from_generator(lambda: [np.eye(2)], tf.float32),
        ragged=D.from_generator(lambda: [tf.ragged.constant([[1], [2, 3]])], output_signature=ragged),
    )


@same_as_tensorflow
def test_batches_of_unequal_elements(tf):
    D = tf.data.Dataset
    rows = D.range(7).map(lambda n: tf.range(n * 5 % 7))
    words = D.range(3).map(lambda n: (tf.fill([n, 2], "a"), n))
    ragged = tf.ragged.constant([[[1], []], [], [[2, 3], [4], [5]]])
    sparse = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], [1.0, 2.0, 3.0], [4, 5])
    return described(
        tf,
        padded=rows.padded_batch(3),
        fixed=rows.padded_batch(3, [8], tf.constant(-1, tf.int64), drop_remainder=True),
        nested=words.padded_batch(2, ([None, 3], []), ("?", None)),
        buckets=rows.bucket_by_sequence_length(tf.size, [2, 5], [2, 2, 3]),
        boundary=rows.bucket_by_sequence_length(tf.size, [3, 8], [2, 3, 1], pad_to_bucket_boundary=True),
        ragged=rows.ragged_batch(3),
        mixed=words.ragged_batch(2, row_splits_dtype=tf.int32),
        inner=D.range(3).map(lambda n: tf.fill([2, n], n)).ragged_batch(2),
        sparse=rows.sparse_batch(3, [7]),
        ragged_rows=D.from_tensor_slices((ragged, [1, 2, 3])),
        ragged_again=D.from_tensor_slices(ragged).batch(2),
        flat_rows=D.from_tensor_slices(ragged.values).batch(2).unbatch(),
        sparse_rows=D.from_tensor_slices(sparse),
        sparse_again=D.from_tensor_slices(sparse).shuffle(4, seed=1).batch(3),
        whole=D.from_tensors((ragged, sparse)).repeat(6).map(lambda r, s: (r * 2, s)),
    )


@same_as_tensorflow
def test_inside_a_function(tf):
    D = tf.data.Dataset
    scale = tf.Variable(1, dtype=tf.int64)
    scaled = D.range(4).map(lambda n: n * scale)

    @tf.function
    def total(dataset):
        result = tf.constant(0, tf.int64)
        for number, value in enumerate(dataset):
            result += number * value
            scale.assign_add(0)
        return result

    @tf.function
    def until_three(iterator):
        last = tf.constant(-1, tf.int64)
        for value in iterator:
            last = value
            if value == 3:
                break
        return last

    @tf.function
    def built(values, size):
        dataset = D.from_tensor_slices(values).map(lambda v: v + values[0]).batch(size)
        iterator = iter(dataset)
        first, second = next(iterator), iterator.get_next_as_optional()
        return first, second.has_value(), dataset.reduce(0.0, lambda s, b: s + tf.reduce_sum(b)), dataset

    @tf.function
    def paired(left, right):
        result = tf.cast(len(left), tf.int64)
        for a, b in zip(left, right):
            result += a * b
        return result

    found = [total(scaled)]
    scale.assign(3)
    iterator, step = iter(D.range(6)), tf.function(lambda source: next(source))
    found += [
        total(scaled),
        until_three(iterator),
        next(iterator),
        step(iterator),
        outcome(lambda: step(iterator)),
    ]
    found += [plain(tf, built(tf.constant([1.0, 2.0, 3.0]), tf.constant(size, tf.int64))) for size in (2, 3)]
    return [*found, paired(D.range(3), D.range(5, 10)), total.experimental_get_tracing_count()]


@same_as_tensorflow
def test_optionals_pass_through_control_flow(tf):
    Optional = tf.experimental.Optional

    @tf.function
    def last_of(iterator, most):
        def body(count, last, upcoming):
            kept = tf.cond(upcoming.get_value() > 0, lambda: upcoming, lambda: last)
            return count + 1, kept, iterator.get_next_as_optional()

        start = 0, Optional.empty(iterator.element_spec), iterator.get_next_as_optional()
        return tf.while_loop(lambda count, _, upcoming: (count < most) & upcoming.has_value(), body, start)[1]

    results = [last_of(iter(tf.data.Dataset.range(count)), tf.constant(3)) for count in (1, 2, 9)]
    pair = Optional.from_value((1, {"a": [2.0]}))
    return [[each.get_value() if each.has_value() else None for each in results], pair.get_value()]


@same_as_tensorflow
def test_options_merge(tf):
    first, second = tf.data.Options(), tf.data.Options()
    first.deterministic, first.threading.private_threadpool_size = True, 3
    second.experimental_deterministic, second.autotune.enabled = False, True
    d = tf.data.Dataset.range(2)
    merged = tf.data.Dataset.zip(d.with_options(first), d).batch(2).with_options(second).options()
    return [
        merged.deterministic,
        merged.threading.private_threadpool_size,
        merged.autotune.enabled,
        first == second,
    ]
