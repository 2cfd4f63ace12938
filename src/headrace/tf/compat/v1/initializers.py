"""tf.compat.v1.initializers."""

from headrace.compat.v1_initializers import Constant as constant
from headrace.compat.v1_initializers import GlorotNormal as glorot_normal
from headrace.compat.v1_initializers import GlorotUniform as glorot_uniform
from headrace.compat.v1_initializers import Ones as ones
from headrace.compat.v1_initializers import RandomNormal as random_normal
from headrace.compat.v1_initializers import RandomUniform as random_uniform
from headrace.compat.v1_initializers import TruncatedNormal as truncated_normal
from headrace.compat.v1_initializers import VarianceScaling as variance_scaling
from headrace.compat.v1_initializers import Zeros as zeros
from headrace.session.variables import global_variables_initializer as global_variables
from headrace.session.variables import local_variables_initializer as local_variables
from headrace.session.variables import tables_initializer
from headrace.session.variables import variables_initializer as variables
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
