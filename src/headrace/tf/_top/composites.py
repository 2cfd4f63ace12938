"""Top-level names for ragged and sparse tensors."""

from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.ragged.tensor import RaggedTensor
from headrace.ops.sparse.tensor import SparseTensor, SparseTensorSpec
