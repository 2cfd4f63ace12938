"""Real jobs of several processes on this machine."""

import contextlib
import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tensorflow as tf

from commands import command_line, run
from headrace.cli import main
from headrace.distribute import launching
from oracle import assert_same, load, plain

PROGRAMS = Path(__file__).with_name("worker_programs.py")
needs_mpi = pytest.mark.skipif(launching.find_mpiexec() is None, reason="needs the extra `mpi`")


def launch(folder, count, *arguments):
    return run_job(command_line("launch", "-n", count, *arguments), folder)


def run_job(command, folder, **environment):
    return run(command, folder, MPIEXEC_TIMEOUT="60", **environment)  # mpiexec then ends the workers too


def results(job, folder, count):
    assert job.status == 0, job.out + job.err
    return [pickle.loads((folder / f"results-{rank}.pickle").read_bytes()) for rank in range(count)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    programs, strategy = load(PROGRAMS), tf.distribute.MultiWorkerMirroredStrategy()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("alone"))
        names = ["custom_loop", "keras_fit", "keras_hard_cases", "resumable_fit"]
        return {name: getattr(programs, name)(strategy) for name in names}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    names = ["custom_loop", "keras_fit", "keras_hard_cases", "collectives", "sharding", "saving"]
    return folder, results(launch(folder, 2, PROGRAMS, *names), folder, 2)


def assert_close(ours, expected):
    assert_same(plain(ours), plain(expected), 2e-4)


@needs_mpi
@pytest.mark.parametrize("name", ["custom_loop", "keras_fit", "keras_hard_cases"])
def test_two_workers_train_as_one_process_does(name, two, alone):
    for worker in two[1]:
        assert_close(worker[name], alone[name])
    assert alone["keras_hard_cases"][1:] == [2.0**14, True]


@needs_mpi
def test_four_workers_train_as_one_process_does(alone, tmp_path):
    job = launch(tmp_path, 4, "--hosts", "localhost", PROGRAMS, "custom_loop", "keras_fit")
    for worker in results(job, tmp_path, 4):
        assert_close(worker, {name: alone[name] for name in ("custom_loop", "keras_fit")})


@needs_mpi
def test_collectives(two):
    for worker, gradient in zip(two[1], [[6], [6, 8]]):
        assert worker["collectives"] == {
            "gradient": gradient,
            "variables": [b"worker 0", 0.5],
            "fused": [3, 3, 6],
            "traces differ": [3, 3, 6],
            "half": 3,
            "gathered": [[b"0", b"1", b"1"]],
            "config": [2, ["worker"]],
        }


@needs_mpi
def test_tensors_are_reduced_in_one_bucket_without_python(two):
    plan = (two[0] / "plan-0.txt").read_text()
    assert "0 steps that leave native code" in plan and plan.count("call MPI_Allreduce") == 1


@needs_mpi
def test_sharding_policies(two):
    first, second = (worker["sharding"] for worker in two[1])
    both = {name: [first[name], second[name]] for name in first}
    assert both["AUTO"] == both["FILE"] == [[[0, 1], [2, 3], [4], [5]], [[10], [11], [], []]]
    assert both["DATA"] == [[[0, 1], [4, 5]], [[2, 3], [10, 11]]]
    assert both["OFF"] == [[[0, 1], [2, 3], [4, 5], [10, 11]]] * 2
    assert both["taken"] == [[[0, 1]], [[2, 3]]]
    assert both["function"] == [[[0], []], [[0, 1], [2]]]
    assert sorted(row for worker in both["shuffled"] for batch in worker for row in batch) == list(range(40))


@needs_mpi
def test_the_chief_writes_what_all_save_and_each_writes_its_own(two):
    chief, second = (worker["saving"] for worker in two[1])
    shared = ["shared/ckpt-1", "shared/ckpt-2"]
    assert chief["written"] == ["chief/alone", *shared, "own-0/state", "model/variables/variables"]
    assert second["written"] == ["own-1/state", "second/alone"]
    assert [(worker["latest"], worker["total"]) for worker in (chief, second)] == [(True, 3)] * 2


@needs_mpi
def test_a_killed_worker_ends_the_job_and_a_relaunch_resumes(alone, tmp_path):
    (tmp_path / "die").touch()
    job = launch(tmp_path, 2, PROGRAMS, "resumable_fit")
    assert time.time() - (tmp_path / "died").stat().st_mtime < 10
    assert job.status and "worker 1 (on localhost" in job.err and "killed by SIGKILL" in job.err
    for worker in results(launch(tmp_path, 2, PROGRAMS, "resumable_fit"), tmp_path, 2):
        assert_close(worker["resumable_fit"], [alone["resumable_fit"][0], [2, 3]])
    assert sorted(os.listdir(tmp_path / "epochs")) == [f"{epoch}.keras" for epoch in (1, 2, 3, 4)]
    assert [line[0] for line in (tmp_path / "log.csv").read_text().splitlines()] == list("e0123")
    assert not (tmp_path / "backup").exists()


