"""tf.function: signatures, the trace cache and AutoGraph."""

from headrace.compiler import eager as _eager  # noqa: F401  (lets large eager ops use the compiler)
