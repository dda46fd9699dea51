"""What a pod runs around its supervisor: it fetches the inputs and keeps the results.

The runtime arrives as a zip file in the run's Secret, and this is its entry point.
"""

from __future__ import annotations

import importlib
import sys

_PROGRAMS = {
    "replica": ("replica", "main"),
    "supervisor": ("relay", "run_supervisor"),
    "standby": ("standby", "main"),
    "forker": ("standby", "run_forker"),
    "receive": ("handover", "receive"),
    "best": ("steps", "choose_best"),
    "keeper": ("keeper", "main"),
    "session": ("keeper", "session"),
}


def main() -> None:
    module, function = _PROGRAMS[sys.argv[1]]
    sys.exit(getattr(importlib.import_module(f"{__name__}.{module}"), function)(*sys.argv[2:]))
