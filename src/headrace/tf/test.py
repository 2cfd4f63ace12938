"""`tf.test`: for users' own test suites."""

from headrace.testing.benchmark import Benchmark
from headrace.testing.build import (
    gpu_device_name,
    is_built_with_cuda,
    is_built_with_gpu_support,
    is_built_with_rocm,
    is_built_with_xla,
    is_gpu_available,
)
from headrace.testing.case import TestCase, disable_with_predicate
from headrace.testing.runner import main
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.transforms.gradient_check import compute_gradient

__getattr__ = _lazy_getattr(__name__)
