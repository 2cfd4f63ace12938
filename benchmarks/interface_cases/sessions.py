"""TensorFlow 1's graphs and sessions."""

import tensorflow as tf

from interface_cases.common import case, floats, weights

v1 = tf.compat.v1


def regression(width):
    """A session, its placeholder, its prediction, and a step of training with its loss."""
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None, 23])
        y = tf.nn.relu(x @ v1.Variable(weights(23, width))) @ v1.Variable(weights(width, 23))
        loss = tf.reduce_mean(tf.square(y - x))
        step = v1.train.AdamOptimizer().minimize(loss)
        session = v1.Session()
        session.run(v1.global_variables_initializer())
    return session, x, y, (step, loss)


@case("Session", (3, 10), (2100, 380))
def run_with_a_feed(count, width):
    (session, x, y, _), rows = regression(width), floats(count, 23)
    return lambda: session.run({"y": y}, {x: rows})


@case("Session", (1, 10), (300, 200))
def build_and_train(steps, width):
    def run():
        session, x, _, step = regression(width)
        return [session.run(step, {x: floats(50, 23)}) for _ in range(steps)][-1]

    return run


@case("Session", (100, 8), (3000, 200))
def run_an_iterator(count, width):
    with tf.Graph().as_default():
        rows = tf.data.Dataset.from_tensor_slices(floats(count, width)).batch(20)
        iterator = v1.data.make_initializable_iterator(rows)
        total, session = tf.reduce_sum(tf.square(iterator.get_next())), v1.Session()

    def run():
        session.run(iterator.initializer)
        return [session.run(total) for _ in range(count // 20)]

    return run
