"""tf.compat.v1.nn."""

import inspect as _inspect

from headrace.compat.v1_nn import (
    ctc_beam_search_decoder,
    ctc_loss,
    dropout,
    embedding_lookup,
    nce_loss,
    sampled_softmax_loss,
    softmax_cross_entropy_with_logits,
    xw_plus_b,
)
from headrace.compat.v1_parameters import older as _older
from headrace.tf import nn as _nn
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.tf.compat.v1.math import in_top_k, log_softmax, softmax
from headrace.tf.nn import softmax_cross_entropy_with_logits as _cross_entropy

_REQUIRED = _inspect.Parameter.empty
_POOLING = "value>input ksize strides padding data_format name input"

avg_pool = avg_pool2d = _older(_nn.avg_pool2d, _POOLING, value=_REQUIRED)
conv1d = _older(
    _nn.conv1d,
    "value>input filters stride padding use_cudnn_on_gpu> data_format name input dilations",
    data_format=None,
)
conv2d = _older(
    _nn.conv2d,
    "input filter>filters strides padding use_cudnn_on_gpu> data_format dilations name filters",
    use_cudnn_on_gpu=True,
    dilations=[1, 1, 1, 1],
)
conv2d_transpose = _older(
    _nn.conv2d_transpose,
    "value>input filter>filters output_shape strides padding data_format name input filters dilations",
)
conv3d = _older(
    _nn.conv3d,
    "input filter>filters strides padding data_format dilations name filters",
    dilations=[1, 1, 1, 1, 1],
)
conv3d_transpose = _older(
    _nn.conv3d_transpose,
    "value>input filter>filters output_shape strides padding data_format name input filters dilations",
    value=_REQUIRED,
)
convolution = _older(
    _nn.convolution,
    "input filter>filters padding strides dilation_rate>dilations name data_format filters dilations",
    filter=_REQUIRED,
    padding=_REQUIRED,
)
crelu = _older(_nn.crelu, "features name axis")
depth_to_space = _older(_nn.depth_to_space, "input block_size name data_format")
depthwise_conv2d = _older(
    _nn.depthwise_conv2d, "input filter strides padding rate>dilations name data_format dilations"
)
max_pool = _older(_nn.max_pool2d, _POOLING, value=_REQUIRED)
moments = _older(_nn.moments, "x axes shift name keep_dims>keepdims keepdims")
pool = _older(
    _nn.pool,
    "input window_shape pooling_type padding dilation_rate>dilations strides name data_format dilations",
    padding=_REQUIRED,
)
separable_conv2d = _older(
    _nn.separable_conv2d,
    "input depthwise_filter pointwise_filter strides padding rate>dilations name data_format dilations",
)
softmax_cross_entropy_with_logits_v2 = _older(_cross_entropy, "labels logits axis name dim>axis")
space_to_depth = _older(_nn.space_to_depth, "input block_size name data_format")
sufficient_statistics = _older(_nn.sufficient_statistics, "x axes shift keep_dims>keepdims name keepdims")
weighted_cross_entropy_with_logits = _older(
    _nn.weighted_cross_entropy_with_logits, "labels logits pos_weight name targets>labels"
)
weighted_moments = _older(_nn.weighted_moments, "x axes frequency_weights name keep_dims>keepdims keepdims")

__getattr__ = _successors(__name__)
