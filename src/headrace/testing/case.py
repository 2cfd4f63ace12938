"""A test case whose assertions understand tensors."""

from __future__ import annotations

import contextlib
import functools
import random
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from absl.testing import absltest

from headrace.core import dtypes, errors, nest
from headrace.core.device import DeviceSpec
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.tensor import Array, Tensor
from headrace.ops import random_seeds
from headrace.ops.elementwise import widened
from headrace.ops.ragged.tensor import RaggedTensor
from headrace.ops.sparse.tensor import SparseTensor

_SEED = 87654321


def _value(leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor | IndexedSlices | RaggedTensor):
        return leaf
    if isinstance(leaf, Tensor) or hasattr(leaf, "numpy"):
        return leaf.numpy()
    if callable(leaf):
        return evaluate(leaf())
    if leaf is None or isinstance(leaf, np.ndarray | np.generic | int | float | complex | str | bytes):
        return leaf
    raise ValueError(f"Only tensors, variables and functions can be evaluated, not {type(leaf).__name__}.")


def evaluate(tensors: Any) -> Any:
    """The structure `tensors`, with NumPy values in place of its dense tensors and variables."""
    return nest.map_structure(_value, tensors)


def _is_ragged(*values: Any) -> bool:
    return any(isinstance(value, RaggedTensor) for value in values)


def _as_lists(value: Any) -> Any:
    if isinstance(value, RaggedTensor):
        return value.to_list()
    if isinstance(value, list | tuple):
        return [_as_lists(each) for each in value]
    return _array(value).tolist()


