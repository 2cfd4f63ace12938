"""Seeded random programs: each step applies a random op to tensors made so far."""

import math
import random

import numpy as np
import tensorflow as tf

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 33, 48, 70]
LARGEST = 150_000


class Program:
    """Calling it twice builds the same graph. It has `inputs` and `variables`."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype = seed, dtype
        self.random = random.Random(seed)
        numbers = np.random.default_rng(seed)
        arrays = [numbers.uniform(-1, 1, self.shape()).astype(dtype) for _ in range(5)]
        self.inputs = [*map(tf.constant, arrays[:3]), tf.constant(numbers.integers(0, 1000, 40, np.int32))]
        self.variables = [tf.Variable(array) for array in arrays[3:]]

    def __call__(self, *inputs):
        self.random = random.Random(self.seed + 1)
        *floats, self.integers = inputs
        with tf.GradientTape() as tape:
            tape.watch(floats)
            pool = [*floats, *(variable.read_value() for variable in self.variables)]
            self.grow(pool, self.random.randint(4, 14), depth=0)
            outputs = [*self.random.sample(pool, 2), *pool[-2:]]
            loss = tf.add_n([tf.reduce_mean(tf.tanh(output)) for output in outputs])
        if self.random.random() < 0.6:
            gradients = tape.gradient(loss, [*floats, *self.variables], unconnected_gradients="zero")
            outputs += [tf.convert_to_tensor(each) * math.prod(each.shape) ** 0.5 for each in gradients[:3]]
            for variable, gradient in zip(self.variables, gradients[3:], strict=True):
                variable.assign_sub(tf.convert_to_tensor(gradient))
        return outputs

    def shape(self):
        while True:
            shape = self.random.choices(EXTENTS, k=self.random.choice([0, 1, 2, 2, 2, 3, 3, 4]))
            if math.prod(shape) <= LARGEST:
                return shape

    def grow(self, pool, steps, depth):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_unary, self.make_binary, self.make_binary, self.make_matmul]
        makers += [self.loop, self.branch, self.recurrence] if depth < 2 else []
        for _ in range(steps):
            self.pool, self.depth = pool, depth
            x = self.random.choice([*pool, *pool[-2:] * 3])
            result = self.random.choice(makers)(x)
            if 0 < math.prod(result.shape) <= LARGEST:
                pool.append(result)

    def fit(self, shape, x=None):
        """Some tensor of the pool, repeated and cut to a shape."""
        flat = tf.reshape(self.random.choice(self.pool) if x is None else x, [-1])
        size = math.prod(shape)
        return tf.reshape(tf.tile(flat, [-(-size // flat.shape[0])])[:size], shape)

    def ranked(self, x, rank=1):
        return x if x.shape.rank >= rank else self.fit([*self.random.choices(EXTENTS[:9], k=rank)], x)

    def axis(self, x):
        return self.random.randrange(x.shape.rank)

    def index(self, limit, count=None):
        start = self.random.randrange(20)
        return (self.integers[start] if count is None else self.integers[start : start + count]) % limit

    def make_unary(self, x):
        ops = [tf.tanh, tf.sigmoid, tf.negative, tf.sin, tf.nn.relu, tf.nn.gelu, tf.nn.softplus, tf.identity]
        ops += [lambda x: tf.sqrt(x * x + 1), lambda x: tf.math.log(x * x + 1), lambda x: tf.exp(-x * x)]
        return self.random.choice(ops)(x)

    def make_binary(self, x):
        shape = [extent if self.random.random() < 0.7 else 1 for extent in x.shape]
        fitting = [other for other in self.pool if other.shape == x.shape]
        y = self.random.choice([self.fit(shape[self.random.randint(0, len(shape)) :]), *fitting])
        ops = [tf.add, tf.subtract, lambda x, y: tf.tanh(x) * y, lambda x, y: x / (y * y + 1)]
        return self.random.choice(ops)(x, y)

    def make_select(self, x):
        chosen = tf.reshape(tf.range(math.prod(x.shape)) + self.index(5), x.shape) % 3 > 0
        return tf.where(chosen, x, self.fit(x.shape))

    def make_reduction(self, x):
        axes = [axis for axis in range(x.shape.rank) if self.random.random() < 0.5]
        op = self.random.choice([tf.reduce_mean, tf.reduce_mean, tf.reduce_logsumexp])
        return op(x, axes, keepdims=self.random.random() < 0.5)

    def make_extreme(self, x):
        x = self.ranked(x)
        return tf.stop_gradient(self.random.choice([tf.reduce_max, tf.reduce_min])(x, self.axis(x)))

    def make_softmax(self, x):
        x = self.ranked(x)
        return tf.nn.softmax(x, self.axis(x))

    def make_empty(self, x):
        """Tensors without elements, whose sums and gradients are zeros."""
        x = self.ranked(x, 2)
        nothing = tf.tanh(x[..., :0])
        if self.random.random() < 0.5:
            return tf.concat([nothing, x], -1) + tf.reduce_sum(nothing, -1, keepdims=True)
        return x + nothing @ tf.linalg.matrix_transpose(self.fit([x.shape[-1], 1])[:, :0])

    def make_scan(self, x):
        x = self.ranked(x)
        axis = self.axis(x)
        return tf.cumsum(x, axis, *self.random.choices([False, True], k=2)) / x.shape[axis]

    def make_transpose(self, x):
        return tf.transpose(x, self.random.sample(range(x.shape.rank), x.shape.rank)) if x.shape.rank else x

    def make_reshape(self, x):
        size, shape = math.prod(x.shape), []
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.random.choice([extent for extent in range(1, 71) if size % extent == 0]))
            size //= shape[-1]
        return tf.reshape(x, [*shape, size])

    def make_slice(self, x):
        def pick(extent):
            start = self.random.randrange(extent)
            spans = [slice(None), slice(start, None), slice(None, start + 1), slice(None, None, -1)]
            return self.random.choice(
                [*spans, slice(start % 2 if extent > 1 else 0, None, 2), start, self.index(extent)]
            )

        return x[tuple(pick(extent) for extent in x.shape)]

    def make_split(self, x):
        x = self.ranked(x)
        axis = self.axis(x)
        parts = tf.split(x, next(count for count in (4, 3, 2, 1) if x.shape[axis] % count == 0), axis)
        return tf.add_n([self.make_unary(part) for part in parts])

    def make_gates(self, x):
        """Slices side by side or overlapping, whose gradients are added up."""
        x = self.ranked(x)
        width = max(x.shape[-1] // self.random.choice([2, 3]), 1)
        start = self.random.choice([min(width, x.shape[-1] - width), x.shape[-1] - width, width // 2])
        return tf.sigmoid(x[..., :width]) * tf.tanh(x[..., start : start + width])

    def make_concat(self, x):
        x = self.ranked(x)
        axis, shape = self.axis(x), x.shape.as_list()
        shape[axis] = self.random.choice(EXTENTS[:9])
        return tf.concat([x, self.fit(shape), self.make_unary(x)][: self.random.randint(2, 3)], axis)

    def make_pad(self, x):
        x = self.ranked(x)
        return tf.pad(x, [self.random.choices(range(3), k=2) for _ in x.shape], constant_values=0.5)

    def make_gather(self, x):
        x = self.ranked(x)
        axis = self.axis(x)
        return tf.gather(x, self.index(x.shape[axis], self.random.randint(1, 20)), axis=axis)

    def make_scatter(self, x):
        x, count = self.ranked(x), self.random.randint(1, 20)
        rows, updates = self.index(x.shape[0], count), self.fit([count, *x.shape[1:]])
        if self.random.random() < 0.5:
            return tf.math.unsorted_segment_sum(updates, rows - 1, x.shape[0])
        return tf.tensor_scatter_nd_add(x, rows[:, None], updates)

    def make_matmul(self, x):
        x = self.ranked(x, 2)
        flip_a, flip_b = self.random.choices([False, True], k=2)
        terms, columns = x.shape[-2 if flip_a else -1], self.random.choice([*EXTENTS, 64, 130])
        batch = self.random.choice([[], x.shape[:-2]])
        y = self.fit([*batch, *([columns, terms] if flip_b else [terms, columns])])
        return tf.matmul(x, y, flip_a, flip_b) / terms

    def make_long_matmul(self, x):
        terms = self.random.choice([600, 1024, 1031, 2500])
        rows, columns = self.random.choices([1, 3, 20, 40, 200], k=2)
        return tf.tanh(self.fit([rows, terms], x) @ self.fit([terms, columns]) / terms)

    def make_dense_layer(self, x):
        """Its weights come from a variable, so that they can be kept and packed between calls."""
        inputs, outputs = self.random.choice([50, 96]), self.random.choice([96, 128, 192])
        weights = tf.sin(self.fit([inputs, outputs], self.random.choice(self.variables).read_value()))
        return tf.tanh(self.fit([self.random.choice(EXTENTS), inputs], x) @ weights / inputs)

    def make_relaxation(self, x):
        push = self.fit(x.shape)
        steps = self.random.randint(2, 9)
        result = tf.while_loop(lambda n, x: n < steps, lambda n, x: (n + 1, tf.tanh(x) / 2 + push), (0, x))[1]
        return tf.stop_gradient(result)

    def make_convolution(self, x):
        groups, size = self.random.choice([1, 1, 2, 8]), self.random.choices([1, 2, 3], k=2)
        inputs, outputs = self.random.choices([1, 3, 8, 20], k=2)
        stride, dilation = self.random.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
        if self.random.random() < 0.35:  # what Winograd's method takes
            groups, size, stride, dilation = 1, [3, 3], 1, 1
            inputs, outputs = self.random.choices([16, 20, 33], k=2)
        image = self.fit(
            [self.random.randint(1, 3), *self.random.choices(range(5, 12), k=2), inputs * groups], x
        )
        filters = self.fit([*size, inputs, outputs * groups]) / (inputs * math.prod(size))
        return tf.nn.conv2d(image, filters, stride, self.random.choice(["SAME", "VALID"]), dilations=dilation)

    def make_pooling(self, x):
        image = self.fit([2, *self.random.choices(range(4, 10), k=2), self.random.choice([1, 5, 16])], x)
        window = self.random.randint(2, 3), self.random.randint(1, 3), self.random.choice(["SAME", "VALID"])
        return tf.nn.avg_pool2d(image, *window) + tf.stop_gradient(tf.nn.max_pool2d(image, *window))

    def make_assignment(self, x):
        variable = self.random.choice(self.variables)
        before = variable.read_value()
        if variable.shape.rank and self.random.random() < 0.4:
            variable.scatter_nd_add(
                self.index(variable.shape[0], 3)[:, None], self.fit([3, *variable.shape[1:]], x)
            )
        else:
            flipped = tf.reverse(before, [0]) if variable.shape.rank else before
            variable.assign(
                self.random.choice([before, flipped]) * 0.5 + tf.tanh(self.fit(variable.shape, x))
            )
        return self.random.choice([before, variable.read_value()])

    def body(self, pool, depth, seed, shapes):
        """New tensors of the given shapes. However often it is traced, it builds the same ops."""
        outer, self.random = self.random, random.Random(seed)
        self.grow(pool, self.random.randint(0, 4), depth + 1)
        self.pool = pool
        picks = [self.random.choice(pool[-3:]) for _ in shapes]
        results = [
            x if x.shape == shape else tf.tanh(self.fit(shape, x))
            for x, shape in zip(picks, shapes, strict=True)
        ]
        self.random = outer
        return results

    def branch(self, x):
        pool, depth = self.pool, self.depth
        seeds = [self.random.random() for _ in range(self.random.randint(2, 3))]
        branches = [lambda seed=seed: self.body([*pool, x], depth, seed, [x.shape])[0] for seed in seeds]
        return (
            tf.switch_case(self.index(3), branches) if branches[2:] else tf.cond(self.index(2) > 0, *branches)
        )

    def loop(self, x):
        pool, depth, seed = self.pool, self.depth, self.random.random()
        limit = self.random.choice([0, 1, 3, 3, self.index(4)])

        def step(count, a, b):
            return count + 1, *self.body([*pool, a, b], depth, seed, [x.shape] * 2)

        _, a, b = tf.while_loop(lambda count, a, b: count < limit, step, (0, x, self.make_unary(x)))
        return a - b / 2

    def recurrence(self, x):
        pool, depth, seed = self.pool, self.depth, self.random.random()
        rows = self.ranked(x)[:4]
        return tf.scan(lambda state, row: self.body([*pool, state, row], depth, seed, [row.shape])[0], rows)


class SecondOrderProgram(Program):
    """Differentiates its gradients again, by a second tape or in forward mode."""

    def __init__(self, seed):
        super().__init__(seed, np.float64)

    def __call__(self, *inputs):
        self.random = random.Random(self.seed + 1)
        *floats, self.integers = inputs
        is_forward = self.random.random() < 0.3
        directions = [tf.cos(x) for x in floats]
        outer = tf.autodiff.ForwardAccumulator(floats, directions) if is_forward else tf.GradientTape()
        with outer:
            if not is_forward:
                outer.watch(floats)
            with tf.GradientTape() as tape:
                tape.watch(floats)
                pool = [*floats, *(variable.read_value() for variable in self.variables)]
                self.grow(pool, self.random.randint(2, 6), depth=0)
                loss = tf.add_n([tf.reduce_sum(tf.sin(output)) for output in pool[-3:]])
            first = list(map(tf.convert_to_tensor, tape.gradient(loss, floats, unconnected_gradients="zero")))
            slope = tf.add_n([tf.reduce_sum(each * along) for each, along in zip(first, directions)])
        if is_forward:
            second = outer.jvp(first, unconnected_gradients="zero")
        else:
            second = outer.gradient(slope, floats, unconnected_gradients="zero")
        return [*first, *map(tf.convert_to_tensor, second)]
