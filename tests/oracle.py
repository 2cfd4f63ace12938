"""Asks the real TensorFlow, which runs in a process of its own, and compares its answers with ours.

    @same_as_tensorflow                      # or @same_as_tensorflow(tolerance=1e-3)
    def test_assign(tf):
        v = tf.Variable([1.0, 2.0])
        return {"sum": v.assign_add([1.0, 1.0]), "wrong shape": outcome(lambda: v.assign([1.0]))}

The function runs under both. It returns tensors, shapes, dtypes and plain data in lists, tuples and dicts.
TensorFlow imports the whole test file, once; there `headrace` and `pytest` are inert stand-ins.

Answers are kept in `.oracle_cache/` until the file changes. uv provides TensorFlow on first use, unless
HEADRACE_TEST_ORACLE names a Python that has it.
"""

import dataclasses
import functools
import hashlib
import importlib.util
import os
import pickle
import platform
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Mapping
from pathlib import Path

import numpy as np

TENSORFLOW_VERSION = "2.22.1"
TESTS = Path(__file__).resolve().parent
_CACHE = TESTS.parent / ".oracle_cache"
_HARNESS = [TESTS / "oracle.py", TESTS / "ops" / "records.py", TESTS / "ops" / "probes.py"]
_TOLERANCES = {
    "bfloat16": 4e-2,
    "float16": 6e-3,
    "float32": 2e-5,
    "float64": 1e-10,
    "complex64": 2e-5,
    "complex128": 1e-10,
}


@dataclasses.dataclass
class Raised:
    """An exception as data. Ours matches TensorFlow's if it is of that class or a subclass."""

    classes: list
    message: str

    def __repr__(self):
        return f"{self.classes[0]}({self.message[-600:]!r})"


def plain(value):
    """`value` as data that can cross between processes."""
    if isinstance(value, BaseException):
        return Raised([cls.__name__ for cls in type(value).__mro__], str(value))
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | Raised):
        return value
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return plain(value._asdict())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if type(value).__name__ == "IndexedSlices":
        return plain({"values": value.values, "indices": value.indices, "dense_shape": value.dense_shape})
    if type(value).__name__ in ("TensorShape", "DType", "TensorSpec"):
        return repr(value)
    if hasattr(value, "numpy"):
        array = value.numpy()
        return np.array(array, dtype=object if isinstance(array, bytes) else None)
    raise TypeError(f"{value!r} is not plain data")


def outcome(function, *args, **kwargs):
    """What the call returns, or the exception that it raises, as plain data."""
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        return plain(error)
    return plain(result)


