"""The agent, which a pod runs around its supervisor: it fetches the inputs and stores the results.

The runtime arrives as a zip file in the run's Secret, and this is its entry point.
"""

from __future__ import annotations

import importlib
import sys

from . import account

# The keys are in the commands of pods and CronWorkflows that exist, so they cannot change.
_PROGRAMS = {
    "replica": (".replica", "main"),
    "supervisor": (".relay", "run_supervisor"),
    "standby": (".warm_pod", "main"),
    "forker": (".warm_pod", "run_fork_server"),
    "receive": (".handover", "receive"),
    "stacks": ("..supervision.stack_requests", "ask_in_pod"),
    "best": (".steps", "choose_best"),
    "keeper": ("..storage.file_server", "main"),
    "session": ("..storage.file_server", "serve_standard_streams"),
}


def main() -> None:
    """Run the program that the first argument names, and exit with its status."""
    account.complete_environment()
    module_name, function_name = _PROGRAMS[sys.argv[1]]
    module = importlib.import_module(module_name, __name__)
    program = getattr(module, function_name)
    sys.exit(program(*sys.argv[2:]))
