"""Graph passes, and plug-ins as installed packages."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from headrace import extend

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def run(program, folder):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that has the example package, as an installer leaves it."""
    folder, uv = tmp_path_factory.mktemp("packages"), shutil.which("uv")
    installer = (
        [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
    )
    subprocess.run([*installer, "--quiet", "--no-deps", "--target", folder, EXAMPLE], check=True)
    return folder


def test_the_example_brings_a_device_an_op_and_a_pass(installed):
    first = """
        import sys, numpy as np, tensorflow as tf
        assert "headrace_example_plugin" not in sys.modules and "importlib.metadata" not in sys.modules
        with tf.device("WIDE:0"):
            assert float(tf.constant(1e8) + 1 - 1e8) == 1
        from headrace_example_plugin import cube_root
        module = tf.Module()
        module.f = tf.function(lambda x: cube_root(tf.reverse(tf.reverse(x, [0]), [0])))
        np.testing.assert_allclose(module.f(tf.constant([8.0, 27.0])), [2, 3])
        compiled = module.f.get_concrete_function(tf.constant([8.0, 27.0]))._executable.graph
        assert "ReverseV2" not in [node.type for node in compiled.live_nodes()]
        tf.saved_model.save(module, "model")
    """
    assert run(first, installed).stderr == ""
    second = (
        "import tensorflow as tf; print(tf.saved_model.load('model').f(tf.constant([1.0, 64.0])).numpy())"
    )
    assert run(second, installed).stdout == "[1. 4.]\n"


BROKEN = {
    "crashes": ("raise RuntimeError('no driver')", "RuntimeError: no driver"),
    "exits": ("raise SystemExit(4)", "SystemExit: 4"),
    "newer": ("interface_version = 2; devices = {}", "`interface_version` is 2"),
    "empty": ("interface_version = 1", "none of devices, ops, graph_passes"),
    "half": (
        "interface_version = 1\nimport types\n"
        "whole = types.SimpleNamespace(copy_in=id, copy_out=id, execute=id)\n"
        "devices = {'HALF:0': whole, 'HALF:1': types.SimpleNamespace(copy_in=id, execute=id)}",
        "HALF:1 lacks the methods copy_out",
    ),
}


def test_broken_plugins_are_named_and_take_nothing_else_down(installed, tmp_path):
    shutil.copytree(installed, tmp_path, dirs_exist_ok=True)
    for name, (source, _) in BROKEN.items():
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}_package-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}_package\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[headrace.plugins]\n{name} = {name}\n")
    program = """
        import tensorflow as tf
        from headrace import extend
        magnitude = tf.function(abs)(tf.constant(-2))
        print([device.name for device in tf.config.list_logical_devices()], int(magnitude))
        print([plugin.name for plugin in extend.plugins() if plugin.problem is None])
    """
    done = run(program, tmp_path)
    assert done.stdout == "['/device:CPU:0', '/device:WIDE:0'] 2\n['example']\n"
    for name, (_, problem) in BROKEN.items():
        (line,) = [
            line for line in done.stderr.splitlines() if f"{name!r} of the package {name}_package" in line
        ]
        assert problem in line


def test_a_rule_reaches_loops_branches_and_gradients():
    two = tf.constant(2.0)
    rule = lambda node, inputs: inputs[0] * two if node.type == "Sin" else None  # wrong, so that it shows
    extend.register_graph_pass("doubling", lambda graph: extend.rewrite(graph, rule))
    calls = tf.Variable(0)

    @tf.function
    def repeated(x):
        for step in tf.range(3):
            calls.assign_add(1)
            if step > 0:
                x = tf.sin(x)
        return x

    x = tf.constant([1.0, 2.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = repeated(x)
    np.testing.assert_array_equal([repeated(x), y], [[4, 8], [4, 8]])
    np.testing.assert_allclose(tape.gradient(y, x), np.cos(x) * np.cos(2 * x), rtol=1e-5)
    assert calls == 6
    with pytest.raises(ValueError, match="already registered"):
        extend.register_graph_pass("doubling", lambda graph: graph)


@pytest.mark.parametrize(
    "graph_pass",
    [
        lambda graph: 1 / 0,
        lambda graph: None,
        lambda graph: extend.rewrite(graph, lambda node, inputs: tf.zeros(7) if node.type == "Neg" else None),
    ],
)
def test_a_broken_pass_is_named_and_skipped(graph_pass):
    extend.register_graph_pass("clumsy", graph_pass)
    with pytest.warns(extend.PluginWarning, match="'clumsy' failed"):
        assert tf.function(lambda x: -x)(tf.constant(1.0)) == -1
