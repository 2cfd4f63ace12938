"""tf.audio: WAV files."""

from headrace.ops.signal.wav import decode_wav, encode_wav
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
