"""tf.compat.v1.math."""

from headrace.compat.v1_parameters import older as _older
from headrace.tf import math as _math
from headrace.tf.compat.v1._successors import successors as _successors

_REDUCTION = "input_tensor axis keepdims name reduction_indices>axis keep_dims>keepdims"

argmax = _older(_math.argmax, "input axis name dimension>axis output_type")
argmin = _older(_math.argmin, "input axis name dimension>axis output_type")
bincount = _older(_math.bincount, "arr weights minlength maxlength dtype")
confusion_matrix = _older(_math.confusion_matrix, "labels predictions num_classes dtype name weights")
count_nonzero = _older(
    _math.count_nonzero,
    "input_tensor>input axis keepdims dtype name reduction_indices>axis keep_dims>keepdims input",
)
in_top_k = _older(_math.in_top_k, "predictions targets k name")
reduce_all = _older(_math.reduce_all, _REDUCTION)
reduce_any = _older(_math.reduce_any, _REDUCTION)
reduce_logsumexp = _older(_math.reduce_logsumexp, _REDUCTION)
reduce_max = _older(_math.reduce_max, _REDUCTION)
reduce_mean = _older(_math.reduce_mean, _REDUCTION)
reduce_min = _older(_math.reduce_min, _REDUCTION)
reduce_prod = _older(_math.reduce_prod, _REDUCTION)
reduce_sum = _older(_math.reduce_sum, _REDUCTION)
log_softmax = _older(_math.log_softmax, "logits axis name dim>axis")
softmax = _older(_math.softmax, "logits axis name dim>axis")

__getattr__ = _successors(__name__)
