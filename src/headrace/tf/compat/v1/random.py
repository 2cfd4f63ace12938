"""tf.compat.v1.random."""

from headrace.compat.v1_parameters import older as _older
from headrace.ops.random_seeds import set_seed as set_random_seed
from headrace.tf import random as _random
from headrace.tf.compat.v1._successors import successors as _successors

poisson = _older(_random.poisson, "lam shape dtype seed name")
multinomial = _older(_random.categorical, "logits num_samples seed name output_dtype>dtype")

__getattr__ = _successors(__name__)
