"""What `tf.profiler.experimental` records."""

import ctypes
import gc
import linecache
import os
import threading
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace.compiler.cpu import limits
from headrace.compiler.cpu.target import current_target
from headrace.core import dtypes
from headrace.core.native import Data, NativeCall
from headrace.core.op import Op
from headrace.profiler import api, hooks, output, recording

profiler = tf.profiler.experimental


@pytest.fixture
def profile(tmp_path, written):
    def run(work, **options):
        with profiler.Profile(tmp_path, profiler.ProfilerOptions(**options)):
            work()
        return written(tmp_path)

    return run


@pytest.fixture
def bounded(tmp_path, written):
    def run(work, most_events):
        capture = api.Capture(profiler.ProfilerOptions(), most_events)
        try:
            work()
        finally:
            output.write_profile(capture.end(), str(tmp_path))
        return written(tmp_path)

    return run


def code_of(event):
    file, _, line = event["args"]["source"].rpartition(":")
    return linecache.getline(file, int(line)).strip()


def encloses(outer, inner):
    return outer["ts"] <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 0.002


@tf.function
def layer(x, w):
    return tf.nn.relu(x @ w + 1.0) * 2.0


def test_eager_ops_have_their_line_and_shapes(profile):
    x = tf.ones([2, 3])

    def work():
        for _ in range(3):
            tf.tanh(x)

    found = profile(work)
    events = found.events("op")
    assert [(each["name"], code_of(each), each["args"]["input shapes"]) for each in events] == [
        ("Tanh", "tf.tanh(x)", "[2, 3]")
    ] * 3
    assert sum(found.data["breakdown"].values()) == found.data["duration"]


def test_kernels_lie_in_their_call_and_on_each_thread(profile):
    x = tf.ones([512, 512])
    layer(x, x)  # the plan is older than the profile
    found = profile(lambda: [layer(x, x) for _ in range(40)])
    calls, products = found.events("call", "layer"), found.events("kernel", "MatMul, AddV2, Relu, Mul")
    own = [each for each in products if found.threads[each["tid"]] == "MainThread"]
    assert len(calls) == len(own) == 40
    assert all(map(encloses, calls, own))
    assert code_of(own[0]) == "return tf.nn.relu(x @ w + 1.0) * 2.0"
    helped = [each for each in products if found.threads[each["tid"]].startswith("kernel thread")]
    assert len(helped) + len(own) == len(products)
    assert helped or current_target().threads == 1
    assert all(any(encloses(step, part) for step in own) for part in helped)

    (site,) = found.sites("kernel", "Relu")
    assert (site["count"], site["flops"], site["bytes"]) == (40, 2 * 512**3, 3 * 4 * 512**2)
    assert site["total"] == pytest.approx(1e3 * sum(each["dur"] for each in own))
    peak = limits.limits_of(current_target())
    assert site["share"] >= site["flops"] * 40 / site["total"] / peak.gflops - 1e-4 > 0


def test_share_of_peak_goes_by_the_limit_that_binds():
    peak = limits.Limits(2, gflops=100, cache_gbps=200, memory_gbps=10, cache_bytes=1000)
    assert limits.Work(10_000, 800).share_of_peak(200, peak) == (0.5, "compute")
    assert limits.Work(10_000, 800, is_double=True).share_of_peak(200, peak) == (1.0, "compute")
    assert limits.Work(0, 800).share_of_peak(16, peak) == (0.25, "cache")
    assert limits.Work(10_000, 2000).share_of_peak(400, peak) == (0.5, "memory")


def test_a_gather_counts_only_the_rows_that_it_reads(profile):
    table, rows = tf.ones([5000, 64]), tf.constant([1, 7])
    found = profile(lambda: tf.function(lambda t, r: tf.tanh(tf.gather(t, r)) * 2 + 1)(table, rows))
    (site,) = found.sites("kernel", "Tanh")
    assert 2 * 2 * 64 * 4 <= site["bytes"] < 3 * 2 * 64 * 4


