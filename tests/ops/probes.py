"""What is measured of a record. The same code runs under headrace and under the real TensorFlow."""

import functools
import inspect

import numpy as np

import oracle
import records
from records import Args, fixed, raw

DIFFERENTIABLE = records.FLOATS + records.COMPLEX


def load_records(path):
    records.restart_seeds()
    return oracle.load(path).RECORDS


def _map(function, value):
    if isinstance(value, Args):
        return Args(_map(function, value.positional), _map(function, value.keywords))
    if isinstance(value, dict):
        return {key: _map(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map(function, item) for item in value)
    return function(value)


def _cast(array, name):
    target = np.dtype(name)
    if name == "bool":
        return np.asarray(array > 0)
    if target.kind == "c":
        return np.asarray(array + 0.5j * np.flip(array)).astype(target)
    if target.kind in "iu" and array.dtype.name in records.FLOATS:
        array = np.sign(array) * np.ceil(np.abs(array))
    return np.asarray(np.abs(array) if target.kind == "u" else array).astype(target)


class Call:
    """One sample of a record, as a function of its tensors."""

    def __init__(self, record, sample, label):
        self.record, self.sample, self.label = record, sample, label
        leaves = []
        _map(leaves.append, sample)
        leaves = [leaf for leaf in leaves if isinstance(leaf, np.ndarray | fixed)]
        self.arrays = [np.asarray(leaf.array) if isinstance(leaf, fixed) else leaf for leaf in leaves]
        self.free = [index for index, leaf in enumerate(leaves) if not isinstance(leaf, fixed)]

    def having(self, dtypes):
        """The positions of the arrays, fixed ones aside, that have one of `dtypes`."""
        return [index for index in self.free if self.arrays[index].dtype.name in dtypes]

    def recast(self, name):
        """This call with its data cast to the dtype `name`, or None if that changes nothing."""
        chosen = self.having(records.FLOATS) or self.having(
            records.INTS + records.SMALL_INTS + records.UNSIGNED
        )
        if all(self.arrays[index].dtype.name == name for index in chosen):
            return None
        call = Call(self.record, self.sample, f"{self.label} as {name}")
        call.arrays = [_cast(a, name) if index in chosen else a for index, a in enumerate(self.arrays)]
        return call

    def tensors(self, tf):
        return [tf.constant(array) for array in self.arrays]

    def __call__(self, tf, tensors):
        remaining = iter(tensors)

        def fill(leaf):
            if isinstance(leaf, np.ndarray | fixed):
                return next(remaining)
            if isinstance(leaf, records.dtype):
                return tf.as_dtype(leaf.name)
            return leaf.array if isinstance(leaf, raw) else leaf

        filled = _map(fill, self.sample)
        if self.record.call is not None:
            return self.record.call(tf, *filled.positional, **filled.keywords)
        return public_function(tf, self.record)(*filled.positional, **filled.keywords)


def public_function(tf, record):
    return functools.reduce(getattr, record.name.split("."), tf)


def calls(record, field):
    return [Call(record, sample, f"{field}[{index}]") for index, sample in enumerate(getattr(record, field))]


def good_calls(record):
    samples = calls(record, "samples")
    recast = [call.recast(name) for name in record.dtypes for call in samples]
    return samples + [call for call in recast if call is not None] + calls(record, "edges")


def gradient_calls(record):
    """Half precision is left out: rounding at each step of a gradient swamps any tolerance."""
    candidates = good_calls(record) if record.gradient else []
    return [c for c in candidates if c.having(DIFFERENTIABLE) and not c.having(("float16", "bfloat16"))]


def direction(shape, dtype, seed):
    """Seeded values in [-1, 1), complex if `dtype` is."""
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return np.asarray(real + 1j * imaginary if dtype in records.COMPLEX else real).astype(dtype)


def differentiable_outputs(tf, result, dtypes=DIFFERENTIABLE):
    return [leaf for leaf in tf.nest.flatten(result) if tf.is_tensor(leaf) and leaf.dtype.name in dtypes]


def cotangents(tf, call):
    outputs = differentiable_outputs(tf, call(tf, call.tensors(tf)))
    return [direction(output.shape, output.dtype.name, seed) for seed, output in enumerate(outputs)]


def pull_back(tf, function, sources, weights):
    """The dense gradients (or None) of the list `function(sources)`, weighted by `weights`."""
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = function(sources)
    if not outputs:
        return [None] * len(sources)
    gradients = tape.gradient(outputs, sources, [tf.convert_to_tensor(weight) for weight in weights])
    return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]


