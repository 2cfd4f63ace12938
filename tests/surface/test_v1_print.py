"""tf.compat.v1.Print."""

import tensorflow as tf


def test_it_prints_the_first_elements_on_the_first_runs(capsys):
    @tf.function
    def double(x):
        return 2 * tf.compat.v1.Print(x, [x, "word"], "x is ", first_n=2)

    assert [double(tf.range(n, n + 4)).numpy()[0] for n in range(3)] == [0, 2, 4]
    assert capsys.readouterr().err == "x is [0 1 2...][word]\nx is [1 2 3...][word]\n"