def differences(ours, expected, tolerance=None, where="result"):
    """Describes each place where two pieces of plain data differ.

    `tolerance` is relative and absolute. It loosens each dtype's own; 0 asks for exact equality.
    """
    if isinstance(ours, dict) and isinstance(expected, dict) and ours.keys() == expected.keys():
        for key in expected:
            yield from differences(ours[key], expected[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(ours, list) and isinstance(expected, list) and len(ours) == len(expected):
        for index, (a, b) in enumerate(zip(ours, expected)):
            yield from differences(a, b, tolerance, f"{where}[{index}]")
    elif not _equal(ours, expected, tolerance):
        yield f"{where}:\n  got      {_show(ours)}\n  expected {_show(expected)}"


def _show(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {np.array2string(value, threshold=60)}"
    return repr(value)


def _equal(ours, expected, tolerance):
    if type(ours) is not type(expected) or isinstance(expected, dict | list):
        return False
    if isinstance(expected, Raised):
        return expected.classes[0] in ours.classes
    if isinstance(expected, float | complex):
        # A Python float has usually come out of a float32 tensor.
        return _close(np.array(ours), np.array(expected), _TOLERANCES["float32"], tolerance)
    if not isinstance(expected, np.ndarray):
        return ours == expected
    if ours.dtype != expected.dtype or ours.shape != expected.shape:
        return False
    if expected.dtype.name in _TOLERANCES:
        return _close(ours, expected, _TOLERANCES[expected.dtype.name], tolerance)
    return np.array_equal(ours, expected)


def _close(ours, expected, default, tolerance):
    bound = 0 if tolerance == 0 else max(default, tolerance or 0)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return np.allclose(ours.astype(wide), expected.astype(wide), bound, bound, equal_nan=True)


def assert_same(ours, expected, tolerance=None, where="result"):
    """Fails, listing the differences, unless the two agree in structure, dtype, shape and value."""
    __tracebackhide__ = True
    found = list(differences(plain(ours), plain(expected), tolerance, where))
    if found:
        raise AssertionError(f"{len(found)} difference(s)\n" + "\n".join(found[:25]))


def same_as_tensorflow(scenario=None, *, tolerance=None):
    """Turns `scenario(tf)` into a test that it returns the same under headrace and TensorFlow."""
    if scenario is None:
        return functools.partial(same_as_tensorflow, tolerance=tolerance)

    def test():
        import tensorflow as tf

        expected = ask(scenario.__code__.co_filename, scenario.__name__)
        assert_same(scenario(tf), expected, tolerance)

    test.scenario = scenario
    return test


def asked_of_tensorflow(question):
    """Turns the module-level `question(tf)` into a function that gives TensorFlow's answer."""

    def answer():
        return ask(question.__code__.co_filename, question.__name__)

    answer.scenario = question
    return answer


@dataclasses.dataclass
class NoAnswer:
    reason: str


def ask(path, key):
    """TensorFlow's answer to one of the questions in a test file or cases file."""
    answers = _answers(Path(path).resolve())
    answer = answers if isinstance(answers, NoAnswer) else answers[key]
    if isinstance(answer, NoAnswer):
        raise AssertionError(f"TensorFlow gave no answer to {key}:\n{answer.reason}")
    return answer


@functools.cache
def _answers(path):
    sources = b"".join(file.read_bytes() for file in [path, *_HARNESS])
    stem = "-".join(path.relative_to(TESTS).with_suffix("").parts)
    cached = _CACHE / f"{stem}.{hashlib.sha256(sources).hexdigest()[:16]}.pickle"
    if cached.exists():
        return pickle.loads(cached.read_bytes())
    answers = _run_tensorflow(path)
    if not isinstance(answers, NoAnswer):
        _CACHE.mkdir(exist_ok=True)
        for stale in _CACHE.glob(f"{stem}.*.pickle"):
            stale.unlink(missing_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(answers))
        partial.replace(cached)
    return answers


def tensorflow_python():
    """The command that starts a Python with the real TensorFlow."""
    if "HEADRACE_TEST_ORACLE" in os.environ:
        return [os.environ["HEADRACE_TEST_ORACLE"]]
    uv = os.environ.get("UV") or shutil.which("uv")
    if uv is None:
        raise RuntimeError("Install uv, or set HEADRACE_TEST_ORACLE to a Python that has TensorFlow")
    # The base interpreter, so that nothing of this environment (and so of headrace) is visible.
    isolated = ["--isolated", "--no-project", "--python", sys._base_executable]
    package = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
    packages = ["--with", f"{package}=={TENSORFLOW_VERSION}", "--with", "keras>=3.16,<3.17"]
    packages += ["--with", "tensorboard==2.22.0"]  # tf.summary needs it there, and it reads our event files.
    packages += ["--with", "numpy==2.4.6"]  # TensorFlow fails to import with the newest NumPy.
    return [uv, "run", "--quiet", *isolated, *packages, "python"]


def _read_journal(journal):
    answers = {}
    with open(journal, "rb") as file:
        while file.peek(1):
            key, answer = pickle.load(file)
            answers[key] = answer
    return answers


def _run_tensorflow(path):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS / "ops")]),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "1",  # Left unset, the kernels and their errors depend on the CPU.
    }
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        command = [*tensorflow_python(), "-c", "import oracle; oracle.serve()", str(path), str(journal)]
        while True:  # A question may crash TensorFlow; the next process goes on after it.
            size = journal.stat().st_size
            done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
            if done.returncode == 0:
                return _read_journal(journal)
            if journal.stat().st_size == size:
                return NoAnswer(done.stderr[max(done.stderr.find("Traceback"), 0) :][-3000:])


def load(path):
    """Imports a Python file by its path."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _InertImporter:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("headrace", "pytest"):
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def create_module(self, spec):
        from unittest.mock import MagicMock

        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def _questions(path):
    if Path(path).name.startswith("cases_"):
        import probes

        return probes.questions(path)
    members = vars(load(path)).items()
    return {
        name: vars(each)["scenario"] for name, each in members if "scenario" in getattr(each, "__dict__", ())
    }


def serve():
    """The main function of TensorFlow's process: answers the questions that the journal lacks."""
    import tensorflow as tf

    assert (tf.__name__, tf.__version__) == ("tensorflow", TENSORFLOW_VERSION), f"wrong oracle: {tf}"
    path, journal = sys.argv[1:]
    sys.meta_path.insert(0, _InertImporter())
    answered = _read_journal(journal)
    with open(journal, "ab", buffering=0) as file:
        for key, question in _questions(path).items():
            if key in answered:
                continue
            file.write(pickle.dumps((key, NoAnswer("TensorFlow crashed"))))
            try:
                answer = plain(question(tf))
            except Exception:
                answer = NoAnswer(traceback.format_exc()[-3000:])
            file.write(pickle.dumps((key, answer)))
