"""tf.function and gradient tapes."""

import tensorflow as tf

from interface_cases.common import case, floats, integers, sequences, weights


def calling(function, *arrays):
    compiled, tensors = tf.function(function), [tf.constant(array) for array in arrays]
    return lambda: compiled(*tensors)


def network(width, depth=2):
    matrices = [tf.Variable(weights(width, width)) for _ in range(depth)]

    def apply(x):
        for matrix in matrices:
            x = tf.tanh(x @ matrix)
        return x

    return apply, matrices


@case("tf.function", (2,), (40,))
def trace_and_call_once(depth):
    (apply, _), x = network(19, depth), floats(5, 19)
    return lambda: tf.function(lambda x: tf.reduce_sum(apply(x)))(x)


@case("tf.function", (5,), (30,))
def retrace_for_Python_numbers(count):
    x = tf.constant(floats(50))

    def run():
        scaled = tf.function(lambda x, n: tf.reduce_mean(tf.nn.relu(x * n + 1.0)))
        return [scaled(x, n) for n in range(count)]

    return run


@case("tf.function", (8, 12), (150, 64))
def a_new_shape_each_call(count, width):
    (apply, _), inputs = network(width, 4), [tf.constant(floats(n + 1, width)) for n in range(count)]

    def run():
        function = tf.function(
            lambda x: tf.nn.softmax(apply(x)), input_signature=[tf.TensorSpec([None, width])]
        )
        return [function(x) for x in inputs]

    return run


@case("tf.function", (4,), (120,))
def nested_structures(count):
    tree = {f"k{n}": (tf.constant(floats(3)), [tf.constant(n)]) for n in range(count)}
    function = tf.function(lambda tree: tf.nest.map_structure(lambda x: x + x, tree))
    return lambda: function(tree)


@case("tf.function", (15, 24, 60), (70, 200, 3000))
def greedy_decoding_until_the_end(steps, width, vocabulary):
    (apply, _), table = network(width), tf.Variable(weights(vocabulary, width) * 9)

    def decode(token, limit):
        state, tokens = tf.zeros([1, width]), tf.TensorArray(tf.int32, size=0, dynamic_size=True)
        for step in tf.range(limit):
            state = apply(state + tf.gather(table, token))
            token = tf.argmax(tf.matmul(state, table, transpose_b=True), -1, tf.int32)
            tokens = tokens.write(step, token)
            if token[0] == 0:
                break
        return tokens.stack()

    return calling(decode, [1], steps)


@case("tf.function", (12, 16), (90, 96))
def decoding_with_a_growing_prefix(steps, width):
    (apply, _), table = network(width), tf.Variable(floats(300, width))

    def decode(tokens):
        for _ in tf.range(steps):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(tokens, tf.TensorShape([None]))])
            x = apply(tf.gather(table, tokens))
            last = (tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x)[-1:]
            best = tf.argmax(tf.matmul(last, table, transpose_b=True), -1, tf.int32)
            tokens = tf.concat([tokens, best], 0)
        return tokens

    return calling(decode, [1])


@case("tf.function", (12, 16), (400, 128))
def decoding_from_Python_with_a_cache(steps, width):
    (apply, _), first = network(width, 3), tf.constant(floats(1, width))

    def step(x, keys):
        keys = tf.concat([keys, apply(x)], 0)
        return apply(tf.nn.softmax(tf.matmul(x, keys, transpose_b=True)) @ keys) + x, keys

    def run():
        function = tf.function(
            step, input_signature=[tf.TensorSpec([1, width]), tf.TensorSpec([None, width])]
        )
        x, keys = first, first
        for _ in range(steps):
            x, keys = function(x, keys)
        return x

    return run


@case("tf.function", (20, 40), (40, 400))
def images_of_varying_size(count, side):
    images = [tf.constant(floats(side + n, side + 2 * n, 3)) for n in range(count)]

    def run():
        signature = [tf.TensorSpec([None, None, 3])]
        function = tf.function(lambda x: tf.image.resize(x, [32, 32]) / tf.reduce_max(x) - 0.5, signature)
        return [function(image) for image in images]

    return run


@case("tf.function", (210, 12, 16), (4100, 90, 64))
def minibatch_loop_with_a_short_last_batch(count, width, batch):
    apply, matrices = network(width)

    def epoch(x):
        for start in tf.range(0, count, batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(apply(x[start : start + batch]) - 0.5))
            for matrix, gradient in zip(matrices, tape.gradient(loss, matrices)):
                matrix.assign_sub(0.01 * gradient)
        return matrices[0]

    return calling(epoch, floats(count, width))


@case("tf.function", (30, 4), (500, 60))
def prefixes_in_a_loop(count, width):
    def running(x):
        total = tf.zeros([width])
        for end in tf.range(1, count):
            total += tf.reduce_max(x[:end], 0) - tf.reduce_mean(x[:end], 0)
        return total

    return calling(running, floats(count, width))


@case("tf.function", (27,), (77_031,))
def list_that_grows_until_done(start):
    def collatz(n):
        seen = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            seen = seen.write(seen.size(), n)
        return seen.stack()

    return calling(collatz, start)


@case("tf.function", (20, 6), (600, 70))
def map_fn_and_scan(count, width):
    def both(x):
        return tf.map_fn(lambda row: tf.sort(row)[-2] * row, x), tf.scan(lambda a, row: a * 0.9 + row, x)

    return calling(both, floats(count, width))


