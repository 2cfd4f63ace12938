"""What `import tensorflow` gives, and what it loads."""

import importlib
import sys

import pytest
import tensorflow as tf

from commands import in_new_process, run

WHICH = "import tensorflow; print(tensorflow.__name__)"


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
    result = run([sys.executable, "-c", code], tmp_path)
    assert (result.out, result.err) == ("set()\n", "")


def test_another_tensorflow_wins_except_under_run(tmp_path):
    (tmp_path / "other" / "tensorflow").mkdir(parents=True)
    (tmp_path / "other" / "tensorflow" / "__init__.py").touch()
    options = {"folder": tmp_path, "PYTHONPATH": str(tmp_path / "other")}
    in_child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WHICH!r}])"
    assert run([sys.executable, "-c", WHICH], **options).out == "tensorflow\n"
    assert in_new_process("run", "-c", WHICH, **options).out == "headrace.tf\n"
    assert in_new_process("run", "-c", in_child, **options).out == "headrace.tf\n"


def test_keras_does_not_pay_for_scipy_signal_until_it_is_used():
    program = (
        "import sys, tensorflow, keras; assert 'scipy.signal.windows' not in sys.modules; "
        "from scipy import signal; print(signal.convolve([1, 2], [1, 1]))"
    )
    assert in_new_process("run", "-c", program).out == "[1 3 2]\n"
