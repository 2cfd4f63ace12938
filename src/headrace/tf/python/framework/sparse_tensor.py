"""The module that these classes name as theirs."""

from headrace.ops.sparse.tensor import SparseTensor, SparseTensorSpec
