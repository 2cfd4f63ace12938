"""AutoGraph: rewrites Python functions so that control flow on tensors becomes part of the graph.

`conversion` chooses what to convert. `source` finds its syntax tree, `jumps` turns return, break and
continue into flags, `analysis` finds which variables matter, and `rewrite` turns each construct into a call
of `operators`. Those run it as Python would until they meet a tensor, and then turn to `branches`
and `loops`.
"""

import time

IMPORT_TIME = time.time()  # a source file that is newer may no longer match the code that runs
