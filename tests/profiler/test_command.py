"""`headrace profile`, from the command line."""

import json

import pytest

from commands import in_new_process
from headrace.distribute import launching

PROGRAM = """
import os, sys, threading
import tensorflow as tf
import sibling

@tf.function
def step(x, scale):
    return tf.tanh(x @ x + 1) * scale

def late():
    threading.main_thread().join()
    tf.sqrt(4.0)

print(__name__, sys.argv[1:], sibling.NAME)
threading.Thread(target=late).start()
os.chdir("/")
with tf.profiler.experimental.Profile("unused"):
    for scale in (2, 3):
        step(tf.ones([8, 8]), scale)
sys.exit(7)
"""


def profile(folder, *arguments):
    return in_new_process("profile", *arguments, folder=folder)


def test_a_program_runs_as_under_python(tmp_path, written):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/train.py").write_text(PROGRAM)
    (tmp_path / "app/sibling.py").write_text("NAME = 'beside'")
    done = profile(tmp_path, "--json", "--python", "app/train.py", "-o", "--json")
    printed, summary = done.out.splitlines()
    assert (done.status, printed) == (7, "__main__ ['-o', '--json'] beside")
    summary = json.loads(summary)
    assert [(each["name"], each["line"]) for each in summary["retraces"]] == [("step", 19)]
    assert {each["line"] for each in summary["kernels"]} == {8}
    assert summary["report"] == str(tmp_path / "profile/report.html")
    found = written(tmp_path / "profile")
    assert found.events("op", "Sqrt") and found.events("python", "late") == []
    assert found.events("python", "<module>") and found.events("mark", "tf.profiler")
    assert "Nothing goes to 'unused'" in done.err


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("signal.raise_signal(signal.SIGINT)", 130), ("signal.raise_signal(signal.SIGTERM)", 143)],
)
def test_a_program_that_fails_or_is_stopped_leaves_its_profile(ending, status, tmp_path, written):
    (tmp_path / "job.py").write_text(
        "import signal, tensorflow as tf\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "f = lambda x: tf.exp(x)\n"
        "f.__qualname__ = 'red\\x1b[31m'\n"
        f"f = tf.function(f); f(1.0); f(2.0); {ending}"
    )
    done = profile(tmp_path, "-o", "out", "-m", "job")
    assert done.status == status
    assert len(written(tmp_path / "out").events("trace")) == 2
    assert "Retraces: 1" in done.err and "\x1b" not in done.err and "runpy" not in done.err
    assert ("ZeroDivisionError" in done.err) == (status == 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "is needed"),
        (["absent.py"], "no file 'absent.py'"),
        (["-m", "absent"], "no module 'absent'"),
        (["--max-events", "0", "job.py"], "--max-events"),
        (["-o", "job.py/out", "job.py"], "cannot make the folder"),
    ],
)
def test_what_cannot_work_is_refused_before_the_program_runs(arguments, message, tmp_path):
    (tmp_path / "job.py").write_text("print('ran')")
    done = profile(tmp_path, *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert not (tmp_path / "profile").exists()


def test_a_delay_may_outlast_the_program(tmp_path, written):
    (tmp_path / "job.py").write_text("print('ran')")
    done = profile(tmp_path, "--delay", "1000", "job.py")
    assert done.status == 0 and "Nothing was recorded" in done.err and "Traceback" not in done.err
    assert written(tmp_path / "profile").data["duration"] == 0


WORKER = """
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()

def total(x):
    return tf.distribute.get_replica_context().all_reduce("sum", tf.tanh(x * 2 + 1))

with tf.profiler.experimental.Profile("logs"):
    tf.function(lambda x: strategy.run(total, [x]))(tf.ones([8]))
"""


@pytest.mark.skipif(launching.find_mpiexec() is None, reason="needs the extra `mpi`")
def test_each_worker_writes_a_profile_with_its_collectives(tmp_path, written):
    (tmp_path / "worker.py").write_text(WORKER)
    assert in_new_process("launch", "-n", 2, "worker.py", folder=tmp_path).status == 0
    profiles = [written(folder) for folder in tmp_path.glob("logs/plugins/profile/*")]
    sums = [{site["line"] for site in each.sites("collective", "AllReduce")} for each in profiles]
    assert sums == [{7}, {7}]
