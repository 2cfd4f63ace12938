#!/usr/bin/env python3
"""Time eager ops beside TensorFlow's, by family, on a small and a large input.

    ops.py --reference REF/bin/python [--only nn math]

REF holds tensorflow-cpu, and `headrace` is on PATH. Each library runs in a process of its own, and a
time is the best of several, as the machine may be busy.
"""

import argparse
import functools
import json
import os
import shlex
import statistics
import timeit
from typing import Any, NamedTuple

from overhead import output_of, show

Times = dict[str, list[float]]  # for each statement, a figure for the small input and one for the large


class Family(NamedTuple):
    setup: str  # runs once for each size, with `n` set; it may use tf, np and `floats(*shape)`
    small: int
    large: int
    statements: list[str]


FAMILIES = {
    "math": Family(
        "x, y = floats(n, n), floats(n, n); ids = tf.range(n) // 4",
        4,
        1024,
        [
            "x + y",
            "tf.exp(x)",
            "tf.tanh(x)",
            "tf.math.erf(x)",
            "tf.where(x > y, x, y)",
            "tf.cast(x, tf.int32)",
            "tf.reduce_sum(x, 0)",
            "tf.reduce_max(x, 1)",
            "tf.argmax(x, 1)",
            "tf.cumsum(x, 1)",
            "tf.math.top_k(x, 3)",
            "tf.sort(x)",
            "tf.math.unsorted_segment_sum(x, ids, n)",
            "tf.matmul(x, y)",
        ],
    ),
    "arrays": Family(
        "x = floats(n, n); ids = tf.range(n)[::-1]",
        4,
        1024,
        [
            "tf.concat([x, x], 1)",
            "tf.stack([x, x])",
            "tf.transpose(x) + x",
            "tf.tile(x, [2, 1])",
            "tf.pad(x, [[1, 1], [1, 1]])",
            "tf.gather(x, ids)",
            "tf.one_hot(ids, n)",
            "tf.boolean_mask(x, x > 0)",
            "tf.tensor_scatter_nd_add(x, ids[:, None], x)",
        ],
    ),
    "rare": Family(
        "table, biases, x = floats(50 * n, 64), floats(50 * n), floats(n, 64)\n"
        "labels = tf.range(n, dtype='int64')[:, None]\n"
        "image, weights = floats(1, n, n, 4), floats(3, 3, 4); channels = tf.ones(4)\n"
        "words = tf.sparse.from_dense(tf.cast(x * 3, 'int32'))\n"
        "others = tf.sparse.from_dense(tf.cast(x * 2, 'int32'))",
        4,
        256,
        [
            "tf.random.log_uniform_candidate_sampler(labels, 1, n, True, 50 * n)",
            "tf.nn.sampled_softmax_loss(table, biases, labels, x, n, 50 * n)",
            "tf.nn.dilation2d(image, weights, [1] * 4, 'SAME', 'NHWC', [1] * 4)",
            "tf.raw_ops.FusedBatchNormV3(x=image, scale=channels, offset=channels, mean=[], variance=[])",
            "tf.nn.isotonic_regression(x)",
            "tf.edit_distance(words, others)",
            "tf.unravel_index(labels[:, 0], np.int64([n, n]))",
        ],
    ),
    "nn": Family(
        "x, w, b = floats(n // 4, n, n, 16), floats(3, 3, 16, 16), floats(16)",
        4,
        64,
        [
            "tf.nn.relu(x)",
            "tf.nn.gelu(x)",
            "tf.nn.softmax(x)",
            "tf.nn.bias_add(x, b)",
            "tf.nn.conv2d(x, w, 1, 'SAME')",
            "tf.nn.max_pool2d(x, 2, 2, 'VALID')",
            "tf.nn.moments(x, [0, 1, 2])",
            "tf.nn.dropout(x, 0.5)",
        ],
    ),
    "linalg": Family(
        "x, y = floats(n, n), floats(n, n); a = x @ tf.transpose(x) / n + tf.eye(n); bands = x[:3]",
        4,
        256,
        [
            "tf.linalg.cholesky(a)",
            "tf.linalg.solve(a, y)",
            "tf.linalg.triangular_solve(a, y)",
            "tf.linalg.inv(a)",
            "tf.linalg.slogdet(a)",
            "tf.linalg.lu(a)",
            "tf.linalg.qr(x)",
            "tf.linalg.svd(x)",
            "tf.linalg.eigh(a)",
            "tf.linalg.eig(x)",
            "tf.linalg.lstsq(a, y)",
            "tf.linalg.pinv(x)",
            "tf.linalg.expm(x)",
            "tf.linalg.sqrtm(a)",
            "tf.linalg.tridiagonal_solve(bands, y)",
        ],
    ),
    "signal": Family(
        "x = floats(n // 64, n); z = tf.complex(x, x); wav = tf.audio.encode_wav(tf.transpose(x), 8000)",
        64,
        4096,
        [
            "tf.signal.fft(z)",
            "tf.signal.fft2d(z)",
            "tf.signal.rfft(x)",
            "tf.signal.irfft(z)",
            "tf.signal.dct(x)",
            "tf.signal.frame(x, 64, 16)",
            "tf.signal.overlap_and_add(x, n // 4)",
            "tf.signal.stft(x, 64, 16)",
            "tf.signal.linear_to_mel_weight_matrix(20, n)",
            "tf.audio.decode_wav(wav)",
            "tf.audio.encode_wav(x, 8000)",
        ],
    ),
    "random": Family(
        "seed, x = tf.constant([1, 2]), floats(n); logits = floats(n // 100 + 1, 100)",
        4,
        1_000_000,
        [
            "tf.random.uniform([n])",
            "tf.random.uniform([n], 0, 10, tf.int32)",
            "tf.random.normal([n])",
            "tf.random.truncated_normal([n])",
            "tf.random.stateless_uniform([n], seed)",
            "tf.random.stateless_normal([n], seed)",
            "tf.random.shuffle(x)",
            "tf.random.categorical(logits, 1)",
        ],
    ),
    "text": Family(
        "numbers = tf.strings.as_string(tf.range(n)); words = 'Word' + numbers; lines = words + ', a b!'\n"
        "table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(n)), -1)",
        4,
        20_000,
        [
            "tf.strings.to_hash_bucket_fast(words, 1000)",
            "table.lookup(words)",
            "tf.strings.regex_replace(lines, '[,!]', '')",
            "tf.strings.lower(lines)",
            "tf.strings.split(lines)",
            "tf.strings.join([words, lines])",
            "tf.strings.length(lines)",
            "tf.strings.to_number(numbers)",
            "tf.strings.unicode_decode(lines, 'UTF-8')",
        ],
    ),
    "distributions": Family(
        "seed = tf.constant([1, 2])",
        4,
        100_000,
        [
            "tf.random.gamma([n], 2.5)",
            "tf.random.poisson([n], 4.0)",
            "tf.random.poisson([n], 40.0)",
            "tf.random.stateless_binomial([n], seed, 100.0, 0.3)",
            "tf.random.stateless_parameterized_truncated_normal([n], seed)",
        ],
    ),
    "ragged": Family(
        "lengths = tf.range(n, dtype=tf.int64) % 32; ids = tf.range(n)[::-1]; "
        "r = tf.RaggedTensor.from_row_lengths(floats(int(tf.reduce_sum(lengths))), lengths); "
        "column = floats(n, 1); padded = r.to_tensor()",
        8,
        16384,
        [
            "tf.RaggedTensor.from_row_lengths(r.values, lengths)",
            "tf.RaggedTensor.from_tensor(padded, lengths)",
            "r.to_tensor()",
            "r.to_sparse()",
            "r * 2.0",
            "r + column",
            "r[:, :4]",
            "tf.gather(r, ids)",
            "tf.concat([r, r], 1)",
            "tf.reduce_mean(r, 1)",
            "tf.ragged.range(lengths)",
        ],
    ),
    "sparse": Family(
        "x = tf.nn.relu(floats(n, n) - 1.5); s = tf.sparse.from_dense(x); t = tf.sparse.transpose(s); "
        "table = floats(n, 32); ids = s.with_values(s.indices[:, 1])",
        8,
        1024,
        [
            "tf.sparse.from_dense(x)",
            "tf.sparse.to_dense(s)",
            "tf.sparse.transpose(s)",
            "tf.sparse.add(s, t)",
            "tf.sparse.reduce_sum(s, 1)",
            "tf.sparse.reshape(s, [-1])",
            "tf.sparse.concat(1, [s, t])",
            "tf.sparse.sparse_dense_matmul(s, table)",
            "tf.nn.embedding_lookup_sparse(table, ids, None)",
        ],
    ),
    "image": Family(
        "x = tf.sigmoid(floats(n, n, 3)); size = [n // 2, n // 2]; scores = floats(8 * n); "
        "photo = tf.cast(tf.image.resize(x[:8, :8], [n, n]) * 255, tf.uint8); "
        "jpeg, png = tf.io.encode_jpeg(photo), tf.io.encode_png(photo); "
        "boxes = tf.sigmoid(floats(8 * n, 4)); batch, few, which = x[None], boxes[:8], tf.zeros(8, tf.int32)",
        32,
        512,
        [
            "tf.image.resize(photo, size)",
            "tf.image.resize(x, size, 'bicubic')",
            "tf.image.resize(x, size, antialias=True)",
            "tf.image.crop_and_resize(batch, few, which, size)",
            "tf.image.random_crop(x, [*size, 3])",
            "tf.image.adjust_hue(x, 0.1)",
            "tf.image.adjust_contrast(x, 1.2)",
            "tf.image.rgb_to_hsv(x)",
            "tf.image.per_image_standardization(x)",
            "tf.image.ssim(x, x, 1.0)",
            "tf.image.non_max_suppression(boxes, scores, 100)",
            "tf.io.decode_jpeg(jpeg)",
            "tf.io.decode_png(png)",
            "tf.io.encode_jpeg(photo)",
            "tf.io.encode_png(photo)",
        ],
    ),
}
TOO_SLOW = 3  # times TensorFlow's time


