"""tf.compat.v1.gfile."""

from headrace.compat.v1_parameters import older as _older
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.tf.io import gfile as _gfile
from headrace.tf.io.gfile import GFile
from headrace.tf.io.gfile import GFile as FastGFile
from headrace.tf.io.gfile import GFile as Open

Copy = _older(_gfile.copy, "oldpath>src newpath>dst overwrite")
DeleteRecursively = _older(_gfile.rmtree, "dirname>path")
Exists = _older(_gfile.exists, "filename>path")
Glob = _older(_gfile.glob, "filename>pattern")
IsDirectory = _older(_gfile.isdir, "dirname>path")
ListDirectory = _older(_gfile.listdir, "dirname>path")
MakeDirs = _older(_gfile.makedirs, "dirname>path")
MkDir = _older(_gfile.mkdir, "dirname>path")
Remove = _older(_gfile.remove, "filename>path")
Rename = _older(_gfile.rename, "oldname>src newname>dst overwrite")

__getattr__ = _lazy_getattr(__name__)
