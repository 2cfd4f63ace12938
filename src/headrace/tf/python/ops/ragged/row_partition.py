"""The module that these classes name as theirs."""

from headrace.ops.ragged.partition import RowPartition, RowPartitionSpec
