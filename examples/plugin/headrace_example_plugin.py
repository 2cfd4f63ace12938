"""An example plug-in, with a device, an op and a graph pass: `pip install ./examples/plugin`."""

import numpy as np
import tensorflow as tf

import headrace
from headrace import extend


class WideDevice:
    """Keeps floats in float64, so a chain of ops is rounded only once, when its result is copied out."""

    KERNELS = {"AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "RealDiv": np.divide, "Exp": np.exp}

    def copy_in(self, array):
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    def copy_out(self, payload):
        return payload  # headrace converts it to the tensor's dtype

    def execute(self, op, inputs, attrs):
        if op.name not in self.KERNELS or inputs[0].dtype != np.float64:
            return NotImplemented  # so it runs on the CPU
        return [self.KERNELS[op.name](*inputs)]


cube_root = headrace.register_op(
    "CubeRoot(x: T) -> y: T",
    types={"T": [tf.float32, tf.float64]},
    shape=lambda x: x,
    numpy=np.cbrt,
    gradient=lambda call, upstream: upstream / (3 * call.outputs[0] ** 2),
)


def skip_double_reversal(node, inputs):
    """Reversing twice along the same axes changes nothing."""
    if node.type != "ReverseV2" or inputs[0].op.type != "ReverseV2":
        return None
    original, first_axes = inputs[0].op.inputs
    first, second = tf.get_static_value(first_axes), tf.get_static_value(inputs[1])
    return original if first is not None and np.array_equal(first, second) else None


interface_version = 1
devices = {"WIDE:0": WideDevice()}
ops = [cube_root]
graph_passes = {"skip_double_reversal": lambda graph: extend.rewrite(graph, skip_double_reversal)}
