"""tf.compat.v1.train."""

from headrace.saving.checkpoint_reader import CheckpointReader as NewCheckpointReader
from headrace.saving.checkpoint_state import (
    checkpoint_exists,
    generate_checkpoint_state_proto,
    update_checkpoint_state,
)
from headrace.saving.graph_files import write_graph
from headrace.session.averages import exponential_decay, piecewise_constant, polynomial_decay
from headrace.session.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    Optimizer,
    RMSPropOptimizer,
)
from headrace.session.saver import Saver, export_meta_graph, import_meta_graph, init_from_checkpoint
from headrace.session.variables import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)
from headrace.text.event_files import summary_iterator
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.wire.graph_protos import SaverDef

__getattr__ = _successors(__name__)
