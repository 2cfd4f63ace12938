"""tf.signal: Fourier and cosine transforms, frames, windows and the mel scale."""

from headrace.ops.signal.cosine import dct, idct
from headrace.ops.signal.fourier import (
    fft,
    fft2d,
    fft3d,
    fftnd,
    fftshift,
    ifft,
    ifft2d,
    ifft3d,
    ifftnd,
    ifftshift,
    irfft,
    irfft2d,
    irfft3d,
    irfftnd,
    rfft,
    rfft2d,
    rfft3d,
    rfftnd,
)
from headrace.ops.signal.frames import frame, overlap_and_add
from headrace.ops.signal.mel import linear_to_mel_weight_matrix, mfccs_from_log_mel_spectrograms
from headrace.ops.signal.spectral import inverse_mdct, inverse_stft, inverse_stft_window_fn, mdct, stft
from headrace.ops.signal.windows import (
    hamming_window,
    hann_window,
    kaiser_bessel_derived_window,
    kaiser_window,
    vorbis_window,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
