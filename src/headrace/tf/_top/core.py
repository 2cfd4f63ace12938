"""Top-level names for dtypes, tensors, shapes, modules and scopes."""

from headrace.core.config import get_logger
from headrace.core.context import executing_eagerly, init_scope, inside_function
from headrace.core.convert import (
    constant,
    convert_to_tensor,
    is_symbolic_tensor,
    is_tensor,
    register_tensor_conversion_function,
)
from headrace.core.device import DeviceSpec, device
from headrace.core.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    double,
    float16,
    float32,
    float64,
    half,
    int8,
    int16,
    int32,
    int64,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from headrace.core.dtypes import bool_ as bool
from headrace.core.graph import Node as Operation
from headrace.core.module import Module
from headrace.core.names import get_current_name_scope, name_scope
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, TypeSpec, type_spec_from_value
from headrace.core.static import get_static_value
from headrace.core.tensor import Tensor

newaxis = None
