"""Sends by name the objects of which each process has its own.

A copy of `os.environ` would carry its secrets, and no seed would reach a copy of a generator.
"""

from __future__ import annotations

import pkgutil
import sys
from typing import Any

# The module and the name of each, by the name of its type.
_PLACES = {
    "_Environ": ("os", "environ"),
    "Random": ("random", "_inst"),  # `random.shuffle` is one of its methods
    "RandomState": ("numpy.random.mtrand", "_rand"),
    "RcParams": ("matplotlib", "rcParams"),
}


def reduce(value: Any) -> Any:
    """Return how to find the receiver's own, or `NotImplemented` for any other value."""
    if place := _PLACES.get(type(value).__name__):
        module, name = place
        if getattr(sys.modules.get(module), name, None) is value:
            return pkgutil.resolve_name, (f"{module}:{name}",)
    return NotImplemented