def status_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def is_running(pid):
    with contextlib.suppress(OSError):
        return status_of(pid)[0] != "Z"
    return False


@needs_mpi
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("worker", signal.SIGKILL),
        ("parent", signal.SIGKILL),
        ("launcher", signal.SIGKILL),
        ("launcher", signal.SIGTERM),
        ("group", signal.SIGINT),
    ],
)
def test_no_worker_outlives_its_job(victim, number, tmp_path):
    (tmp_path / "idle.py").write_text("import os, time\nos.write(1, b'%d\\n' % os.getpid())\ntime.sleep(100)")
    command = command_line("launch", "-n", 2, "idle.py")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as job:
        workers = [int(job.stdout.readline()) for _ in range(2)]
        parent = int(status_of(workers[1])[1])
        os.kill(
            {"worker": workers[1], "parent": parent, "launcher": job.pid, "group": -job.pid}[victim], number
        )
        assert job.wait(30)
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))


@needs_mpi
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("one_raises", "failed with ZeroDivisionError"),
        ("one_leaves", "has ended while worker 0"),
        ("one_freezes", "has not answered for 4 s"),
        ("one_dawdles", "has kept worker 0"),
    ],
)
def test_under_plain_mpiexec_no_failure_hangs(name, message, tmp_path):
    command = [launching.find_mpiexec(), "-n", "2", sys.executable, PROGRAMS, name]
    job = run_job(command, tmp_path, HEADRACE_WORKER_TIMEOUT="4", **launching.SHARED_MEMORY_ONLY)
    (line,) = [line for line in job.err.splitlines() if line.startswith("headrace: ")][:1]
    assert job.status and line.startswith("headrace: worker 1 ") and message in line


@needs_mpi
def test_a_worker_that_fails_before_it_joins_ends_the_job_with_its_status(tmp_path):
    (tmp_path / "early.py").write_text(
        "import json, os, sys\n"
        "if json.loads(os.environ['TF_CONFIG'])['task']['index']: sys.exit(int(sys.argv[2]))\n"
        "import tensorflow as tf\n"
        "tf.distribute.MultiWorkerMirroredStrategy()"
    )
    job = launch(tmp_path, 2, "early.py", "-n", "7")
    assert job.status == 7 and "worker 1 (on localhost" in job.err


def test_workers_without_mpi_are_told_how_to_launch(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", json.dumps(launching.tf_config(["localhost"] * 3, 1)))
    with pytest.raises(RuntimeError, match="headrace launch -n 3"):
        tf.distribute.MultiWorkerMirroredStrategy()


@needs_mpi
def test_the_command_for_many_hosts(capsys):
    assert (
        main(["launch", "-n", "7", "--hosts", "a,b:2,c", "--dry-run", "-m", "timeit", "--rate", "a b"]) == 0
    )
    command = shlex.split(capsys.readouterr().out)
    assert command[1:5] == ["-n", "7", "-host", "a:3,b:2,c:2"]
    assert command[-4:] == ["-m", "timeit", "--rate", "a b"]
    assert main(["launch", "-n", "2", "--dry-run", "--", __file__, "-n"]) == 0
    assert shlex.split(capsys.readouterr().out)[-3:] == ["localhost:2", __file__, "-n"]


@pytest.mark.parametrize(
    "arguments",
    [
        "-n 0 -m timeit",
        "-n 2",
        "-n 2 missing.py",
        "-n 2 -m missing",
        "-n 1 --hosts a,b -m timeit",
        "-n 3 --hosts a:2 -m timeit",
        "-n 2 --hosts a;b -m timeit",
    ],
)
def test_a_mistaken_launch_starts_nothing(arguments, capsys):
    assert main(["launch", "--dry-run", *arguments.split()]) == 2
    assert capsys.readouterr().err.startswith("headrace launch: ")


def test_cores_are_shared_out():
    assert [launching.own_cores([0, 1, 4, 5, 6], at, 2) for at in range(2)] == [[0, 1], [4, 5, 6]]
    assert [launching.own_cores([0, 1], at, 4) for at in range(4)] == [[0], [0], [1], [1]]
