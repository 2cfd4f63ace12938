"""Fourier and cosine transforms, frames, windows, the mel scale and WAV files."""

import numpy as np

from records import Record, args, complexes, dtype, fixed, floats, ints, positive

WIDE = ("float64",)
LOOSE = 1e-4


def transform(name, *samples, **options):
    return Record(f"signal.{name}", samples, tolerance=LOOSE, **options)


def window(name, *more):
    samples = [args(8), args(6, dtype=dtype("float64")), args(np.int32(4)), *more]
    return Record(f"signal.{name}", samples, bad=[args(4, dtype=dtype("int32"))], gradient=False)


def round_trip(tf, x):
    window_fn = tf.signal.inverse_stft_window_fn(3)
    return tf.signal.inverse_stft(tf.signal.stft(x, 8, 3), 8, 3, window_fn=window_fn)


def wav_round_trip(tf, x, **sizes):
    contents = tf.audio.encode_wav(x, 8000)
    return contents, tuple(tf.audio.decode_wav(contents, **sizes))


def speech_features(tf, x, window_size):
    power = tf.raw_ops.AudioSpectrogram(input=x, window_size=window_size, stride=100, magnitude_squared=True)
    return power, tf.raw_ops.Mfcc(spectrogram=power, sample_rate=16000)


CUBES = [args(complexes(2, 3, 4)), args(complexes(2, 2, 3, 2, dtype="complex128"))]
COSINES = [
    args(floats(2, 5), 1),
    *(args(floats(2, 5), kind, norm=norm) for kind in (2, 3, 4) for norm in (None, "ortho")),
    args(floats(4), n=6),
    args(floats(4), n=3),
]

RECORDS = [
    transform("fft", *CUBES, edges=[args(complexes(0, 3))], bad=[args(floats(4))]),
    transform("ifft", *CUBES),
    transform("fft2d", *CUBES, bad=[args(complexes(4))]),
    transform("ifft2d", *CUBES),
    transform("fft3d", *CUBES),
    transform("ifft3d", *CUBES),
    transform(
        "rfft",
        args(floats(2, 6)),
        args(floats(5)),
        args(floats(5), [8]),
        args(floats(6), fixed(np.int32([3]))),
        dtypes=WIDE,
        bad=[args(ints(4)), args(floats(4), [2, 2])],
    ),
    transform("irfft", args(complexes(2, 4)), args(complexes(3), [5]), args(complexes(3), [8])),
    transform("rfft2d", args(floats(2, 3, 4)), args(floats(3, 4), [4, 3])),
    transform("irfft2d", args(complexes(2, 3, 4)), args(complexes(3, 3), [4, 5])),
    transform("rfft3d", args(floats(2, 3, 4))),
    transform("irfft3d", args(complexes(2, 3, 4))),
    transform("fftshift", args(floats(3, 4)), args(floats(3, 5), -1), args(floats(3, 4, 5), [0, 2])),
    transform("ifftshift", args(floats(3, 4)), args(floats(3, 5), 1)),
    transform("dct", *COSINES, bad=[args(floats(4), 5), args(floats(4), axis=0), args(floats(1), 1)]),
    transform("idct", *COSINES[:7]),
    window("hann_window", args(7), args(1), args(6, False)),
    window("hamming_window", args(7), args(np.int32(1)), args(6, False)),
    window("kaiser_window", args(7, 3.0), args(1)),
    window("kaiser_bessel_derived_window", args(10, 4.0)),
    window("vorbis_window", args(7)),
    transform(
        "frame",
        args(floats(2, 11), 4, 2),
        args(floats(11), 4, 3, pad_end=True, pad_value=7),
        args(floats(7, 2), 3, 2, axis=0),
        args(floats(2, 7, 2), 2, 3, True, axis=-2),
        args(floats(9), np.int32(4), np.int32(2)),
        edges=[args(floats(3), 4, 2)],
        bad=[args(floats(), 2, 1), args(floats(5), [2], 1)],
    ),
    transform(
        "overlap_and_add",
        args(floats(3, 5), 2),
        args(floats(2, 3, 4), 4),
        args(floats(3, 2), 3),
        args(floats(3, 4), np.int32(1)),
        bad=[args(floats(4), 2)],
    ),
    transform(
        "stft",
        args(floats(2, 20), 6, 3),
        args(floats(20), 8, 4, 5, pad_end=True),
        args(floats(20), np.int32(5), 4, window_fn=None),
        dtypes=WIDE,
    ),
    transform("inverse_stft", args(complexes(2, 3, 5), 6, 3), args(complexes(3, 3), 6, 2, 4)),
    Record("stft and back", [args(floats(2, 20))], round_trip, tolerance=LOOSE),
    transform(
        "mdct",
        args(floats(2, 20), 8),
        args(floats(18), 8, None, True, "ortho"),
        bad=[args(floats(20), 6)],
    ),
    transform("inverse_mdct", args(floats(2, 3, 4)), args(floats(3, 4), None, "ortho")),
    transform(
        "linear_to_mel_weight_matrix",
        args(),
        args(5, 17, np.float32(16000), 0.0, 8000.0, dtype("float64")),
        bad=[args(0), args(upper_edge_hertz=5000.0), args(lower_edge_hertz=-1.0)],
        gradient=False,
    ),
    transform("mfccs_from_log_mel_spectrograms", args(positive(2, 3, 6)), dtypes=WIDE),
    Record(
        "speech features",
        [args(floats(700, 2) / 3, 480), args(floats(500, 1) / 3, 401)],
        speech_features,
        gradient=False,
        tolerance=LOOSE,
    ),
    Record(
        "wav",
        [
            args(floats(9, 2) / 2),
            args(np.float32([[0.5, -0.5, 1.5, -1.5, 2.5, 0.49, -0.99]]) / 32768),
            args(floats(4, 2), desired_channels=3, desired_samples=6),
            args(floats(4, 2), desired_channels=1, desired_samples=2),
        ],
        wav_round_trip,
        bad=[args(floats(4))],
        gradient=False,
        tolerance=0,
    ),
]