def _array(value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:  # its rows differ in length
        return np.array(_as_lists(value), object)
    if array.dtype.kind in "OSU":  # tensors hold text as bytes
        encode = np.frompyfunc(lambda each: each.encode() if isinstance(each, str) else each, 1, 1)
        return np.asarray(encode(array), object)
    return widened(array)


def _pairs(a: Any, b: Any, path: str = "") -> Iterator[tuple[str, Array, Array]]:
    """The corresponding arrays of two structures, and the subscripts that lead to each pair."""
    if _is_ragged(a, b):
        a, b = _as_lists(a), _as_lists(b)
    a, b = (each._asdict() if hasattr(each, "_asdict") else each for each in (a, b))
    if isinstance(a, Mapping) != isinstance(b, Mapping):
        raise ValueError(f"A mapping cannot be compared with something else: {a!r} and {b!r}.")
    if isinstance(a, Mapping):
        if a.keys() != b.keys():
            raise AssertionError(f"The keys of a{path} and b{path} differ: {list(a)} and {list(b)}.")
        for key in a:
            yield from _pairs(a[key], b[key], f"{path}[{key!r}]")
    elif isinstance(a, list | tuple) and any(map(_is_structure, (a, b))):
        if len(a) != len(b):
            raise AssertionError(f"The lengths of a{path} and b{path} differ: {len(a)} and {len(b)}.")
        for index, pair in enumerate(zip(a, b)):
            yield from _pairs(*pair, f"{path}[{index}]")
    else:
        yield path, _array(a), _array(b)


def _is_structure(value: Any) -> bool:
    """Whether `value` is a sequence that is more than the rows of one numeric array."""
    try:
        return isinstance(value, list | tuple) and np.asarray(value).dtype.kind == "O"
    except (ValueError, TypeError):
        return True


def _require(holds: Any, problem: str, msg: Any = None, **arrays: Array) -> None:
    """Fails unless `holds` everywhere, showing the first places where it does not."""
    wrong = ~np.asarray(holds)
    if wrong.any():
        places = np.argwhere(wrong)[:5].tolist()
        lines = [f"{problem} in {wrong.sum()} of {wrong.size} places, first at {places}. {msg or ''}"]
        lines += [f"{name}: {np.broadcast_to(x, wrong.shape)[wrong][:5]}" for name, x in arrays.items()]
        raise AssertionError("\n".join(lines))


def _require_same_shape(a: Any, b: Any, path: str, msg: Any) -> None:
    if tuple(a) != tuple(b):
        raise AssertionError(
            f"Shape mismatch: a{path} has {tuple(a)} and b{path} has {tuple(b)}. {msg or ''}"
        )


class _EagerSession:
    """Stands for a session in tests written for graphs: the values exist already."""

    def run(self, fetches: Any, feed_dict: Any = None) -> Any:
        if feed_dict:
            raise RuntimeError("Eager tensors cannot be fed. Pass the values to a function instead.")
        return evaluate(fetches)


class _CheckedThread(threading.Thread):
    """A thread whose exception fails the test that joins it."""

    _failure: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self._failure = error

    def join(self, timeout: float | None = None) -> None:
        super().join(timeout)
        if self._failure is not None:
            raise AssertionError(f"A checked thread failed: {self._failure!r}") from self._failure


class TestCase(absltest.TestCase):
    """Adds assertions on tensors to absl's test case, and seeds Python, NumPy and tf.random for each test."""

    def __init__(self, methodName: str = "runTest") -> None:
        super().__init__(methodName)
        self._temp_dir: str | None = None

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        random_seeds.set_seed(_SEED)

    def get_temp_dir(self) -> str:
        """A folder of this test's own, which is removed after it."""
        if self._temp_dir is None:
            self._temp_dir = self.enterContext(tempfile.TemporaryDirectory())
        return self._temp_dir

    def evaluate(self, tensors: Any) -> Any:
        """The structure `tensors`, with NumPy values in place of its dense tensors and variables."""
        return evaluate(tensors)

    @contextlib.contextmanager
    def session(
        self, graph: Any = None, config: Any = None, use_gpu: bool = True, force_gpu: bool = False
    ) -> Iterator[_EagerSession]:
        """A block in which ops run eagerly, as they do outside it. `run` evaluates tensors."""
        if graph is not None or force_gpu:
            raise NotImplementedError(
                "A test's session takes neither a graph nor force_gpu. Use tf.function."
            )
        yield _EagerSession()

    cached_session = session

    def checkedThread(
        self, target: Callable[..., Any], args: Any = None, kwargs: Any = None
    ) -> threading.Thread:
        """A thread, not yet started, whose `join` fails the test if `target` raised."""
        return _CheckedThread(target=target, args=args or (), kwargs=kwargs)

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-06, atol: float = 1e-06, msg: Any = None
    ) -> None:
        """Two arrays, or structures of them, have one shape, and `|a - b| <= atol + rtol * |b|`."""
        for path, x, y in _pairs(a, b):
            _require_same_shape(x.shape, y.shape, path, msg)
            close = x == y if object in (x.dtype, y.dtype) else np.isclose(x, y, rtol, atol, equal_nan=True)
            _require(close, f"a{path} is not close to b{path} (rtol={rtol}, atol={atol})", msg, a=x, b=y)

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-06,
        atol: float = 1e-06,
        float_rtol: float = 1e-06,
        float_atol: float = 1e-06,
        half_rtol: float = 0.001,
        half_atol: float = 0.001,
        bfloat16_rtol: float = 0.01,
        bfloat16_atol: float = 0.01,
        msg: Any = None,
    ) -> None:
        """`assertAllClose`, with the tolerances of the less precise dtype."""
        tolerances = {
            "float32": (float_rtol, float_atol),
            "complex64": (float_rtol, float_atol),
            "float16": (half_rtol, half_atol),
            "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }
        for each in (a, b):
            relative, absolute = tolerances.get(np.asarray(each).dtype.name, (0, 0))
            rtol, atol = max(rtol, relative), max(atol, absolute)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """Two arrays have one shape and equal elements. NaN equals NaN, and text its UTF-8 bytes."""
        if _is_ragged(a, b):
            self.assertEqual(_as_lists(a), _as_lists(b), msg)
            return
        x, y = _array(a), _array(b)
        _require_same_shape(x.shape, y.shape, "", msg)
        _require((x == y) | ((x != x) & (y != y)), "a is not equal to b", msg, a=x, b=y)

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-06, atol: float = 1e-06, msg: Any = None
    ) -> None:
        """`assertAllClose` would fail."""
        with self.assertRaises(AssertionError, msg=f"The values are close everywhere. {msg or ''}"):
            self.assertAllClose(a, b, rtol, atol)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        """`assertAllEqual` would fail."""
        with self.assertRaises(AssertionError, msg=f"The values are equal everywhere. {msg or ''}"):
            self.assertAllEqual(a, b)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        """Two numbers differ by at most `err`."""
        self.assertAllClose(float(f1), float(f2), rtol=0, atol=err, msg=msg)
        self.assertFalse(np.isnan(float(f1)), msg)

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        """Two vectors differ by at most `err` in each element."""
        self.assertEqual(len(farray1), len(farray2), msg)
        for f1, f2 in zip(farray1, farray2):
            self.assertNear(f1, f2, err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        """The norm of the difference is less than `err`."""
        self.assertLess(float(np.linalg.norm(_array(ndarray1) - _array(ndarray2))), err, msg)

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        """Every element is above the target."""
        self.assertAllInRange(a, comparison_target, np.inf, open_lower_bound=True)

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        """Every element is at least the target."""
        self.assertAllInRange(a, comparison_target, np.inf)

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        """Every element is below the target."""
        self.assertAllInRange(a, -np.inf, comparison_target, open_upper_bound=True)

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        """Every element is at most the target."""
        self.assertAllInRange(a, -np.inf, comparison_target)

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        """Every element lies between the bounds."""
        x, low, high = _array(target), _array(lower_bound), _array(upper_bound)
        inside = (x > low if open_lower_bound else x >= low) & (x < high if open_upper_bound else x <= high)
        interval = f"{'(' if open_lower_bound else '['}{low}, {high}{')' if open_upper_bound else ']'}"
        _require(inside, f"The values are outside {interval}", values=x)

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        """Every element is one of `expected_set`."""
        x = _array(target)
        _require(np.isin(x, _array(list(expected_set))), f"The values are not in {expected_set}", values=x)

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        """The array has this dtype."""
        self.assertEqual(dtypes.as_dtype(np.asarray(target).dtype), dtypes.as_dtype(expected_dtype))

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        """Two arrays or tensors have one shape."""
        if not (hasattr(input_a, "shape") and hasattr(input_b, "shape")):
            raise TypeError("assertShapeEqual compares arrays or tensors. For shapes, use assertEqual.")
        _require_same_shape(input_a.shape, input_b.shape, "", msg)

    def assertDeviceEqual(self, device1: Any, device2: Any, msg: Any = None) -> None:
        """Two names or specs describe the same device."""
        specs = [d if isinstance(d, DeviceSpec) else DeviceSpec.from_string(d) for d in (device1, device2)]
        self.assertEqual(specs[0], specs[1], msg)

    def assertProtoEquals(
        self,
        expected_message_maybe_ascii: Any,
        validate_message: Any,
        msg: Any = None,
        relative_tolerance: Any = None,
    ) -> None:
        """A protocol buffer equals another, or one in text format."""
        from google.protobuf import text_format

        if relative_tolerance is not None:
            raise NotImplementedError("assertProtoEquals is exact. Compare float fields with assertAllClose.")
        expected = expected_message_maybe_ascii
        if isinstance(expected, str | bytes):
            expected = text_format.Parse(expected, type(validate_message)())
        self.assertMultiLineEqual(str(expected), str(validate_message), msg)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(  # type: ignore[override]
        self, exception_type: Any, expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        """The block raises an exception that satisfies a predicate, or whose message matches a pattern."""
        with self.assertRaises(exception_type) as caught:
            yield
        error, expected = caught.exception, expected_err_re_or_predicate
        matches = expected(error) if callable(expected) else re.search(expected, str(error))
        self.assertTrue(matches, f"{error!r} does not match {expected!r}.")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        """`assertRaisesWithPredicateMatch` for any of tf.errors."""
        return self.assertRaisesWithPredicateMatch(errors.OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(self, exception_type: Any = errors.InvalidArgumentError) -> Any:
        """The block fails because shapes do not broadcast."""
        return self.assertRaisesWithPredicateMatch(exception_type, "(?i)broadcast|incompatible shapes")


def disable_with_predicate(pred: Callable[[], bool], skip_message: str) -> Callable[..., Any]:
    """A decorator that skips a test if `pred()` holds when the test is about to run."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def guarded(self: TestCase, *args: Any, **kwargs: Any) -> Any:
            if pred():
                self.skipTest(skip_message)
            return test(self, *args, **kwargs)

        return guarded

    return decorate
