"""Ops that are here for Keras: CTC and fake quantization."""

import numpy as np

from records import Record, args, fixed, floats

LABELS = fixed(np.int32([[1, 1, 2], [3, 2, 0], [0, 0, 0]]))
LABEL_COUNTS, FRAME_COUNTS = fixed(np.int32([3, 2, 0])), fixed(np.int32([6, 4, 5]))
LOW, HIGH = np.float32([-1, 0.5, -2]), np.float32([1, 2, -0.5])
FIXED_RANK = {"unknown_rank": "the labels' and logits' ranks are needed"}


def decoded(name):
    def call(tf, *arguments, **keywords):
        paths, scores = getattr(tf.nn, name)(*arguments, **keywords)
        return [scores, *(part for path in paths for part in (path.indices, path.values, path.dense_shape))]

    return call


def sparse_ctc_loss(tf, logits):
    labels = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], [1, 1, 2], [2, 2])
    return tf.nn.ctc_loss(labels, logits, None, [5, 3], blank_index=-1)


RECORDS = [
    Record(
        "nn.ctc_loss",
        [
            args(LABELS, floats(6, 3, 5), LABEL_COUNTS, FRAME_COUNTS),
            args(
                LABELS, floats(3, 6, 5), LABEL_COUNTS, FRAME_COUNTS, logits_time_major=False, blank_index=-1
            ),
        ],
        gradient=1,
        tolerance=1e-4,
        skip=FIXED_RANK,
    ),
    Record("sparse_ctc_loss", [args(floats(5, 2, 4))], call=sparse_ctc_loss, gradient=1, skip=FIXED_RANK),
    Record(
        "ctc_greedy_decoder",
        [
            args(floats(6, 3, 3), FRAME_COUNTS),
            args(floats(6, 3, 3), FRAME_COUNTS, merge_repeated=False, blank_index=0),
        ],
        call=decoded("ctc_greedy_decoder"),
        bad=[args(floats(6, 3, 3), FRAME_COUNTS, blank_index=3), args(floats(6, 3), FRAME_COUNTS)],
        gradient=False,
    ),
    Record(
        "ctc_beam_search_decoder",
        [
            args(floats(6, 3, 4), FRAME_COUNTS, top_paths=3),
            args(floats(6, 3, 6), FRAME_COUNTS, beam_width=4, top_paths=2),
        ],
        call=decoded("ctc_beam_search_decoder"),
        bad=[args(floats(6, 3, 3), FRAME_COUNTS, beam_width=1, top_paths=2)],
        gradient=False,
    ),
    Record(
        "quantization.fake_quant_with_min_max_vars",
        [],
        edges=[
            args(floats(4, 5), np.array(-1.1, "float32"), np.array(2, "float32")),
            args(floats(9), 0.5, 2.0, num_bits=3, narrow_range=True),
            args(floats(3), 0.0, 0.0),
        ],
        bad=[args(floats(3), 0.0, 1.0, num_bits=1), args(floats(3), LOW, HIGH)],
        skip={"bad_traced": "TensorFlow finds a bad num_bits only when the graph runs"},
    ),
    Record(
        "quantization.fake_quant_with_min_max_vars_per_channel",
        [],
        edges=[args(floats(4, 3), LOW, HIGH, num_bits=4)],
        bad=[args(floats(4, 2), LOW, HIGH)],
    ),
]