@case("tf.function", (40, 9), (9000, 50))
def masked_loss(count, width):
    def loss(logits, labels):
        kept = labels > 3
        logits, labels = tf.boolean_mask(logits, kept), tf.boolean_mask(labels, kept)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    return calling(loss, floats(count, width), integers(width, count))


@case("tf.function", (60, 3), (6000, 12))
def k_means_with_masks(count, clusters):
    def step(x):
        centres = x[:clusters]
        for _ in tf.range(5):
            nearest = tf.argmin(tf.reduce_sum(tf.square(x[:, None] - centres), -1), 1)
            groups = [tf.gather(x, tf.where(nearest == k)[:, 0]) for k in range(clusters)]
            centres = tf.stack([tf.reduce_mean(group, 0) for group in groups])
        return centres

    return calling(step, floats(count, 7))


@case("tf.function", (4, 12, 10), (32, 80, 96))
def training_a_loop_as_long_as_the_longest_row(count, longest, width):
    apply, matrices = network(width)

    def step(x, lengths):
        with tf.GradientTape() as tape:
            state, outputs = tf.zeros([count, width]), tf.TensorArray(tf.float32, tf.reduce_max(lengths))
            for t in tf.range(tf.reduce_max(lengths)):
                state = tf.where(t < lengths[:, None], apply(state + x[:, t]), state)
                outputs = outputs.write(t, state)
            loss = tf.reduce_mean(tf.square(outputs.stack()))
        return tape.gradient(loss, matrices)

    return calling(step, floats(count, longest, width), integers(longest, count))


@case("tf.function", (8, 3, 50), (40, 6, 4000))
def beam_search(steps, beams, vocabulary):
    table = tf.Variable(weights(vocabulary, 48) * 9)

    def search(tokens, limit):
        scores = tf.range(beams, dtype=tf.float32)
        while tf.shape(tokens)[1] < limit:
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(tokens, tf.TensorShape([beams, None]))]
            )
            logits = tf.matmul(tf.reduce_mean(tf.gather(table, tokens), 1), table, transpose_b=True)
            scores, best = tf.math.top_k(tf.reshape(scores[:, None] + tf.nn.log_softmax(logits), [-1]), beams)
            tokens = tf.concat([tf.gather(tokens, best // vocabulary), best[:, None] % vocabulary], 1)
        return scores

    return calling(search, integers(vocabulary, beams, 1), steps)


@case("tf.function", (10, 8), (900, 64))
def ragged_embedding_step(count, width):
    table, rows = tf.Variable(floats(1000, width)), tf.ragged.constant(sequences(count, 40))

    @tf.function
    def step(rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.reduce_mean(tf.gather(table, rows), 1)))
        return tf.convert_to_tensor(tape.gradient(loss, table))

    return lambda: step(rows)


@case("tf.function", (30,), (2500,))
def detection_postprocessing(count):
    def best(corners, logits):
        boxes, scores = tf.concat([corners, corners + 0.4], 1), tf.reduce_max(tf.sigmoid(logits), 1)
        boxes, scores = boxes[scores > 0.8], scores[scores > 0.8]
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 50))

    return calling(best, floats(count, 2), floats(count, 20))


@case("tf.function", (20,), (400,))
def environment_steps_in_Python(steps):
    apply, _ = network(4)

    def episode(state):
        rewards = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for t in tf.range(steps):
            action = tf.argmax(apply(state[None])[0], output_type=tf.int32)
            state = tf.numpy_function(lambda s, a: s * 0.9 + 0.1 * a.item(), [state, action], tf.float32)
            state.set_shape([4])
            rewards = rewards.write(t, state[0])
            if state[0] > 9:
                break
        return rewards.stack()

    return calling(episode, floats(4))


def derivatives(kind, count, width):
    (apply, matrices), x = network(width), tf.constant(floats(count, width))

    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = apply(x)
        return tape.batch_jacobian(y, x) if kind == "batch" else tape.jacobian(y[0], matrices[0])

    return run


@case("GradientTape", (3, 6), (20, 70))
def jacobian(count, width):
    return derivatives("weights", count, width)


@case("GradientTape", (3, 6), (150, 50))
def batch_jacobian_in_a_function(count, width):
    return tf.function(derivatives("batch", count, width))


@case("GradientTape", (5, 8), (700, 130))
def gradient_penalty(count, width):
    (apply, matrices), x = network(width), tf.constant(floats(count, width))

    def run():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = apply(x)
            penalty = tf.reduce_mean(tf.square(tf.norm(inner.gradient(y, x), axis=1) - 1))
        return outer.gradient(penalty, matrices)

    return run


@case("GradientTape", (6, 7), (100, 60))
def gradients_for_each_example(count, width):
    (apply, matrices), x = network(width), tf.constant(floats(count, width))

    def one(row):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(apply(row[None]) ** 2)
        return tape.gradient(loss, matrices)

    return lambda: tf.vectorized_map(one, x)


@case("GradientTape", (4, 9), (260, 210))
def tape_around_a_function(count, width):
    (apply, matrices), x = network(width, 3), tf.constant(floats(count, width))
    function = tf.function(apply)

    def run():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(function(x))
        return tape.gradient(loss, matrices)

    return run


@case("Summaries", (10, 100), (100, 30_000))
def scalars_and_histograms(steps, size):
    writer, x = tf.summary.create_file_writer("logs"), tf.constant(floats(size))

    def run():
        with writer.as_default():
            written = [tf.summary.scalar("loss", 1 / (step + 1), step) for step in range(steps)]
            written += [tf.summary.histogram("weights", x, step) for step in range(steps // 10)]
        writer.flush()
        return written

    return run
