"""`import tensorflow`, and the command line."""

import importlib
import os
import subprocess
import sys

import pytest
import tensorflow as tf

import headrace

HEADRACE = [sys.executable, "-m", "headrace"]
WHICH = "import tensorflow; print(tensorflow.__name__)"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_both_names_give_the_same_modules():
    for suffix in ("", ".errors", ".config.threading", ".python.framework.tensor_shape"):
        module = importlib.import_module("tensorflow" + suffix)
        assert module is importlib.import_module("headrace.tf" + suffix)
        assert module.__spec__.name == "headrace.tf" + suffix


def test_a_missing_name_is_named():
    with pytest.raises(AttributeError, match=r"headrace does not provide tf\.nonsense"):
        tf.nonsense
    with pytest.raises(AttributeError, match=r"headrace does not provide tf\.config\.nonsense"):
        tf.config.nonsense
    with pytest.raises(ModuleNotFoundError, match=r"tensorflow\.nonsense"):
        importlib.import_module("tensorflow.nonsense")


def test_start_up_is_silent_and_light(tmp_path):
    rare_ops = {f"headrace.ops.{name}" for name in ("ctc", "quantization", "ragged", "sparse")}
    heavy = {"keras", "llvmlite", "scipy"} | rare_ops
    code = f"import sys, tensorflow as tf; tf.constant(1) + 1; print({heavy} & set(sys.modules))"
    result = run(sys.executable, "-c", code, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("set()\n", "")


def test_another_tensorflow_wins_except_under_run(tmp_path):
    (tmp_path / "other" / "tensorflow").mkdir(parents=True)
    (tmp_path / "other" / "tensorflow" / "__init__.py").touch()
    options = {"env": {**os.environ, "PYTHONPATH": str(tmp_path / "other")}, "cwd": tmp_path}
    in_child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHICH!r}])"
    assert run(sys.executable, "-c", WHICH, **options).stdout == "tensorflow\n"
    assert run(*HEADRACE, "run", "-c", WHICH, **options).stdout == "headrace.tf\n"
    assert run(*HEADRACE, "run", "-c", in_child, **options).stdout == "headrace.tf\n"


def test_run_passes_on_arguments_and_the_exit_status(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(__name__, sys.argv[1:]); sys.exit(3)")
    for start in (["script.py"], ["-u", "-W", "ignore", "-m", "script"]):
        result = run(*HEADRACE, "run", *start, "--help", "-I", "a b", cwd=tmp_path)
        assert (result.returncode, result.stdout) == (3, "__main__ ['--help', '-I', 'a b']\n")


@pytest.mark.parametrize(
    "arguments", [[], ["walk"], ["run", "-I", "x.py"], ["run", "-X", "dev", "-uE", "x.py"]]
)
def test_bad_command_lines(arguments):
    result = run(*HEADRACE, *arguments)
    assert result.returncode == 2
    assert result.stderr.startswith("headrace") and "Traceback" not in result.stderr


def test_help_and_version_need_no_numpy():
    code = (
        "import sys, headrace.cli as c; c.main(['-h']); c.main(['--version']); print('numpy' in sys.modules)"
    )
    output = run(sys.executable, "-c", code).stdout
    assert output.startswith("usage:") and output.endswith(f"headrace {headrace.__version__}\nFalse\n")


def test_keras_does_not_pay_for_scipy_signal_until_it_is_used():
    program = (
        "import sys, tensorflow, keras; assert 'scipy.signal.windows' not in sys.modules; "
        "from scipy import signal; print(signal.convolve([1, 2], [1, 1]))"
    )
    assert run(*HEADRACE, "run", "-c", program).stdout == "[1 3 2]\n"
