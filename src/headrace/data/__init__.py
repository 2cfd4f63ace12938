"""`tf.data`.

A `Dataset` is an element spec and a `Plan`, which opens streams of NumPy arrays (`pieces`). Each stage is a
function from plans to a plan. Stages pass whole blocks of elements on where they can, so that Python runs
once for thousands of elements: a shuffle gathers a block, a pure map is vectorized, and a batch is a view.
"""
