"""tf.io.gfile: files and folders."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.wire.files import (
    copy,
    exists,
    get_registered_schemes,
    glob,
    isdir,
    join,
    listdir,
    makedirs,
    mkdir,
    remove,
    rename,
    rmtree,
    stat,
    walk,
)
from headrace.wire.gfile import GFile

__getattr__ = _lazy_getattr(__name__)