def test_retraces_say_why_and_python_steps_say_what(profile):
    @tf.function
    def positives(x, scale):
        return tf.reduce_sum(tf.boolean_mask(x, x > 0)) * scale

    found = profile(lambda: [positives(tf.ones([size]), scale) for size, scale in [(4, 2), (4, 2), (4, 3)]])
    reasons = [each["args"]["detail"] for each in found.events("trace", "positives")]
    assert reasons == ["no earlier trace", "`scale` was Literal[2] and is Literal[3]"]
    assert [each["args"]["detail"] for each in found.events("compile", "positives")] == ["float32[4]"] * 2
    steps = found.events("step", "Where")
    assert [each["args"]["detail"] for each in steps] == ["it has no native kernel"] * 3
    assert "boolean_mask" in code_of(steps[0])


def test_waits_for_input_include_the_work_behind_them(profile):
    def slow():
        for number in range(3):
            time.sleep(0.01)
            yield number

    dataset = tf.data.Dataset.from_generator(slow, tf.int32)
    found = profile(lambda: list(dataset))
    assert len(found.events("input")) == 4  # the last finds the end
    assert found.data["breakdown"]["input"] >= 30e6


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def exchange(source, target):
    time.sleep(0.005)
    ctypes.memmove(target, source, 16)
    return 0


Exchange = Op("_TestCollectiveExchange(x: T) -> y: T", T=frozenset({dtypes.float32}))
Exchange.shape(lambda x: x._shape)
Exchange.kernel(lambda x: x)
Exchange.native(
    lambda x: NativeCall("swap", ctypes.cast(exchange, ctypes.c_void_p).value, (Data(0), Data(1)))
)


def test_collectives_are_a_kind_of_their_own(profile):
    step = tf.function(lambda x: tf.tanh(Exchange(x * 2 + 1)))
    found = profile(lambda: (step(tf.ones([4])), Exchange(tf.ones([4]))))
    assert [each["args"].get("detail") for each in found.events("collective")] == ["call swap", None]
    assert found.data["breakdown"]["collective"] >= 5e6


def test_traces_carry_their_keywords_on_their_own_thread(profile):
    def mark():
        with profiler.Trace("load", step_num=3, _r=1) as trace:
            trace.set_metadata(rows=b"many")

    def work():
        thread = threading.Thread(target=mark, name="loader")
        thread.start()
        thread.join()

    mark()  # with no profile it does nothing
    found = profile(work)
    (event,) = found.events("mark")
    assert (event["name"], found.threads[event["tid"]]) == ("load", "loader")
    assert event["args"].keys() == {"source", "step_num", "rows"}
    assert (event["args"]["step_num"], event["args"]["rows"]) == ("3", "many")


def test_threads_that_call_one_function_lose_no_count(profile):
    x = tf.ones([64, 64])
    layer(x, x)
    threads = [threading.Thread(target=lambda: [layer(x, x) for _ in range(200)]) for _ in range(3)]
    found = profile(lambda: ([each.start() for each in threads], [each.join() for each in threads]))
    assert [site["count"] for site in found.sites("kernel", "Relu") + found.sites("call")] == [600, 600]


def test_a_long_run_drops_events_but_counts_them(bounded):
    @tf.function
    def spin(x):
        for _ in tf.range(5000):
            x = tf.tanh(x @ x)
        return x

    x = tf.ones([4, 4])
    found = bounded(lambda: (spin(x), [x + x for _ in range(80)]), most_events=50)
    assert (len(found.events("kernel")), len(found.events("op"))) == (50, 50)
    assert [site["count"] for site in found.sites("kernel", "Tanh") + found.sites("op", "AddV2")] == [
        5000,
        80,
    ]
    kernels, ops = found.trace["otherData"]["dropped"]
    runs = sum(site["count"] for site in found.sites("kernel"))
    assert f"drops {runs - 50:,}." in kernels and "eager ops" in ops and "drops 30." in ops


