"""Einstein summation, as matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core.dtypes import NUMERIC
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import REQUIRED, Op, Weight
from headrace.core.shape import Shape
from headrace.core.tensor import Tensor
from headrace.ops import diagonals, matmul, reductions, shapes

Einsum = Op(
    "Einsum(inputs: T[]) -> output: T",
    attrs={"equation": REQUIRED},
    kernel_validates=True,
    weight=Weight.MEDIUM,
    T=NUMERIC,
)

_DOTS = "..."
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_GUESSED_EXTENT = 32  # stands for an unknown one when the order of products is chosen

# A letter names an axis. The axes under the dots are -1 for the last, -2 before it, and so on.
Label = str | int


class _Operand(NamedTuple):
    tensor: Tensor
    labels: list[Label]


@functools.lru_cache(maxsize=256)
def _split(equation: str) -> tuple[tuple[str, ...], str]:
    """The terms of the inputs, and that of the output, which may be implied."""
    left, arrow, output = "".join(equation.split()).partition("->")
    terms = tuple(left.split(","))
    if not all(_TERM.fullmatch(term) for term in (*terms, output)):
        raise ValueError(
            f"{equation!r} is not an einsum equation. One looks like 'ij,jk->ik' or '...ii->...'."
        )
    if not arrow:
        once = [letter for letter in sorted(set(left)) if letter.isalpha() and left.count(letter) == 1]
        output = (_DOTS if _DOTS in left else "") + "".join(once)
    return terms, output


def _labels(term: str, hidden: int) -> list[Label]:
    before, dots, after = term.partition(_DOTS)
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _letters(term: str) -> str:
    return term.replace(_DOTS, "")


def _input_labels(term: str, shape: Shape) -> list[Label]:
    if shape is None and _DOTS in term:
        raise NotKnown(f"The rank of the operand {term!r} must be known.")
    hidden = 0 if shape is None else len(shape) - len(_letters(term))
    if hidden < 0 or (hidden and _DOTS not in term):
        raise Invalid(f"the term {term!r} does not fit an operand of shape {shape}.")
    return _labels(term, hidden)


@functools.lru_cache(maxsize=256)
def _label_all(equation: str, *given: Shape) -> tuple[list[list[Label]], list[Label], Shape]:
    """For operands of these shapes: the labels of each, those of the output, and its shape."""
    if len(given) > 2:
        raise Invalid("the op takes one or two operands. tf.einsum takes any number.")
    terms, output = _split(equation)
    if len(terms) != len(given):
        raise Invalid(f"{equation!r} has {len(terms)} operands, but {len(given)} were given.")
    if missing := set(_letters(output)) - set("".join(terms)):
        raise Invalid(f"the output of {equation!r} has {sorted(missing)}, which no operand has.")
    labels = list(map(_input_labels, terms, given))
    hidden = len({label for each in labels for label in each if isinstance(label, int)})
    if hidden and _DOTS not in output:
        raise Invalid(f"the operands of {equation!r} have axes under '...', so the output needs '...' too.")
    sizes, output_labels = _extents(labels, given), _labels(output, hidden)
    return labels, output_labels, tuple(sizes[label] for label in output_labels)


def _extents(labels: Sequence[list[Label]], given: Sequence[Shape]) -> dict[Label, int | None]:
    """The size of each label. Only axes under the dots broadcast."""
    sizes: dict[Label, int | None] = {}
    for each, shape in zip(labels, given):
        for label, size in zip(each, shape or [None] * len(each)):
            known = sizes.setdefault(label, size)
            if isinstance(label, int):
                (sizes[label],) = shapes.broadcast_shapes((known,), (size,)) or ()
            elif known is None:
                sizes[label] = size
            elif size is not None and size != known:
                raise Invalid(f"the axis {label!r} has size {known} in one place and {size} in another.")
    return sizes


@Einsum.shape
def _einsum_shape(*inputs: Tensor, equation: str) -> Shape:
    return _label_all(equation, *[x._shape for x in inputs])[2]


def _without_repeats(operand: _Operand) -> _Operand:
    """Takes the diagonal wherever two axes share a label."""
    x, labels = operand
    if len(set(labels)) == len(labels):
        return operand
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            rest = [axis for axis in range(len(labels)) if axis not in pair]
            x = diagonals.diag_part(shapes.transpose(x, rest + pair))
            labels = [labels[axis] for axis in rest] + [label]
    return _Operand(x, labels)


def _summed_to(operand: _Operand, kept: Sequence[Label]) -> _Operand:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if not axes:
        return operand
    return _Operand(reductions.reduce_sum(x, axes), [label for label in labels if label in kept])


def _as_matrices(
    operand: _Operand, batch: list[Label], rows: list[Label], columns: list[Label]
) -> tuple[Tensor, bool]:
    """A batch of matrices, and whether they were left transposed because they were stored so."""
    stored = [label for label in operand.labels if label not in batch]
    transposed = stored == columns + rows and stored != rows + columns and not operand.tensor.dtype.is_complex
    groups = [[label] for label in batch] + ([columns, rows] if transposed else [rows, columns])
    axes = [[operand.labels.index(label) for label in group] for group in groups]
    return matmul.merge_axes(operand.tensor, axes), transposed


def _product(a: _Operand, b: _Operand, output: Sequence[Label]) -> _Operand:
    batch = [label for label in a.labels if label in b.labels and label in output]
    inner = [label for label in a.labels if label in b.labels and label not in output]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, flip_left = _as_matrices(a, batch, rows, inner)
    right, flip_right = _as_matrices(b, batch, inner, columns)
    if inner:
        product = matmul.matmul(left, right, transpose_a=flip_left, transpose_b=flip_right)
    else:
        product = left * right
    if len(rows) != 1 or len(columns) != 1:
        free = [
            shapes.extent(side.tensor, side.labels.index(label))
            for side, labels in ((a, rows), (b, columns))
            for label in labels
        ]
        product = shapes.reshape(product, shapes.dims(product)[: len(batch)] + free)
    return _Operand(product, batch + rows + columns)


def _with_repeats(operand: _Operand, output: list[Label]) -> Tensor:
    """Arranges the axes as `output` says, with a diagonal matrix wherever it repeats a label."""
    x, labels = operand
    if len(output) == len(labels):
        return matmul.merge_axes(x, [[labels.index(label)] for label in output])
    for label in dict.fromkeys(output):
        while labels.count(label) < output.count(label):
            moved = labels.index(label)
            rest = [axis for axis in range(len(labels)) if axis != moved]
            x = diagonals.diag(shapes.transpose(x, [*rest, moved]))
            labels = [labels[axis] for axis in rest] + [label, label]
    places = {label: [axis for axis, each in enumerate(labels) if each == label] for label in labels}
    return matmul.merge_axes(x, [[places[label].pop(0)] for label in output])


@Einsum.composite
def _einsum_body(*inputs: Tensor, equation: str) -> Tensor:
    labels, output, _ = _label_all(equation, *[x._shape for x in inputs])
    operands = [_without_repeats(_Operand(x, each)) for x, each in zip(inputs, labels)]
    if len(operands) == 1:
        return shapes.identity(_with_repeats(_summed_to(operands[0], output), output))
    a, b = operands
    a, b = _summed_to(a, output + b.labels), _summed_to(b, output + a.labels)
    return _with_repeats(_product(a, b, output), output)


def _kept_term(terms: Sequence[str], pair: tuple[int, int], output: str) -> str:
    """The term for the product of two operands: all of their axes that something else needs."""
    joined = terms[pair[0]] + terms[pair[1]]
    needed = output + "".join(term for position, term in enumerate(terms) if position not in pair)
    letters = [letter for letter in dict.fromkeys(_letters(joined)) if letter in needed]
    return (_DOTS if _DOTS in joined else "") + "".join(letters)


def _cheapest_pair(terms: Sequence[str], tensors: Sequence[Tensor]) -> tuple[int, int]:
    """The two operands whose product takes the fewest multiplications. Outer products come last."""
    given = [x._shape for x in tensors]
    try:
        sizes = _extents(list(map(_input_labels, terms, given)), given)
    except (NotKnown, Invalid):
        return 0, 1

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(_letters(terms[position])) for position in pair)
        return not first & second, math.prod(sizes[label] or _GUESSED_EXTENT for label in first | second)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def einsum(equation: str, *inputs: Any, **kwargs: Any) -> Tensor:
    """Sums of products over labelled axes, such as 'ij,jk->ik'. Takes `name`, and the hint `optimize`."""
    name = kwargs.pop("name", None)
    kwargs.pop("optimize", None)
    if kwargs:
        raise TypeError(f"tf.einsum takes no argument {next(iter(kwargs))!r}.")
    given, output = _split(equation)
    terms = list(given)
    if len(terms) != len(inputs):
        raise ValueError(f"{equation!r} has {len(terms)} operands, but {len(inputs)} were given.")
    letters = _letters(output)
    if len(set(letters) & set("".join(terms))) < len(letters):
        raise ValueError(f"Each output axis of {equation!r} must belong to an operand, and be named once.")
    tensors = Einsum.signature.convert(inputs)
    while len(tensors) > 2:
        first, second = pair = _cheapest_pair(terms, tensors)
        kept = _kept_term(terms, pair, output)
        tensors[first] = Einsum(
            tensors[first], tensors[second], equation=f"{terms[first]},{terms[second]}->{kept}"
        )
        terms[first] = kept
        del tensors[second], terms[second]
    return Einsum(*tensors, equation=f"{','.join(terms)}->{output}", name=name)
