"""The disk cache, signals and forks, each in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

COUNTING = """
    import tensorflow as tf
    from headrace.compiler.cpu import jit
    compiled, original = [], jit.object_code
    jit.object_code = lambda code: compiled.append(code) or original(code)
    result = tf.function(lambda x: tf.reduce_sum(x @ x))(tf.ones([9, 9]))
    print(float(result), bool(compiled))
"""


def run(program, folder, cache=None):
    (folder / "program.py").write_text(textwrap.dedent(program))
    environment = os.environ | {"HEADRACE_CACHE": str(cache or folder)}
    command = [sys.executable, folder / "program.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_the_cache_is_used_unless_it_is_damaged_or_others_can_write_it(tmp_path):
    assert run(COUNTING, tmp_path) == "729.0 True"
    assert run(COUNTING, tmp_path) == "729.0 False"
    for entry in (tmp_path / "kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-40] + bytes(40))
    assert run(COUNTING, tmp_path) == "729.0 True"
    assert run(COUNTING, tmp_path) == "729.0 False"
    (tmp_path / "kernels").chmod(0o777)
    assert run(COUNTING, tmp_path) == "729.0 True"


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert run(COUNTING, tmp_path, cache=tmp_path / "file") == "729.0 True"


def test_ctrl_c_stops_an_endless_loop_and_leaves_variables_whole(tmp_path):
    program = """
        import signal
        import tensorflow as tf
        v = tf.Variable(tf.zeros([100_000], tf.int64))

        @tf.function
        def spin(limit):
            while v[0] != limit:
                v.assign(tf.concat([v[:50_000] + 1, v[50_000:] + 1], 0))

        spin(tf.constant(3, tf.int64))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            spin(tf.constant(-1, tf.int64))
        except KeyboardInterrupt:
            spin(v[0] + 2)
            print(v.numpy().min() == v.numpy().max() > 5)
    """
    assert run(program, tmp_path) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_computes(tmp_path):
    program = """
        import os, warnings
        import tensorflow as tf
        warnings.simplefilter("ignore", DeprecationWarning)
        square, x = tf.function(lambda x: tf.reduce_max(x @ x)), tf.ones([300, 300])
        square(x)
        if not (child := os.fork()):
            os._exit(int(square(x) != 300 or square(x[:200, :200]) != 200))
        print(os.waitpid(child, 0)[1], float(square(x)))
    """
    assert run(program, tmp_path) == "0 300.0"
