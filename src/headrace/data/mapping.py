"""Stages that run a function on each element."""

from __future__ import annotations

import numpy as np

from headrace.core import config, errors
from headrace.core.errors import Invalid
from headrace.data import threads
from headrace.data.functions import Bound, scalar_of
from headrace.data.pieces import AUTOTUNE, Block, Element, Failure, Piece, Plan, Stream, elements, singly


def worker_count(num_parallel_calls: int) -> int:
    """The number of threads that the argument stands for."""
    if num_parallel_calls < 1 and num_parallel_calls != AUTOTUNE:
        raise Invalid(f"`num_parallel_calls` must be positive or tf.data.AUTOTUNE, not {num_parallel_calls}.")
    return threads.cores() if num_parallel_calls == AUTOTUNE else num_parallel_calls


def mapped(source: Plan, function: Bound, num_parallel_calls: int) -> Plan:
    workers, traced = worker_count(num_parallel_calls), function.expect(source.cardinality).function
    if not traced.is_pure and config.is_op_determinism_enabled():
        workers = 1

    def stream() -> Stream:
        return threads.in_parallel(function.results, function.portions(source.open()), workers, traced.size)

    return Plan(stream, source.cardinality)


def _verdicts(source: Plan, predicate: Bound) -> Stream:
    """Failures, and pairs of a block and its mask or of an element and its truth."""
    for portion in predicate.portions(source.open()):
        results = predicate.results(portion)
        if type(results[0]) is Block:
            if results[0].columns[0].ndim == 1:
                yield portion, results[0].columns[0]
                continue
            results = list(results[0])
        for element, result in zip(portion if type(portion) is Block else [portion], results):
            truth = scalar_of(result)
            yield truth if type(truth) is Failure else (element, truth)


def filtered(source: Plan, predicate: Bound) -> Plan:
    predicate.expect(source.cardinality)

    def stream() -> Stream:
        for verdict in _verdicts(source, predicate):
            if type(verdict) is Failure:
                yield verdict
                continue
            piece, keep = verdict
            if type(piece) is not Block:
                if keep:
                    yield piece
            elif keep.any():
                yield piece.gather(np.flatnonzero(keep))

    return Plan(stream)


def take_while(source: Plan, predicate: Bound) -> Plan:
    def stream() -> Stream:
        for verdict in _verdicts(source, predicate):
            if type(verdict) is Failure:
                yield verdict
                continue
            piece, keep = verdict
            if not np.all(keep):
                if type(piece) is Block and keep[0]:
                    yield piece.part(0, int(keep.argmin()))
                return
            yield piece

    return Plan(stream)


def scan(source: Plan, initial: Element, function: Bound) -> Plan:
    function.expect(source.cardinality)

    def stream() -> Stream:
        state = initial
        for piece in singly(source.open()):
            result: Piece = piece if type(piece) is Failure else function([*state, *piece])
            if type(result) is Failure:
                yield result
            else:
                state = result[: len(initial)]
                yield result[len(initial) :]

    return Plan(stream, source.cardinality)


def reduce(source: Plan, state: Element, function: Bound) -> Element:
    """The state after `function` has seen every element."""
    function.expect(source.cardinality)
    for element in elements(source):
        state = function([*state, *element])
        if type(state) is Failure:
            raise state.error
    return state


def only_element(source: Plan) -> Element:
    """The one element that the dataset must have."""
    remaining = elements(source)
    first = next(remaining, None)
    if first is None or next(remaining, None) is not None:
        found = "none" if first is None else "more. Batch it, or take(1)"
        raise errors.InvalidArgumentError(None, None, f"The dataset must have one element, but has {found}.")
    return first


def unique(source: Plan) -> Plan:
    def stream() -> Stream:
        seen = set()
        for piece in singly(source.open()):
            if type(piece) is Failure:
                yield piece
            elif (key := (piece[0].shape, *piece[0].ravel().tolist())) not in seen:
                seen.add(key)
                yield piece

    return Plan(stream)
