"""tf.nn: the operations of neural networks."""

from headrace.ops.activations import (
    bias_add,
    crelu,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softsign,
)
from headrace.ops.activations import silu as swish
from headrace.ops.blocks import depth_to_space, space_to_batch, space_to_depth
from headrace.ops.convolution import (
    atrous_conv2d,
    atrous_conv2d_transpose,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    conv_transpose,
    convolution,
    depthwise_conv2d,
    depthwise_conv2d_backprop_filter,
    depthwise_conv2d_backprop_input,
    separable_conv2d,
)
from headrace.ops.ctc import ctc_beam_search_decoder, ctc_greedy_decoder, ctc_loss
from headrace.ops.dropout import dropout
from headrace.ops.embedding import embedding_lookup
from headrace.ops.losses import (
    compute_average_loss,
    l2_loss,
    log_poisson_loss,
    scale_regularization_loss,
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from headrace.ops.nn.candidates import (
    all_candidate_sampler,
    compute_accidental_hits,
    fixed_unigram_candidate_sampler,
)
from headrace.ops.nn.fused_batch_norm import batch_norm_with_global_normalization
from headrace.ops.nn.labels import collapse_repeated, ctc_unique_labels
from headrace.ops.nn.morphology import dilation2d, erosion2d
from headrace.ops.nn.ranking import approx_max_k, approx_min_k, isotonic_regression
from headrace.ops.nn.sampled_losses import nce_loss, sampled_softmax_loss
from headrace.ops.normalization import (
    batch_normalization,
    local_response_normalization,
    moments,
    normalize_moments,
    sufficient_statistics,
    weighted_moments,
)
from headrace.ops.normalization import local_response_normalization as lrn
from headrace.ops.norms import l2_normalize
from headrace.ops.pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    max_pool_with_argmax,
    pool,
)
from headrace.ops.reductions import zero_fraction
from headrace.ops.sorting import in_top_k, top_k
from headrace.ops.sparse.lookup import embedding_lookup_sparse, safe_embedding_lookup_sparse
from headrace.ops.unary import sigmoid, softplus, tanh
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
