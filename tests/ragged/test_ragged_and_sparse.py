"""Each expression gives what it gives in TensorFlow: eagerly, in a function, and as a gradient."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import Raised, asked_of_tensorflow, assert_same, outcome

RAGGED = """
R.from_row_splits([1, 2, 3], [0, 2, 2, 3]); R.from_row_starts(r, [0, 1]); R.from_row_limits(d, [1, 4])
R.from_row_lengths(r, [3, 0, 1]); R.from_value_rowids([1, 2, 3], [0, 0, 2], 5); R.from_value_rowids([], [])
R.from_uniform_row_length(r, 2); R.from_uniform_row_length(tf.zeros([0]), 0, nrows=3)
R.from_row_splits([1, 2], np.array([0, 2], np.int32)); R.from_nested_row_lengths([1, 2], [[2], [0, 2]])
R.from_nested_row_splits([1, 2], [[0, 2], [0, 1, 2]]); R.from_nested_value_rowids([1], [[0], [0]], [2, 1])
R.from_row_splits([1, 2], [1, 2]); R.from_row_splits([1, 2], [0, 3]); R.from_row_splits([1, 2], [0, 2, 1, 2])
R.from_row_splits([1], []); R.from_row_splits([1], [0.0, 1.0]); R.from_row_lengths([1], [2, -1])
R.from_value_rowids([1, 2], [1, 0]); R.from_value_rowids([1, 2], [0, 3], 2); R.from_value_rowids([1], [0, 0])
R.from_uniform_row_length([1, 2, 3], 2); R.from_row_starts([1], [0, 2])
R.from_tensor(d); R.from_tensor(d, [2, 0, 9, -1]); R.from_tensor(r.to_tensor(), padding=0)
R.from_tensor(u.to_tensor(), padding=[0, 0]); R.from_tensor(q.to_tensor(), q.nested_row_lengths())
R.from_tensor(q.to_tensor(), ragged_rank=2); R.from_tensor(q.to_tensor(), padding=0, ragged_rank=2)
u.to_tensor(shape=[None, 1, 3]); u.to_tensor(d[0, :2]); r.to_tensor(d[0])
r[None].to_tensor(shape=[2, None, 1]); q.to_tensor(shape=[1, 2, 1]); tf.ragged.range([1, 2], [3])
R.from_tensor(d, [1], 0); R.from_tensor([1]); R.from_sparse(r.to_sparse())
R.from_sparse(s)
r.values, r.row_splits, r.nrows(), r.row_starts(), r.row_limits(), r.value_rowids(), r.row_lengths()
q.flat_values, q.nested_row_splits, q.nested_value_rowids(), q.nested_row_lengths(), q.row_lengths(2)
u.row_lengths(2), u.row_lengths(0), u.bounding_shape(), q.bounding_shape([2, 1]), r.bounding_shape(1)
q.with_row_splits_dtype(tf.int32); r.with_values(r.values * 2); q.with_flat_values(q.flat_values[:, None])
r.to_tensor(); q.to_tensor(-1.0); u.to_tensor([7.0, 8.0]); w.to_tensor(); w.to_tensor("?", shape=[None, 4])
r.to_tensor(shape=[2, 2]); r.to_tensor(shape=[6, 5]); u.to_tensor(shape=[None, 1, 2]); r.to_tensor(shape=[1])
q.to_tensor(shape=tf.constant([3, -1, 1])); r[:0].to_tensor(); (r > 2).to_tensor(); r.to_sparse()
u.to_sparse()
q.merge_dims(0, 1); q.merge_dims(1, 2); q.merge_dims(0, -1); u.merge_dims(1, 2); q.merge_dims(2, 1)
r[0]; r[-1, 0]; r[1:3]; r[::-2]; r[:, :2]; r[:, -2:]; r[:, ::-1]; r[:, 2:0:-1]; r[:, 1::2]; r[None]
r[:, None]
r[..., None]; q[0]; q[0, 2]; q[:, 1:, :1]; q[..., -1:]; u[:, :, 0]; u[0, 1:]; r[i[0, 0]]; r[:, i[0, 1] :]
r[9]; r[:, 0]; r[0, 0, 0]; r[1.5]; r[None][:, 2]; r[None][:, 1:3]
tf.ragged.constant([[], []]); tf.ragged.constant([]); tf.ragged.constant(3); tf.ragged.constant([1, 2.5])
tf.ragged.constant([[[1, 2]], [], [[3, 4]]], inner_shape=(2,)); tf.ragged.constant([[[]]], ragged_rank=3)
tf.ragged.constant([np.ones([2, 3]), np.ones([1, 3])], ragged_rank=1); tf.ragged.constant([[1], 2])
tf.ragged.constant([[[1], [2, 3]]], ragged_rank=1); tf.ragged.constant([[1]], ragged_rank=2)
tf.ragged.constant([[1], [2, 3]], tf.float64, row_splits_dtype=tf.int32); tf.ragged.constant([np.arange(2)])
tf.ragged.range([2, 0, 3]); tf.ragged.range([0, 5], [4, 0], [3, -2]); tf.ragged.range(0.0, [1, 2], 0.75)
tf.ragged.range(3); tf.ragged.range([1], 2, 0); tf.ragged.row_splits_to_segment_ids([0, 2, 2, 3])
tf.ragged.segment_ids_to_row_splits([0, 0, 2], 4); tf.ragged.map_flat_values(tf.add, r, y=r)
tf.ragged.map_flat_values(tf.add, r, r[::-1]); tf.ragged.map_flat_values(lambda x: x[1:], r)
tf.ragged.stack([[1], [2, 3]]).to_tensor(); tf.ragged.stack([d, d[1:, 1:]]); tf.ragged.stack([r, d], 1)
tf.stack([r, r], 2)
tf.stack([r, r[1:]]); tf.concat([r, d], 0); tf.concat([r, d, r], 1); tf.concat([q, q], -1)
tf.concat([u, u], 2)
tf.concat([u, q], 0); tf.concat([r, r[1:]], 1); tf.concat([r, q], 0); tf.concat([w, tf.fill([3, 1], "#")], 1)
tf.ragged.boolean_mask(r, r > 1); tf.ragged.boolean_mask(d, d > 0); tf.ragged.boolean_mask(q, q > 2)
tf.ragged.boolean_mask(r, [True, False, False, True]); tf.ragged.boolean_mask(u, u[:, :, 0] > 1)
tf.ragged.stack_dynamic_partitions(r, [2, 0, 2, 0], 4); tf.dynamic_partition(r, [1, 0, 1, 1], 2)
tf.ragged.cross([w, w]); tf.ragged.cross([w, i, w.to_sparse()]); tf.ragged.cross_hashed([w, i], 1000)
tf.ragged.cross_hashed([i, w], hash_key=5)
"""

DISPATCH = """
r + 1; 2 - r; r * r; r / 2; r // 2; r % 2; r**2; -r; abs(r); r < 3; (r > 1) & (r < 4); ~(r > 1); r == r
r != 2
r + d[:, :1]; d[:, :1] * r; r + [[1.0]]; u + [1.0, 2.0]; u * r[:3, :, None][:1, :1]; r + d[:2, None, :1]
q + tf.reduce_sum(q, 2, keepdims=True); r + r[::-1]; r + d; i / 2; w + "s"; r + R.from_tensor(d[:, :1])
tf.exp(r); tf.nn.relu(r - 2); tf.nn.gelu(r); tf.nn.leaky_relu(-r); tf.nn.silu(r); tf.round(r / 3)
tf.cast(r, tf.int32); tf.zeros_like(q); tf.ones_like(w, tf.int8); tf.clip_by_value(r, 2, 3); tf.add_n([r, r])
tf.maximum(r, 2.5); tf.math.divide_no_nan(r, r - 1); tf.complex(r, r); tf.identity(q)
tf.math.scalar_mul(2, r)
tf.where(r > 2, r, -r); tf.where(r > 2, r, 0.0); tf.where(q > 2); tf.where([[True]], r, 1.0)
tf.reduce_sum(r); tf.reduce_sum(r, 0); tf.reduce_sum(q, 1); tf.reduce_sum(q, [0, 2]); tf.reduce_sum(u, -1)
tf.reduce_prod(q, 0); tf.reduce_max(r, 1); tf.reduce_min(u, 1); tf.reduce_mean(u, 1); tf.reduce_mean(i, 1)
tf.reduce_mean(r, keepdims=True); tf.reduce_sum(q, 1, keepdims=True); tf.reduce_sum(r, 2)
tf.reduce_mean(q, 0)
tf.gather(R.from_tensor(d), [1]); tf.tile(R.from_tensor(d), [1, 2]); R.from_tensor(d)[::2]
tf.nn.softmax(q, 1)
tf.reduce_any(r > 3, 1); tf.reduce_all(q > 1, 0); tf.math.reduce_variance(r, 0); tf.math.reduce_std(r)
tf.math.unsorted_segment_sum(r, [1, 0, 1, 1], 3); tf.math.unsorted_segment_max(i, i, 3)
tf.math.unsorted_segment_mean(r, [0, 0, 1, 1], 2); tf.math.unsorted_segment_sqrt_n(r, [0, 0, 1, 1], 2)
tf.cumsum(r, 1); tf.cumsum(q, 0, exclusive=True); tf.cumsum(u, 2); tf.cumsum(q, -1, reverse=True)
tf.nn.softmax(r); tf.nn.softmax(q); tf.nn.softmax(u, 1); tf.nn.dropout(r, 0.0)
tf.gather(r, [3, 0, 0]); tf.gather(r, 2); tf.gather(d, i); tf.gather(r, i); tf.gather(q, [[0, 1], [2, 2]])
tf.gather(r, [4]); tf.gather(u, [1, 1], axis=2); tf.gather(d[:3], i, batch_dims=1)
tf.gather(r[::2], [0], axis=1)
tf.gather(r[::2], [[2, 0], [1, 1]], batch_dims=1); tf.gather(d, i, axis=1)
tf.gather_nd(r, [[0, 2], [3, 0]]); tf.gather_nd(q, [[0, 2], [2, 0]])
tf.gather_nd(d, i[..., None])
tf.expand_dims(r, 0); tf.expand_dims(q, 1); tf.expand_dims(r, -1); tf.squeeze(r[None, :, None], [0, 2])
tf.squeeze(r, [1]); tf.squeeze(r); tf.tile(r, [2, 2]); tf.tile(u, [1, 0, 2]); tf.tile(q, [1, 2, 3])
tf.reverse(q, [0, 2]); tf.split(r, 2); tf.split(r, [1, 3]); tf.split(u, 2, 2); tf.split(r, 2, 1)
tf.one_hot(i, 3); tf.one_hot(i, 3, axis=1); tf.size(u), tf.rank(q), tf.shape(u)[0], tf.shape(u)[2]
tf.shape(r)[1]
tf.zeros(tf.shape(q)); tf.ones(tf.shape(u)[:2]); tf.fill(tf.shape(r), 2); tf.reshape(r.values, tf.shape(r))
tf.reshape(r, [2, 3]); tf.broadcast_to(d[:, :1], tf.shape(r)); tf.math.bincount(i)
tf.math.bincount(i, axis=-1)
tf.reduce_logsumexp(r[2:], 1); tf.matmul(u, u, transpose_b=True); tf.matmul(u, u, transpose_a=True)
tf.matmul(R.from_tensor(d), d, transpose_a=True); tf.nn.embedding_lookup(d, i); tf.transpose(r)
tf.map_fn(tf.reduce_sum, r, fn_output_signature=tf.float32); tf.map_fn(lambda x: x[:1] * 2, r)
tf.map_fn(lambda x: x[::-1], q); tf.map_fn(tf.range, i.values, fn_output_signature=SPEC)
tf.map_fn(lambda x: tf.sparse.retain(x, x.values > 1), s)
tf.cond(tf.reduce_sum(r) > 0, lambda: r[1:], lambda: r * 2); tf.debugging.assert_equal(r, r + 1)
"""

SPARSE = """
S([[0, 1]], [1, 2], [2, 2]); S([0], [1], [2]); s.with_values(s.values + 1); s * d[0]; s / 2.0; s * d[:3, :1]
s * d
tf.sparse.to_dense(s, d[0, 0]); tf.sparse.reduce_sum(s, 2)
tf.sparse.sparse_dense_matmul(S([[-1, 0]], [1.0], [1, 4]), d); tf.sparse.add(s, t * 0.0, 9.0)
tf.sparse.reduce_max(tf.sparse.retain(s, s.values > 9), 0); tf.sparse.to_dense(s); tf.sparse.to_dense(c, -1.0)
tf.sparse.to_dense(w.to_sparse()); tf.sparse.to_dense(o)
tf.sparse.to_dense(o, validate_indices=False); tf.sparse.to_dense(S([[2]], [1], [2])); tf.sparse.from_dense(d)
tf.sparse.from_dense([["", "a"]]); tf.sparse.reorder(o); tf.sparse.transpose(s)
tf.sparse.transpose(c, [1, 2, 0])
tf.sparse.reshape(s, [-1]); tf.sparse.reshape(c, [2, -1]); tf.sparse.reshape(s, [2, 2]); tf.sparse.eye(2, 3)
tf.sparse.expand_dims(s); tf.sparse.expand_dims(s, 0); tf.sparse.retain(s, [True, False, False, True])
tf.sparse.reset_shape(t); tf.sparse.reset_shape(s, [4, 5]); tf.sparse.reset_shape(s, [1, 1])
tf.sparse.concat(0, [s, t]); tf.sparse.concat(-1, [s, t]); tf.sparse.concat(0, [s, r.to_sparse()], True)
tf.sparse.concat(1, [s, r.to_sparse()]); tf.sparse.slice(s, [0, 1], [2, 9])
tf.sparse.slice(s, [5, 0], [1, 1])
tf.sparse.split(s, 2, 1); tf.sparse.split(c, 2, 0); tf.sparse.split(s, 4, 0)
tf.sparse.fill_empty_rows(s, 9.0)
tf.sparse.fill_empty_rows(o, 9.0); tf.sparse.to_indicator(i.to_sparse(), 4)
tf.sparse.map_values(tf.add, s, s)
tf.sparse.add(s, t); tf.sparse.add(s, t, 0.5); tf.sparse.add(d[:3], s); tf.sparse.add(s, d)
tf.sparse.add(d, d)
tf.sparse.maximum(s, t); tf.sparse.minimum(s, t); tf.sparse.softmax(s); tf.sparse.softmax(c)
tf.sparse.reduce_sum(s); tf.sparse.reduce_sum(c, [0, 2], True)
tf.sparse.reduce_sum(s, 1, output_is_sparse=True)
tf.sparse.reduce_max(t, 0); tf.sparse.reduce_max(c, -1, True, True); tf.sparse.reduce_max(s, [])
tf.sparse.sparse_dense_matmul(s, d[:3]); tf.sparse.sparse_dense_matmul(s, d, True, True)
tf.sparse.sparse_dense_matmul(d, s); tf.sparse.sparse_dense_matmul(d, s, adjoint_b=True)
tf.sparse.sparse_dense_matmul(s, d); tf.sparse.segment_sum(d, [0, 3, 3], [0, 0, 2])
tf.sparse.segment_mean(d, [0, 1, 3], [0, 0, 2], 4); tf.sparse.segment_sqrt_n(d, [0, 1, 3], [0, 0, 1])
tf.sparse.segment_sum(d, [0, 1], [1, 0]); tf.sparse.mask(tf.IndexedSlices(d, tf.range(4)), [1, 2]).values
tf.sparse.sampled_addmm([[0, 1], [3, 2]], [1.0, 2.0], [4, 3], d, d[:3], 0.5, 2.0)
tf.sparse.bincount(i); tf.sparse.bincount(i, axis=-1, binary_output=True)
tf.sparse.bincount([[1, 1], [0, 5]], axis=-1)
tf.sparse.bincount(i.to_sparse(), axis=-1, maxlength=2); tf.sparse.bincount([1, 1], [0.5, 2.0], minlength=4)
tf.sparse.bincount([1, 1], maxlength=9); tf.sparse.bincount([-1]); tf.math.bincount(i.to_sparse(), axis=-1)
tf.math.bincount(i.to_sparse(), minlength=5); tf.sparse.bincount(i, tf.cast(i, tf.float32), -1)
tf.sparse.cross([w.to_tensor("-"), w.to_sparse()]); tf.sparse.cross([w.to_sparse()] * 2, separator="+")
tf.sparse.cross_hashed([i.to_tensor(), w.to_sparse()], 100)
tf.sparse.cross_hashed([i.to_sparse()], hash_key=7)
tf.abs(t); tf.negative(s); tf.sqrt(s); tf.cast(s, tf.int32); tf.shape(c), tf.size(s), tf.rank(s); tf.exp(s)
tf.sets.intersection(i.to_tensor(), [[2, 9], [5, 5], [1, 0]])
tf.sets.union(w.to_sparse(), w[::-1].to_sparse())
tf.sets.difference(i.to_tensor(), i.to_sparse()); tf.sets.difference([[1, 2]], [[2, 3]], False)
tf.sets.size(i.to_sparse()); tf.sets.union(d, d); tf.sets.union([[1]], [[1], [2]])
tf.nn.embedding_lookup_sparse(d, i.to_sparse(), None); tf.nn.embedding_lookup_sparse(d, i, None, "sum", 1.0)
tf.nn.embedding_lookup_sparse(d, tf.cast(s, tf.int64).with_values([0, 1, 3, 3]), s, "sqrtn")
tf.nn.safe_embedding_lookup_sparse(d, (i - 1).to_sparse())
tf.nn.safe_embedding_lookup_sparse(d, i, default_id=3)
tf.nn.safe_embedding_lookup_sparse(d, t.with_values([0, 1, 3]), t)
tf.nn.safe_embedding_lookup_sparse(d, c.with_values([1, -1, 2]), combiner="sum")
"""

EAGER_ONLY = """
repr(r), str(q), repr(u), repr(w), repr(i[:0]), repr(s), repr(tf.shape(u))
repr(tf.ragged.constant([[1], [2]])); tf.sparse.bincount(np.array([2**40]))
q.to_list(), u.to_list(), r[::2, :2].numpy(), list(r.numpy()), list(r); r == r[::-1]; bool(r); R([1], None)
repr(tf.type_spec_from_value(u)), repr(tf.type_spec_from_value(s)), repr(SPEC._batch(2)), repr(SPEC)
SPEC.is_compatible_with(i[0]), tf.RaggedTensorSpec([None, None], tf.int32).is_compatible_with(i)
tf.RaggedTensorSpec(); tf.RaggedTensorSpec([2], ragged_rank=1); tf.nest.flatten((q, s), True)
(p := tf.experimental.RowPartition.from_row_lengths([2, 0, 1])).offsets_in_rows(), p.nvals(), repr(p)
tf.experimental.DynamicRaggedShape.from_lengths([2, 2, (1, 0, 2, 1), 3])[:3].inner_shape
"""


def expressions(*tables):
    return [each for table in tables for line in table.split("\n") if line for each in line.split("; ")]


TRACEABLE = expressions(RAGGED, DISPATCH, SPARSE)


def operands(tf):
    return {
        "r": tf.ragged.constant([[1.0, 2.0, 3.0], [], [4.0, 5.0], [0.5]]),
        "q": tf.ragged.constant([[[1.0, 2.0], [], [3.0]], [], [[4.0, 5.0, 6.0]]]),
        "u": tf.ragged.constant([[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]], ragged_rank=1),
        "i": tf.ragged.constant([[2, 0, 2], [], [1]]),
        "w": tf.ragged.constant([["a", "bc"], ["d"], ["e", "f", "g"]]),
        "d": tf.constant([[1.0, 0.0, -2.0], [3.0, 4.0, 0.0], [0.0, 0.0, 0.0], [0.5, 6.0, 7.0]]),
        "s": tf.SparseTensor([[0, 0], [0, 2], [2, 1], [2, 2]], [1.0, 2.0, 3.0, 4.0], [3, 3]),
        "t": tf.SparseTensor([[0, 0], [1, 1], [1, 2]], [-1.0, 5.0, -6.0], [3, 3]),
        "o": tf.SparseTensor([[2, 1], [0, 1], [0, 0]], [1.0, 2.0, 3.0], [3, 2]),
        "c": tf.SparseTensor([[0, 0, 1], [0, 0, 2], [2, 1, 0]], [1.0, 2.0, 3.0], [3, 2, 4]),
    }


def evaluate(tf, expression, values):
    spec = tf.RaggedTensorSpec([None], tf.int32)
    return eval(
        expression, {"tf": tf, "np": np, "R": tf.RaggedTensor, "S": tf.SparseTensor, "SPEC": spec, **values}
    )


def parts(tf, value):
    def describe(x):
        if isinstance(x, tf.RaggedTensor | tf.SparseTensor):
            return {"kind": type(x).__name__, "shape": x.shape, "parts": tf.nest.flatten(x, True)}
        return x

    return tf.nest.map_structure(describe, value)


def floats_in(tf, value):
    return [x for x in tf.nest.flatten(value, True) if tf.is_tensor(x) and x.dtype == tf.float32]


def gradients(tf, expression, values):
    sources = floats_in(tf, values)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = [tf.reshape(x, [-1]) for x in floats_in(tf, evaluate(tf, expression, values))]
        loss = sum(tf.reduce_sum(x * tf.cos(tf.range(tf.size(x), dtype=tf.float32))) for x in outputs)
    if not outputs:
        return None
    return [tf.convert_to_tensor(x) for x in tape.gradient(loss, sources, unconnected_gradients="zero")]


@asked_of_tensorflow
def answers(tf):
    values = operands(tf)
    return {
        each: {
            "value": outcome(lambda: parts(tf, evaluate(tf, each, values))),
            "gradient": outcome(gradients, tf, each, values),
        }
        for each in TRACEABLE + expressions(EAGER_ONLY)
    }


@pytest.mark.parametrize("expression", TRACEABLE + expressions(EAGER_ONLY))
def test_eager(expression):
    expected, values = answers()[expression], operands(tf)
    assert_same(outcome(lambda: parts(tf, evaluate(tf, expression, values))), expected["value"])
    # TensorFlow has no gradient for sparse.concat.
    if (
        expression in TRACEABLE
        and isinstance(expected["gradient"], list)
        and "sparse.concat" not in expression
    ):
        assert_same(gradients(tf, expression, values), expected["gradient"])


@pytest.mark.parametrize("expression", TRACEABLE)
def test_traced_with_unknown_sizes(expression):
    values = operands(tf)
    specs = {name: tf.type_spec_from_value(x) for name, x in values.items()}
    specs["d"] = tf.TensorSpec([None, 3])
    specs |= {name: tf.SparseTensorSpec([None] * values[name].shape.rank) for name in "stoc"}
    specs |= {name: specs[name]._unbatch()._batch(None) for name in "rqiw"}
    specs["u"] = tf.RaggedTensorSpec([None, None, 2], ragged_rank=1)
    traced = tf.function(lambda values: evaluate(tf, expression, values), [specs], autograph=False)
    expected = outcome(lambda: tf.nest.flatten(evaluate(tf, expression, values), True))
    found = outcome(lambda: tf.nest.flatten(traced(values), True))
    if isinstance(expected, Raised):
        assert isinstance(found, Raised)
    else:
        assert_same(found, expected)


@pytest.mark.parametrize("expression", ["tf.gather(r, [[0]] * 4, batch_dims=1)", "tf.gather_nd(r, [[1, 0]])"])
def test_an_index_past_its_row_never_reads_the_next_row(expression):
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range for the length of its row"):
        evaluate(tf, expression, operands(tf))


@pytest.mark.parametrize(
    ("expression", "dense"),
    [
        ("tf.gather_nd(q, [0]).to_tensor()", "q[0].to_tensor()"),
        ("tf.matmul(u, d[:2]).to_tensor()", "u.to_tensor() @ d[:2]"),
        ("R.from_tensor(d[:0]).to_tensor()", "d[:0]"),
        ("tf.nn.log_softmax(r)[0]", "tf.nn.log_softmax(r[0])"),
        ("(r.with_row_splits_dtype(tf.int32) + r).to_tensor()", "r.to_tensor() * 2"),
        (
            "tf.sparse.to_dense(tf.sparse.concat(1, [s, t]))",
            "tf.concat([*map(tf.sparse.to_dense, (s, t))], 1)",
        ),
    ],
)
def test_what_tensorflow_lacks_agrees_with_dense_ops(expression, dense):
    values = operands(tf)
    assert_same(evaluate(tf, expression, values), evaluate(tf, dense, values))
    assert_same(gradients(tf, expression, values), gradients(tf, dense, values))


def test_coordinates_too_large_for_one_key_are_sorted():
    far = 2**62
    x = tf.SparseTensor([[far, 1], [0, far], [far, 0]], [1, 2, 3], [far + 1, far + 1])
    assert tf.sparse.add(x, x).values.numpy().tolist() == [4, 6, 2]


def test_gradients_keep_the_rows_and_coordinates_of_their_source():
    values = operands(tf)
    r, s = values["r"], values["s"]
    with tf.GradientTape() as tape:
        tape.watch([r, s])
        loss = tf.reduce_sum(r * r) + tf.sparse.reduce_sum(s * 3.0)
    for_r, for_s = tape.gradient(loss, [r, s])
    assert for_r.to_list() == (2 * r).to_list()
    assert_same([for_s.indices, for_s.values], [s.indices, tf.fill([4], 3.0)])


def test_a_loop_carries_a_growing_ragged_tensor():
    @tf.function
    def grow(x):
        return tf.while_loop(lambda x: tf.size(x) < 20, lambda x: [tf.concat([x, x], 1)], [x])[0]

    assert grow(operands(tf)["i"]).row_lengths().numpy().tolist() == [24, 0, 8]


def test_an_op_with_no_ragged_form_says_what_to_do():
    with pytest.raises(ValueError, match=r"RaggedTensor. Pad it with .to_tensor\(\)"):
        tf.sort(operands(tf)["r"])


def test_map_fn_of_no_rows_in_a_function():
    spec = tf.RaggedTensorSpec([None, None])
    doubled = tf.function(lambda x: tf.map_fn(lambda row: row * 2, x), [spec])
    assert doubled(operands(tf)["r"][:0]).to_list() == []
