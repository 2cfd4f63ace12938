"""What to write instead, for habits from NumPy, PyTorch and variables that tensors do not support."""

from __future__ import annotations

from typing import Any

_AS_NUMPY = "or first call tf.experimental.numpy.experimental_enable_numpy_behavior()"


class _Absent:
    """An attribute that only explains its absence. A `__getattr__` would slow down every other one."""

    def __init__(self, advice: str) -> None:
        self.advice = advice

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}. {self.advice}")


class AbsentMethods:
    """A base of tensors."""

    numpy = _Absent("It has no value while tracing: return it, or use tf.print or tf.py_function.")
    T = _Absent(f"Use tf.transpose(x), {_AS_NUMPY}.")
    transpose = _Absent(f"Use tf.transpose(x, perm), {_AS_NUMPY}.")
    reshape = _Absent(f"Use tf.reshape(x, shape), {_AS_NUMPY}.")
    flatten = _Absent(f"Use tf.reshape(x, [-1]), {_AS_NUMPY}.")
    astype = _Absent(f"Use tf.cast(x, dtype), {_AS_NUMPY}.")
    sum = _Absent("Use tf.reduce_sum(x).")
    mean = _Absent("Use tf.reduce_mean(x).")
    max = _Absent("Use tf.reduce_max(x).")
    min = _Absent("Use tf.reduce_min(x).")
    any = _Absent("Use tf.reduce_any(x).")
    all = _Absent("Use tf.reduce_all(x).")
    item = _Absent("Use float(x) or int(x), outside tf.function.")
    tolist = _Absent("Use x.numpy().tolist(), outside tf.function.")
    backward = _Absent("Compute inside `with tf.GradientTape() as tape`, then call tape.gradient.")
    assign = _Absent("Only a tf.Variable has it, and `v = v + x` makes `v` a tensor: write v.assign_add(x).")
    assign_add = _Absent(assign.advice)
    assign_sub = _Absent(assign.advice)
