"""Where TensorFlow defines `TensorArray`."""

from headrace.ops.tensor_array import TensorArray, TensorArraySpec
