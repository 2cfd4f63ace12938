"""Records of tensors that users declare."""

from collections.abc import Mapping
from typing import Optional

from oracle import outcome, same_as_tensorflow


def declare(tf):
    class Masked(tf.experimental.ExtensionType):
        values: tf.Tensor
        mask: tf.Tensor
        label: str = "plain"

        def __validate__(self):
            self.values.shape.assert_is_compatible_with(self.mask.shape)

        class Spec:
            shape = property(lambda self: self.values.shape)

    class Bundle(tf.experimental.ExtensionType):
        parts: tuple[Masked, ...]
        extras: Mapping[str, tf.Tensor]
        rows: Optional[tf.RaggedTensor]  # noqa: UP045  (as TensorFlow needs it)

        def __init__(self, part, count):
            self.parts, self.extras, self.rows = [part] * count, {"count": count}, None

    return Masked, Bundle


@same_as_tensorflow
def test_values_pass_through_functions_and_loops(tf):
    masked, bundle = declare(tf)
    x = masked([1.0, 2.0], [True, False])

    @tf.function(
        input_signature=[masked.Spec(tf.TensorSpec([None]), tf.TensorSpec([None], tf.bool), "plain")]
    )
    def doubled(x):
        for _ in tf.range(3):
            x = masked(x.values * 2, ~x.mask)
        return bundle(x, 2)

    result = doubled(x)
    with tf.GradientTape() as tape:
        tape.watch(x.values)
        loss = doubled(x).parts[1].values
    return {
        "parts": [tf.nest.flatten(result, expand_composites=True), result.parts[0].label, result.rows],
        "gradient": tape.gradient(loss, x.values),
        "spec": [tf.type_spec_from_value(x).shape, tf.type_spec_from_value(x) == masked.Spec.from_value(x)],
        "equal": [bool(x == each) for each in (x, result.parts[0], masked(x.values, x.mask, "other"), 1)],
        "unequal": [bool(x != x), bool(masked([1, 1], [1, 1]) != masked([1], [1]))],
    }


@same_as_tensorflow
def test_mistakes(tf):
    masked, _ = declare(tf)
    return [
        outcome(masked, [1]),
        outcome(masked, [1], [1], label=3),
        outcome(masked, [1], [1, 2]),
        outcome(masked, None, [1]),
        outcome(masked.Spec, 1, 2),
        outcome(setattr, masked(1, 1), "values", 2),
    ]