def test_names_and_plans_are_bounded_too(profile, monkeypatch):
    monkeypatch.setattr(recording, "MOST_SITES", 5)
    monkeypatch.setattr(recording, "MOST_STEPS", 0)

    def work():
        for number in range(20):
            with profiler.Trace(f"step {number}"):
                pass
        layer(tf.ones([3, 3]), tf.ones([3, 3]))

    found = profile(work)
    assert [site["count"] for site in found.sites("mark")] == [1] * 5 + [15]
    assert ["not listed" in text for text in found.data["dropped"]] == [False, True]
    assert found.data["breakdown"]["kernel"] > 0


def test_a_profile_keeps_no_model_alive(profile):
    def work():
        weights = tf.Variable(tf.ones([8, 8]))
        tf.function(lambda x: tf.tanh(x @ weights) * 2 + 1)(tf.ones([8, 8]))  # noqa: F821
        memory = weakref.ref(weights.handle._storage[()].array)
        del weights
        gc.collect()
        assert memory() is None

    assert profile(work).sites("kernel", "Tanh")


def test_options(tmp_path, written):
    def work():
        layer(tf.ones([3, 3]) + 1, tf.ones([3, 3]))

    def kinds(name, **options):
        with profiler.Profile(tmp_path / name, profiler.ProfilerOptions(**options)):
            work()
        return {site["kind"] for site in written(tmp_path / name).data["sites"]}

    work()
    assert kinds("default") == {"op", "call", "kernel"}
    assert kinds("brief", host_tracer_level=1) == {"call", "kernel"}
    assert kinds("python", host_tracer_level=0, python_tracer_level=1) == {"python"}
    assert kinds("late", delay_ms=600_000) == set()


def test_stopping_puts_every_method_back(tmp_path):
    def methods():
        return [vars(owner)[name] for owner, name, *_ in hooks._HOOKS]

    before = methods()
    with pytest.raises(tf.errors.InvalidArgumentError, match="test_recording.py"), profiler.Profile(tmp_path):
        assert not set(before) & set(methods())
        tf.ones([2]) + tf.ones([3])
    assert methods() == before


def test_misuse_raises_as_in_tensorflow(tmp_path):
    with pytest.raises(tf.errors.UnavailableError):
        profiler.stop()
    with pytest.raises(tf.errors.InvalidArgumentError):
        profiler.start(None)
    profiler.start(tmp_path)
    with pytest.raises(tf.errors.AlreadyExistsError):
        profiler.start(tmp_path)
    profiler.stop(save=False)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    profiler.start(tmp_path / "file" / "logs")
    with pytest.raises(tf.errors.FailedPreconditionError):
        profiler.stop()
    with pytest.raises(AttributeError, match="headrace profile"):
        profiler.server


def test_no_profile_replaces_another(tmp_path):
    for _ in range(3):
        with profiler.Profile(tmp_path):
            pass
    assert len(list(tmp_path.glob("plugins/profile/*/trace.json"))) == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_nothing(tmp_path, written):
    profiler.start(tmp_path)
    if not (child := os.fork()):
        try:
            profiler.stop()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not list(tmp_path.iterdir())
    profiler.stop()
    assert written(tmp_path).threads == {1: "MainThread"}


def test_explain_times_kernels_during_a_profile(profile, capsys):
    profile(lambda: headrace.explain(layer, tf.ones([32, 32]), tf.ones([32, 32]), timed=True))
    assert "% " in capsys.readouterr().out


@pytest.mark.parametrize("where", ["trace_on", "trace_export"])
def test_a_summary_trace_takes_a_profile(where, tmp_path, written):
    folder = {where: str(tmp_path / "profiles")}
    tf.summary.trace_on(profiler=True, profiler_outdir=folder.get("trace_on"))
    with pytest.warns(UserWarning, match="already on"):
        tf.summary.trace_on()
    np.testing.assert_array_equal(layer(tf.ones([1, 3]), tf.ones([3, 1])), [[8]])
    with tf.summary.create_file_writer(tmp_path).as_default():
        tf.summary.trace_export("run", 0, folder.get("trace_export"))
    assert written(tmp_path / "profiles").events("call", "layer")
