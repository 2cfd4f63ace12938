"""Seeded random programs over every dtype, with empty shapes and NaN, whose results are exact.

Floats are kept to small whole numbers, so that no rounding can tip a comparison, a cast or an index.
"""

import math
import random

import numpy as np
import tensorflow as tf

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
SIGNED = [tf.int8, tf.int16, tf.int32, tf.int64]
INTEGERS = [*SIGNED, tf.uint8, tf.uint16, tf.uint32, tf.uint64]
REAL = FLOATS + INTEGERS
DTYPES = [*REAL, tf.bool]
EXTENTS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 129]
LARGEST = 60_000


def size_of(x):
    return math.prod(x.shape)


def tame(x):
    return tf.maximum(tf.minimum(x, 8), -8) if x.dtype.is_floating else x


class MixedProgram:
    """Calling it twice builds the same graph. It has `inputs` and `variables`."""

    def __init__(self, seed):
        self.seed, self.random, self.numbers = seed, random.Random(seed), np.random.default_rng(seed)
        arrays = [self.array(self.shape(), self.random.choice(DTYPES)) for _ in range(6)]
        self.inputs = [
            *map(tf.constant, arrays[:4]),
            tf.constant(self.numbers.integers(0, 1000, 40, np.int32)),
        ]
        self.variables = [tf.Variable(array) for array in arrays[4:]]

    def __call__(self, *inputs):
        self.random = random.Random(self.seed + 1)
        *pool, self.integers = inputs
        pool += [variable.read_value() for variable in self.variables]
        self.grow(pool, self.random.randint(5, 14), depth=0)
        return [*self.random.sample(pool[6:] or pool, min(len(pool[6:]), 3)), *pool[-2:]]

    def array(self, shape, dtype):
        values = np.asarray(self.numbers.integers(-8, 9, shape)).astype(dtype.as_numpy_dtype)
        if dtype.is_bool:
            return np.asarray(self.numbers.random(shape) < 0.5)
        edges = [dtype.min, dtype.max, dtype.max // 2 + 1] if dtype.is_integer else [np.nan]
        if self.random.random() < (0.7 if dtype.is_integer else 0.15):
            chosen = self.numbers.choice(np.array(edges, values.dtype), shape)
            values = np.where(self.numbers.random(shape) < 0.1, chosen, values)
        return values

    def shape(self, rank=None):
        while True:
            shape = self.random.choices(EXTENTS, k=rank or self.random.choice([0, 1, 1, 2, 2, 3, 4, 5]))
            if math.prod(max(extent, 1) for extent in shape) <= LARGEST // 4:
                return shape

    def grow(self, pool, steps, depth):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_binary, self.make_binary, self.make_cast, self.make_reduction]
        makers += [self.loop, self.branch, self.mapping] if depth < 2 else []
        for _ in range(steps):
            self.pool, self.depth = pool, depth
            result = self.random.choice(makers)(self.random.choice([*pool, *pool[-2:] * 2]))
            if math.prod(max(extent, 1) for extent in result.shape) <= LARGEST:
                pool.append(tame(result))

    def fit(self, shape, dtype, x=None):
        """Some tensor of the pool, cast, repeated and cut to a shape."""
        x = self.random.choice(self.pool) if x is None else x
        flat = tame(tf.cast(tf.reshape(x if size_of(x) else self.integers, [-1]), dtype))
        size = math.prod(shape)
        return tf.reshape(tf.tile(flat, [-(-size // flat.shape[0])])[:size], shape)

    def among(self, x, dtypes):
        return x if x.dtype in dtypes else tame(tf.cast(x, self.random.choice(dtypes)))

    def along(self, x, least=0):
        """`x`, or something with an axis of `least` elements or more; and that axis."""
        axes = [axis for axis, extent in enumerate(x.shape) if extent >= least]
        if not axes:
            return self.fit([self.random.choice(EXTENTS[3:])], x.dtype, x), 0
        return x, self.random.choice(axes)

    def other(self, x):
        """A tensor that broadcasts to `x`: a constant, one of the pool, or one made to fit."""
        shape = [extent if self.random.random() < 0.7 else 1 for extent in x.shape]
        fitting = [each for each in self.pool if each.shape == x.shape and each.dtype == x.dtype]
        constant = tf.cast(self.random.choice([0, 1, -1, 2, 3, 4, 7, 8]), x.dtype)
        made = self.fit(shape[self.random.randint(0, len(shape)) :], x.dtype)
        return self.random.choice([constant, made, made, *fitting[-2:]])

    def index(self, limit, count=None):
        start = self.random.randrange(20)
        return (self.integers[start] if count is None else self.integers[start : start + count]) % limit

    def make_cast(self, x):
        return tf.cast(x, self.random.choice(DTYPES))

    def make_bitcast(self, x):
        x, dtype = self.among(x, INTEGERS), self.random.choice(INTEGERS)
        if dtype.size > x.dtype.size:
            x = self.fit([*x.shape[:2], dtype.size // x.dtype.size], x.dtype, x)
        return tf.bitcast(x, dtype)

    def make_unary(self, x):
        if x.dtype.is_bool:
            return ~x
        if x.dtype.is_floating:
            op = self.random.choice([tf.floor, tf.math.ceil, tf.round, tf.math.is_nan, tf.math.is_finite])
            return op(x / 2)
        if x.dtype.is_unsigned:
            return self.random.choice([tf.bitwise.invert, tf.square])(x)
        return self.random.choice([tf.bitwise.invert, tf.abs, tf.sign, tf.negative, tf.square])(x)

    def make_binary(self, x):
        ops = [tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum]
        ops += [tf.less, tf.greater_equal, tf.equal, tf.not_equal]
        if x.dtype.is_integer:
            bits = tf.bitwise
            ops += [bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor, bits.left_shift, bits.right_shift]
        if x.dtype.is_bool:
            ops = [tf.logical_and, tf.logical_or, tf.math.logical_xor, tf.equal]
        return self.random.choice(ops)(*self.random.sample([x, self.other(x)], 2))

    def make_division(self, x):
        x = self.among(x, REAL)
        y = self.other(x)
        ops = [tf.math.floordiv, tf.math.floormod, tf.truncatediv]
        ops += [tf.truncatemod] if x.dtype in (tf.int32, tf.int64, tf.float32, tf.float64) else []
        return self.random.choice(ops)(x, tf.where(tf.equal(y, 0), tf.ones_like(y), y))

    def make_counter(self, x):
        """Integers whose bounds the compiler knows, near where they wrap."""
        start = self.random.choice([0, -5, 120, 250, 32_760, 2**31 - 1 - size_of(x)])
        counter = tf.reshape(tf.range(start, start + size_of(x)), x.shape)
        return self.make_division(self.make_binary(tf.cast(counter, self.random.choice(INTEGERS))))

    def make_select(self, x):
        return tf.where(self.other(tf.cast(x, tf.bool)), x, self.other(x))

    def make_reduction(self, x):
        axes = [axis for axis in range(x.shape.rank) if self.random.random() < 0.5]
        ops = [tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.math.count_nonzero]
        ops += [tf.reduce_prod] if x.dtype.is_integer else []
        op = self.random.choice([tf.reduce_any, tf.reduce_all] if x.dtype.is_bool else ops)
        return op(x, axes, keepdims=self.random.random() < 0.5)

    def make_position(self, x):
        x, axis = self.along(self.among(x, REAL), 1)
        return self.random.choice([tf.argmax, tf.argmin])(x, axis, self.random.choice([tf.int32, tf.int64]))

    def make_scan(self, x):
        x, axis = self.along(self.among(x, REAL))
        return tf.cumsum(x, axis, *self.random.choices([False, True], k=2))

    def make_sort(self, x):
        x, axis = self.along(self.among(x, REAL), 1)
        return self.random.choice([tf.sort, tf.argsort])(x, axis)

    def make_transpose(self, x):
        return tf.transpose(x, self.random.sample(range(x.shape.rank), x.shape.rank)) if x.shape.rank else x

    def make_slice(self, x):
        def pick(extent):
            ends = [self.random.choice([None, None, self.random.randint(-extent, extent + 1)]) for _ in "ab"]
            span = slice(*ends, self.random.choice([1, 1, 2, 3, -1, -2]))
            return self.random.choice([slice(None), span, self.index(extent) if extent else span])

        return x[tuple(pick(extent) for extent in x.shape)]

    def make_window(self, x):
        x, _ = self.along(x)
        sizes = [self.random.randint(0, extent) for extent in x.shape]
        return tf.slice(x, [self.index(extent - size + 1) for extent, size in zip(x.shape, sizes)], sizes)

    def make_rearrangement(self, x):
        x, axis = self.along(x)
        repeats = [self.random.choice([0, 2, 3]) if at == axis else 1 for at in range(x.shape.rank)]
        ops = [
            lambda: tf.reverse(x, [axis]),
            lambda: tf.roll(x, self.random.randint(-9, 9), axis),
            lambda: tf.tile(x, repeats),
            lambda: tf.repeat(x, repeats[axis], axis),
            lambda: tf.stack([x, self.fit(x.shape, x.dtype)], axis),
            lambda: tf.broadcast_to(x, [repeats[axis], *x.shape]),
            lambda: tf.reshape(x, x.shape[::-1]),
        ]
        return self.random.choice(ops)()

    def make_concat(self, x):
        x, axis = self.along(x)
        shape = x.shape.as_list()
        shape[axis] = self.random.choice(EXTENTS[:9])
        return tf.concat(
            self.random.sample([x, self.fit(shape, x.dtype), x], self.random.randint(2, 3)), axis
        )

    def make_pad(self, x):
        x, _ = self.along(x)
        mode = self.random.choice(["CONSTANT", "REFLECT", "SYMMETRIC"]) if size_of(x) else "CONSTANT"
        most = [3 if mode == "CONSTANT" else min(extent, 3) for extent in x.shape]
        return tf.pad(x, [self.random.choices(range(each), k=2) for each in most], mode)

    def make_gather(self, x):
        x, axis = self.along(x, 1)
        indices = self.index(x.shape[axis], self.random.randint(0, 20))
        return tf.gather(x, tf.cast(indices, self.random.choice([tf.int32, tf.int64])), axis=axis)

    def make_one_hot(self, x):
        indices = tf.reshape(self.among(x, [tf.uint8, tf.int32, tf.int64]), [-1])[:70]
        depth, axis = self.random.choice(EXTENTS), self.random.choice([0, -1])
        return tf.one_hot(indices, depth, axis=axis, dtype=self.random.choice(REAL))

    def make_scatter(self, x):
        x, count = self.among(x, REAL), self.random.randint(0, 20)
        if not (x.shape.rank and size_of(x)):
            return x
        rows, updates = self.index(x.shape[0], count), self.fit([count, *x.shape[1:]], x.dtype)
        if self.random.random() < 0.5:
            op = self.random.choice([tf.math.unsorted_segment_sum, tf.math.unsorted_segment_max])
            return op(updates, rows - 1, x.shape[0])
        ops = [tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_min, tf.tensor_scatter_nd_update]
        return self.random.choice(ops)(x, rows[:, None], updates)

    def make_matmul(self, x):
        x = self.among(x, [*FLOATS, tf.int32, tf.int64])
        x = x if x.shape.rank >= 2 else self.fit(self.shape(2), x.dtype, x)
        flip_a, flip_b = self.random.choices([False, True], k=2)
        terms, columns = x.shape[-2 if flip_a else -1], self.random.choice(EXTENTS)
        if math.prod(x.shape[:-2]) * max(x.shape[-2:]) * columns > 10 * LARGEST:
            return x
        batch = self.random.choice([[], x.shape[:-2]])
        y = self.fit([*batch, *([columns, terms] if flip_b else [terms, columns])], x.dtype)
        return tf.matmul(x, y, flip_a, flip_b)

    def make_image_op(self, x):
        dtype, channels = self.random.choice(FLOATS), self.random.choice([1, 3, 8, 17])
        sides = self.random.choices(range(3, 10), k=2)
        image = self.fit([self.random.randint(0, 2), *sides, channels], dtype, x)
        window, stride = self.random.randint(1, 3), self.random.randint(1, 3)
        padding = self.random.choice(["SAME", "VALID"])
        if self.random.random() < 0.4:
            return tf.nn.max_pool2d(image, window, stride, padding)
        filters = self.fit([window, window, channels, self.random.choice([1, 5, 33])], dtype)
        return tf.nn.conv2d(image, filters, stride, padding)

    def make_data_dependent_shape(self, x):
        flat = tf.reshape(self.among(x, REAL), [-1])
        return tf.reduce_sum(tf.boolean_mask(flat, flat > 1) * 2)

    def make_boxed(self, x):
        """Strings and complex numbers, which Python holds between native stretches."""
        if self.random.random() < 0.5:
            words = tf.strings.as_string(tf.cast(tf.reshape(x, [-1])[:50], tf.int32))
            return tf.strings.length(tf.concat([words, words[::-2]], 0))
        part = self.among(x, [tf.float32, tf.float64])
        number = tf.complex(part, self.other(part) + part * 0)
        return tf.math.imag(number * number + tf.math.conj(number))

    def make_assignment(self, x):
        variable = self.random.choice(self.variables)
        before, value = variable.read_value(), self.fit(variable.shape, variable.dtype, x)
        if variable.shape.rank and size_of(variable) and self.random.random() < 0.5:
            variable.scatter_nd_update(self.index(variable.shape[0], 1)[:, None], value[:1])
        else:
            variable.assign(tf.reverse(before, [0]) if variable.shape.rank and self.seed % 2 else value)
        return self.random.choice([before, variable.read_value()])

    def body(self, pool, depth, seed, models):
        """New tensors like the given ones. However often it is traced, it builds the same ops."""
        outer, self.random = self.random, random.Random(seed)
        self.grow(pool, self.random.randint(0, 3), depth + 1)
        self.pool = pool
        picks = [self.random.choice(pool[-3:]) for _ in models]
        results = [
            x if (x.shape, x.dtype) == (model.shape, model.dtype) else self.fit(model.shape, model.dtype, x)
            for x, model in zip(picks, models, strict=True)
        ]
        self.random = outer
        return results

    def branch(self, x):
        pool, depth, seeds = self.pool, self.depth, [self.random.random() for _ in range(2)]
        branches = [lambda seed=seed: self.body([*pool, x], depth, seed, [x])[0] for seed in seeds]
        return tf.cond(tf.math.count_nonzero(self.random.choice(pool)) % 2 > 0, *branches)

    def loop(self, x):
        pool, depth, seed = self.pool, self.depth, self.random.random()
        limit = self.random.choice([0, 1, 3, self.index(4)])

        def step(count, a, b):
            return count + 1, *self.body([*pool, count, a, b], depth, seed, [a, b])

        results = tf.while_loop(lambda count, a, b: count < limit, step, (0, x, self.random.choice(pool)))
        return self.random.choice(results[1:])

    def mapping(self, x):
        pool, depth, seed = self.pool, self.depth, self.random.random()
        rows = x[:3] if x.shape.rank else x[None]
        return tf.map_fn(lambda row: self.body([*pool, row], depth, seed, [row])[0], rows)
