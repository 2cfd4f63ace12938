"""The module that these classes name as theirs."""

from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.ragged.tensor import RaggedTensor, is_ragged
