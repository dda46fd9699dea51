"""Has the C library keep the memory of one training step for the next.

PyTorch frees all activations after each step. glibc would hand that memory back to the system, and
the next step would spend up to a fifth of its time on getting it again.
"""

from __future__ import annotations

import ctypes
import os
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 256 << 20
_LARGEST_BYTES = 32 << 20  # of a block in the heap, where glibc's own limit also ends up


def keep_freed_memory() -> None:
    """Raise glibc's thresholds, unless the user has tuned it."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
