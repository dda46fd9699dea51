"""What a pod runs around its supervisor: it fetches the inputs and keeps the results.

The runtime arrives as a zip file in the run's Secret, and this is its entry point.
"""

from __future__ import annotations

import importlib
import sys

# The keys are in the commands of pods and CronWorkflows that exist, so they cannot change.
_PROGRAMS = {
    "replica": (".replica", "main"),
    "supervisor": (".relay", "run_supervisor"),
    "standby": (".warm_pod", "main"),
    "forker": (".warm_pod", "run_forker"),
    "receive": (".handover", "receive"),
    "best": (".steps", "choose_best"),
    "keeper": ("..storage.file_server", "main"),
    "session": ("..storage.file_server", "session"),
}


def main() -> None:
    module, function = _PROGRAMS[sys.argv[1]]
    sys.exit(getattr(importlib.import_module(module, __name__), function)(*sys.argv[2:]))