def best_time(statement: str, scope: dict[str, Any]) -> float:
    timer = timeit.Timer(statement, globals=scope)
    calls = max(1, int(0.01 / min(timer.repeat(2, 1))))
    return min(timer.repeat(5, calls)) / calls


def time_family(family: Family) -> Times:
    """Seconds for each statement on the small and the large input, in this process."""
    import numpy as np
    import tensorflow as tf

    def floats(generator: np.random.Generator, *shape: int) -> tf.Tensor:
        return tf.constant(generator.standard_normal(shape, np.float32))

    times: Times = {statement: [] for statement in family.statements}
    for size in (family.small, family.large):
        scope = {"tf": tf, "np": np, "n": size, "floats": functools.partial(floats, np.random.default_rng(0))}
        exec(family.setup, scope)
        for statement in family.statements:
            times[statement].append(best_time(statement, scope))
    return times


def measure(runner: str, families: list[str]) -> dict[str, Times]:
    command = [*shlex.split(runner), os.path.abspath(__file__), "--measure", "--only", *families]
    return json.loads(output_of(command).splitlines()[-1])


def ratios_of(ours: Times, theirs: Times) -> Times:
    return {each: [a / b for a, b in zip(ours[each], theirs[each])] for each in ours}


def means_of(ratios: Times) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*ratios.values())]


