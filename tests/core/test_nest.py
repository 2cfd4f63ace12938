"""Nested structures, and composite values inside them."""

import collections
import dataclasses
import itertools
import types

import numpy as np

from oracle import outcome, same_as_tensorflow

Point = collections.namedtuple("Point", "x y")
Size = collections.namedtuple("Size", "x y")


@dataclasses.dataclass
class Pair:
    first: object
    second: object

    # What the attrs library puts on its classes.
    __attrs_attrs__ = (types.SimpleNamespace(name="first"), types.SimpleNamespace(name="second"))


@dataclasses.dataclass
class Masked:
    mask: bool
    value: object

    def __tf_flatten__(self):
        return (self.mask,), (self.value,)

    @classmethod
    def __tf_unflatten__(cls, metadata, components):
        return cls(*metadata, *components)


STRUCTURES = [
    1,
    "ab",
    None,
    [],
    [1, 2],
    (1, 2),
    [1, [2, 3]],
    Point(1, 2),
    Size(1, 2),
    Pair(1, [2]),
    Masked(True, [1, 2]),
    {"b": 1, "a": 2},
    {"b": 1, "c": 2},
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, b=1, a=2),
]


@same_as_tensorflow
def test_flatten_and_rebuild(tf):
    others = [{1}, range(2), collections.deque([1]), {"b": 1, "a": 2}.values(), np.ones(1), {1: 1, "a": 2}]
    probes = [
        tf.nest.is_nested,
        lambda s: repr(tf.nest.flatten(s)),
        lambda s: repr(tf.nest.map_structure(str, s)),
        lambda s: repr(tf.nest.pack_sequence_as(s, ["p", "q"])),
    ]
    return {repr(s): [outcome(probe, s) for probe in probes] for s in STRUCTURES + others}


@same_as_tensorflow
def test_read_only_mapping(tf):
    return tf.nest.flatten(types.MappingProxyType({"b": 1, "a": 2}))


@same_as_tensorflow
def test_assert_same_structure(tf):
    return {
        f"{a} {b} {check_types}": outcome(tf.nest.assert_same_structure, a, b, check_types)
        for a, b, check_types in itertools.product(STRUCTURES, STRUCTURES, [True, False])
    }


@same_as_tensorflow
def test_bad_arguments(tf):
    return [
        outcome(tf.nest.map_structure, 1, [1]),
        outcome(tf.nest.map_structure, str),
        outcome(tf.nest.map_structure, str, [1], check=False),
        outcome(tf.nest.map_structure, max, [1], [1, 2]),
        outcome(tf.nest.pack_sequence_as, [1], "a"),
    ]


@same_as_tensorflow
def test_up_to(tf):
    nest = tf.__internal__.nest
    deep = [[1, 2], {"a": (3,)}]
    return [
        [outcome(nest.flatten_up_to, shallow, deep) for shallow in (0, [0, 0], [0, {"a": 0}], (0, 0), [0])],
        outcome(nest.flatten_up_to, [0], 1),
        nest.map_structure_up_to([0, 0], len, deep),
        list(nest.yield_flat_paths({"a": Point(1, [2]), "b": Pair(1, 2)})),
        repr(nest.list_to_tuple(deep)),
    ]


@same_as_tensorflow
def test_composites(tf):
    class Interval(tf.__internal__.CompositeTensor):
        def __init__(self, low, high):
            self.low, self.high = low, high

        @property
        def _type_spec(self):
            return IntervalSpec(self.low.shape, self.low.dtype)

    class IntervalSpec(tf.TypeSpec):
        value_type = Interval

        def __init__(self, shape, dtype):
            self.shape, self.dtype = tf.TensorShape(shape), dtype

        @property
        def _component_specs(self):
            return [tf.TensorSpec(self.shape, self.dtype)] * 2

        def _serialize(self):
            return self.shape, self.dtype

        def _to_components(self, value):
            return [value.low, value.high]

        def _from_components(self, components):
            return Interval(*components)

    value = Interval(tf.constant([1]), tf.constant([2]))
    spec, wider, other = value._type_spec, IntervalSpec([None], tf.int32), IntervalSpec([1], tf.float32)
    swapped = tf.nest.pack_sequence_as({"k": spec}, [value.high, value.low], expand_composites=True)
    return {
        "leaves": [len(tf.nest.flatten([value])), tf.nest.flatten([value, spec], expand_composites=True)],
        "rebuilt": swapped["k"].low,
        "compatible": [each.is_compatible_with(value) for each in (spec, wider, other)],
        "subtype": [spec.is_subtype_of(wider), wider.is_subtype_of(spec), spec.is_subtype_of(other)],
        "supertype": [spec.most_specific_common_supertype([each]) == wider for each in (wider, other)],
        "distinct": len({spec, value._type_spec, wider, other}),
        "same structure": [
            outcome(tf.nest.assert_same_structure, value, each, expand_composites=True)
            for each in (wider, other, 1)
        ],
    }