def of_sources(tf, call, tensors, dtypes=DIFFERENTIABLE):
    """`call` as a function from its inputs of `dtypes` to its outputs of `dtypes`, and those inputs."""
    positions = call.having(dtypes)

    def function(sources):
        replaced = dict(zip(positions, sources))
        inputs = [replaced.get(index, tensor) for index, tensor in enumerate(tensors)]
        return differentiable_outputs(tf, call(tf, inputs), dtypes)

    return function, [tensors[index] for index in positions]


def gradients(tf, call, tensors=None, weights=None):
    function, sources = of_sources(tf, call, call.tensors(tf) if tensors is None else tensors)
    return pull_back(tf, function, sources, cotangents(tf, call) if weights is None else weights)


def eager(tf, call):
    return call(tf, call.tensors(tf))


def traced(tf, call):
    return tf.function(lambda *tensors: call(tf, tensors), autograph=False)(*call.tensors(tf))


SPEC_SHAPES = {
    "static_shapes": lambda shape: shape,
    "unknown_sizes": lambda shape: [None] * shape.rank,
    "unknown_rank": lambda shape: None,
}


def trace_with(tf, call, knowledge):
    """The concrete function of `call` for inputs known only in part, and its outputs' static shapes."""
    shapes = []

    def function(*tensors):
        result = call(tf, tensors)
        leaves = [leaf for leaf in tf.nest.flatten(result) if tf.is_tensor(leaf)]
        shapes[:] = [None if leaf.shape.rank is None else leaf.shape.as_list() for leaf in leaves]
        return result

    specs = [tf.TensorSpec(SPEC_SHAPES[knowledge](t.shape), t.dtype) for t in call.tensors(tf)]
    return tf.function(function, autograph=False).get_concrete_function(*specs), shapes


def inferred_shapes(tf, call, knowledge):
    return trace_with(tf, call, knowledge)[1]


def parameters(function):
    """Each parameter's name, with its default where that is a plain value."""

    def describe(parameter):
        default = parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return "*" if parameter.kind == parameter.VAR_POSITIONAL else "**"
        if default is parameter.empty:
            return parameter.name
        if type(default).__name__ == "DType":
            return f"{parameter.name}={default.name}"
        if type(default) in (int, float):
            return f"{parameter.name}={float(default)}"
        return (
            f"{parameter.name}={default!r}"
            if type(default) in (type(None), bool, str)
            else f"{parameter.name}=..."
        )

    return ", ".join(map(describe, inspect.signature(function).parameters.values()))


def questions(path):
    """What TensorFlow is asked about a cases file, keyed by (record's position, check, sample's label)."""
    asked = {}

    def add(position, check, selected, probe, *extra):
        for call in selected:
            asked[position, check, call.label] = lambda tf, call=call: oracle.outcome(probe, tf, call, *extra)

    for position, record in enumerate(load_records(path)):
        add(position, "eager", good_calls(record), eager)
        add(position, "gradient", gradient_calls(record), gradients)
        add(position, "bad", calls(record, "bad"), eager)
        add(position, "bad_traced", calls(record, "bad"), traced)
        for knowledge in SPEC_SHAPES:
            add(position, knowledge, calls(record, "samples"), inferred_shapes, knowledge)
        if record.call is None:
            asked[position, "signature", ""] = lambda tf, record=record: parameters(
                public_function(tf, record)
            )
    return asked
