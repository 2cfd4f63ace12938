"""`map_fn`, `scan`, `foldl` and `foldr`: loops over the first axis of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import errors, nest
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dispatch import NotDense
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.ops import control_flow, shapes
from headrace.ops.tensor_array import TensorArray


class _Rows:
    """The rows of a structure of tensors that are equally long."""

    def __init__(self, caller: str, fn: Any, elems: Any) -> None:
        if not callable(fn):
            raise TypeError(f"{caller}: `fn` must be a function, not {fn!r}.")
        leaves = nest.flatten(elems)
        if any(isinstance(leaf, CompositeTensor) for leaf in leaves):
            raise TypeError(f"{caller} takes dense tensors. Convert `elems` with tf.convert_to_tensor.")
        self.caller, self.structure = caller, elems
        self.tensors = [convert_to_tensor(leaf) for leaf in leaves]
        if not leaves or any(tensor._shape == () for tensor in self.tensors):
            raise ValueError(
                f"{caller}: `elems` must be tensors of rank 1 or more. A Python list counts as a structure, "
                "so convert one with tf.constant."
            )
        lengths = {tensor.shape[0] for tensor in self.tensors} - {None}
        if len(lengths) > 1:
            raise ValueError(f"{caller}: all of `elems` must be equally long, not {sorted(lengths)}.")  # type: ignore[type-var]
        self.static_count = lengths.pop() if lengths else None
        self.count: Any = shapes.shape(self.tensors[0])[0] if self.static_count is None else self.static_count
        self._arrays = [TensorArray(t.dtype, 0, dynamic_size=True).unstack(t) for t in self.tensors]

    def at(self, index: Any) -> Any:
        return nest.pack_sequence_as(self.structure, [array.read(index) for array in self._arrays])

    def position(self, step: Any, reverse: bool) -> Any:
        return self.count - 1 - step if reverse else step

    def loop(
        self, step: Callable[[Any, Any], Any], state: Any, first: int, back_prop: bool, name: Any
    ) -> Any:
        """The last state, where `step(i, state)` gives the next for each i from `first` on."""
        return control_flow.while_loop(
            lambda i, _: i < self.count,
            lambda i, state: (i + 1, step(i, state)),
            (first, state),
            back_prop=back_prop,
            name=name,
        )[1]

    def write(
        self, arrays: Sequence[TensorArray], index: Any, like: Any, result: Any, hint: str
    ) -> list[Any]:
        """The arrays with the leaves of `result`, which must be nested as `like` is, at `index`."""
        try:
            nest.assert_same_structure(like, result, check_types=False)
        except ValueError as error:
            raise ValueError(
                f"{self.caller}: `fn` returned an unexpected structure. {hint} {error}"
            ) from None
        leaves = [
            convert_to_tensor(x, dtype_hint=array.dtype) for x, array in zip(nest.flatten(result), arrays)
        ]
        for leaf, array in zip(leaves, arrays):
            if leaf.dtype is not array.dtype:
                problem = f"{self.caller}: `fn` returned {leaf.dtype.name}, not {array.dtype.name}. {hint}"
                raise errors.InvalidArgumentError(None, None, problem)
        return [array.write(index, leaf) for array, leaf in zip(arrays, leaves)]

    def stack(self, arrays: Sequence[TensorArray], like: Any) -> Any:
        stacked = [array.stack() for array in arrays]
        for tensor in stacked:
            if tensor._shape is not None:
                tensor.set_shape([self.static_count, *tensor._shape[1:]])
        return nest.pack_sequence_as(like, stacked)


def map_fn(
    fn: Any,
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """The results of `fn` for each row of `elems`, stacked.

    If they differ from the rows in structure or dtype, `fn_output_signature` gives their dtypes or specs.
    """
    like = dtype if fn_output_signature is None else fn_output_signature
    if any(
        isinstance(x, NotDense | TypeSpec) and not isinstance(x, TensorSpec)
        for x in nest.flatten((elems, like))
    ):
        from headrace.ops.ragged import mapping

        return mapping.map_rows(fn, elems, like, back_prop, name)
    rows = _Rows("tf.map_fn", fn, elems)
    types = [tensor.dtype for tensor in rows.tensors] if like is None else nest.flatten(like)
    like = elems if like is None else like
    specs = [each if isinstance(each, TensorSpec) else TensorSpec(None, each) for each in types]
    arrays = []
    for spec in specs:
        arrays.append(TensorArray(spec.dtype, rows.count, infer_shape=infer_shape, element_shape=spec.shape))

    def step(index: Tensor, arrays: list[TensorArray]) -> list[TensorArray]:
        return rows.write(arrays, index, like, fn(rows.at(index)), "Describe it in `fn_output_signature`.")

    return rows.stack(rows.loop(step, arrays, 0, back_prop, name or "map"), like)


def _first_state(rows: _Rows, initializer: Any, reverse: bool) -> tuple[Any, int]:
    """The state to start from, and the number of rows that it has used up."""
    if initializer is None:
        return rows.at(rows.position(0, reverse)), 1
    return nest.map_structure(convert_to_tensor, initializer), 0


def scan(
    fn: Any,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    """Each `state = fn(state, row)`, stacked. Without `initializer`, the first state is the first row."""
    rows, hint = _Rows("tf.scan", fn, elems), "It must match `initializer`, or else a row of `elems`."
    start, used = _first_state(rows, initializer, reverse)
    arrays = [
        TensorArray(
            t.dtype, rows.count, infer_shape=infer_shape, element_shape=t.shape if infer_shape else None
        )
        for t in nest.flatten(start)
    ]
    if used:
        arrays = rows.write(arrays, rows.position(0, reverse), start, start, hint)

    def step(count: Tensor, carried: tuple[Any, list[TensorArray]]) -> tuple[Any, list[TensorArray]]:
        index = rows.position(count, reverse)
        state = fn(carried[0], rows.at(index))
        return state, rows.write(carried[1], index, start, state, hint)

    return rows.stack(rows.loop(step, (start, arrays), used, back_prop, name or "scan")[1], start)


def _fold(rows: _Rows, fn: Any, initializer: Any, reverse: bool, back_prop: bool, name: str) -> Any:
    start, used = _first_state(rows, initializer, reverse)
    return rows.loop(
        lambda i, state: fn(state, rows.at(rows.position(i, reverse))), start, used, back_prop, name
    )


def foldl(
    fn: Any,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The final state of `state = fn(state, row)`, going from the first row to the last."""
    return _fold(_Rows("tf.foldl", fn, elems), fn, initializer, False, back_prop, name or "foldl")


def foldr(
    fn: Any,
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    """The final state of `state = fn(state, row)`, going from the last row to the first."""
    return _fold(_Rows("tf.foldr", fn, elems), fn, initializer, True, back_prop, name or "foldr")