def report(family: str, ours: Times, theirs: Times | None) -> None:
    width = max(map(len, ours)) + 2
    comparison = f"{'TensorFlow':>12}{'ratio':>8}" if theirs else ""
    print(f"\n{family:{width}}{'small':>12}{comparison}{'large':>12}{comparison}")
    if theirs is None:
        for statement, times in ours.items():
            print(f"{statement:{width}}" + "".join(map(show, times)))
        return
    ratios = ratios_of(ours, theirs)
    for each in ours:
        cells = [
            f"{show(a)}{show(b)}{ratio:8.2f}" for a, b, ratio in zip(ours[each], theirs[each], ratios[each])
        ]
        print(f"{each:{width}}" + "".join(cells) + ("  behind" if max(ratios[each]) > TOO_SLOW else ""))
    print(f"{'geometric mean':{width}}" + "".join(f"{mean:32.2f}" for mean in means_of(ratios)))


def summarize(families: dict[str, Times]) -> None:
    """Print Markdown: each family's mean ratio to TensorFlow's time, and the ops that are far behind."""
    print(f"\n| Family | Ops | Time ratio, small | Time ratio, large | Over {TOO_SLOW} times slower |")
    print("|---|---|---|---|---|")
    for family, ratios in families.items():
        small, large = means_of(ratios)
        behind = [f"`{each}` ({max(pair):.1f})" for each, pair in ratios.items() if max(pair) > TOO_SLOW]
        print(f"| {family} | {len(ratios)} | {small:.2f} | {large:.2f} | {', '.join(behind)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--headrace", default="headrace run", help="command that runs a program on headrace")
    parser.add_argument("--reference", help="interpreter with TensorFlow; without it, headrace alone")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps({name: time_family(FAMILIES[name]) for name in args.only}))
        return

    ours = measure(args.headrace, args.only)
    theirs = measure(args.reference, args.only) if args.reference else {}
    for family in args.only:
        report(family, ours[family], theirs.get(family))
    if theirs:
        summarize({family: ratios_of(ours[family], theirs[family]) for family in args.only})


if __name__ == "__main__":
    main()
