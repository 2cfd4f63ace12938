"""Runs one call eagerly and traced, for scenarios whose results may be ragged or sparse."""

from oracle import outcome


def opened(value):
    """`value` with each ragged or sparse tensor replaced by its parts."""
    if isinstance(value, dict):
        return {key: opened(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [opened(item) for item in value]
    if type(value).__name__ == "RaggedTensor":
        return {"values": value.flat_values, "splits": list(value.nested_row_splits)}
    if type(value).__name__ == "SparseTensor":
        return {"indices": value.indices, "values": value.values, "shape": value.dense_shape}
    return value


def eagerly(function, *args, **kwargs):
    """The result of a call, or its exception."""
    return outcome(lambda: opened(function(*args, **kwargs)))


def both_ways(tf, function, first, *args, static=True, **kwargs):
    """The eager result, the traced one with `first` as the argument, and the static shapes of that.

    Pass `static=False` where we know more of a shape than TensorFlow does.
    """
    shapes = []

    def traced(x):
        result = function(x, *args, **kwargs)
        shapes.append(tf.nest.map_structure(lambda each: str(each.shape), result))
        return result

    argument = first if tf.is_tensor(first) else tf.constant(first)
    return {
        "eager": eagerly(function, first, *args, **kwargs),
        "traced": eagerly(tf.function(traced, autograph=False), argument),
        "static": shapes if static else None,
    }
