"""Has the workers read a `tf.data` dataset in one order, and each only what it needs."""

from .files import own_files
from .fingerprints import fingerprint
from .order import in_order
from .rows import own_rows

__all__ = ["fingerprint", "in_order", "own_files", "own_rows"]
