"""tf.compat.v1. A name that is not listed in this package means what its successor does."""

from inspect import Parameter as _Parameter

from headrace import tf as _tf
from headrace.compat.v1 import (
    Print,
    assign,
    assign_add,
    assign_sub,
    cond,
    div,
    enable_resource_variables,
    enable_v2_tensorshape,
    placeholder,
    placeholder_with_default,
    py_func,
    scatter_add,
    scatter_sub,
    scatter_update,
    sparse_concat,
    sparse_placeholder,
    to_double,
    to_float,
    to_int32,
    to_int64,
    where,
    while_loop,
)
from headrace.compat.v1_initializers import Constant as constant_initializer
from headrace.compat.v1_initializers import GlorotNormal as glorot_normal_initializer
from headrace.compat.v1_initializers import GlorotUniform as glorot_uniform_initializer
from headrace.compat.v1_initializers import Ones as ones_initializer
from headrace.compat.v1_initializers import RandomNormal as random_normal_initializer
from headrace.compat.v1_initializers import RandomUniform as random_uniform_initializer
from headrace.compat.v1_initializers import TruncatedNormal as truncated_normal_initializer
from headrace.compat.v1_initializers import VarianceScaling as variance_scaling_initializer
from headrace.compat.v1_initializers import Zeros as zeros_initializer
from headrace.compat.v1_parameters import older as _older
from headrace.core.shape import Dimension
from headrace.ops.gather import where as where_v2
from headrace.ops.random_seeds import set_seed as set_random_seed
from headrace.ops.sparse.arithmetic import sparse_dense_matmul as sparse_tensor_dense_matmul
from headrace.session.functions import wrap_function
from headrace.session.graph import (
    GraphKeys,
    add_to_collection,
    add_to_collections,
    disable_eager_execution,
    enable_eager_execution,
    enable_v2_behavior,
    executing_eagerly_outside_functions,
    get_collection,
    get_collection_ref,
    get_default_graph,
    get_default_session,
    reset_default_graph,
)
from headrace.session.graph import disable_eager_execution as disable_v2_behavior
from headrace.session.scopes import (
    AUTO_REUSE,
    VariableScope,
    get_variable,
    get_variable_scope,
    name_scope,
    variable_scope,
)
from headrace.session.session import ConfigProto, GPUOptions, InteractiveSession, Session, SparseTensorValue
from headrace.session.variables import (
    Variable,
    global_variables,
    global_variables_initializer,
    is_variable_initialized,
    local_variables,
    local_variables_initializer,
    tables_initializer,
    trainable_variables,
    variables_initializer,
)
from headrace.session.variables import global_variables_initializer as initialize_all_variables
from headrace.session.variables import local_variables_initializer as initialize_local_variables
from headrace.session.variables import variables_initializer as initialize_variables
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.tf.compat.v1.debugging import assert_all_finite as verify_tensor_all_finite
from headrace.tf.compat.v1.debugging import assert_equal, assert_greater, assert_less, assert_rank
from headrace.tf.compat.v1.math import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from headrace.wire.graph_protos import AttrValue, GraphDef, MetaGraphDef, NodeDef, TensorInfo
from headrace.wire.protos import Event, HistogramProto, Summary, SummaryMetadata

all_variables = _older(global_variables, "")
arg_max = _older(_tf.argmax, "input dimension>axis output_type name", dimension=_Parameter.empty)
arg_min = _older(_tf.argmin, "input dimension>axis output_type name", dimension=_Parameter.empty)
boolean_mask = _older(_tf.boolean_mask, "tensor mask name axis")
convert_to_tensor = _older(_tf.convert_to_tensor, "value dtype name preferred_dtype>dtype_hint dtype_hint")
expand_dims = _older(_tf.expand_dims, "input axis name dim>axis")
gather = _older(_tf.gather, "params indices validate_indices name axis batch_dims")
gather_nd = _older(_tf.gather_nd, "params indices name batch_dims bad_indices_policy")
gradients = _older(
    _tf.gradients,
    "ys xs grad_ys name colocate_gradients_with_ops> gate_gradients aggregation_method stop_gradients "
    "unconnected_gradients",
    colocate_gradients_with_ops=False,
)
hessians = _older(
    _tf.hessians,
    "ys xs name colocate_gradients_with_ops> gate_gradients aggregation_method",
    colocate_gradients_with_ops=False,
)
norm = _older(_tf.norm, "tensor ord axis keepdims name keep_dims>keepdims")
ones_like = _older(_tf.ones_like, "tensor>input dtype name optimize>", optimize=True)
pad = _older(_tf.pad, "tensor paddings mode name constant_values")
reverse_sequence = _older(
    _tf.reverse_sequence, "input seq_lengths seq_axis batch_axis name seq_dim>seq_axis batch_dim>batch_axis"
)
shape = _older(_tf.shape, "input name out_type")
size = _older(_tf.size, "input name out_type")
squeeze = _older(_tf.squeeze, "input axis name squeeze_dims>axis")
transpose = _older(_tf.transpose, "a perm name conjugate")
tuple = _older(_tf.tuple, "tensors name control_inputs")
zeros_like = _older(_tf.zeros_like, "tensor>input dtype name optimize>", optimize=True)

__getattr__ = _successors(__name__)
