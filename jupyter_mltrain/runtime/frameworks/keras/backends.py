"""Tells which back end Keras has in a job, without importing Keras.

Keras chooses one as it is imported, and a worker imports it before the code runs.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..planning import Clues

VARIABLE = "KERAS_BACKEND"
# Set in a job that `--env` has given another back end than that of the process that submits it.
SUBMITTER_VARIABLE = "MLTRAIN_SUBMITTER_KERAS_BACKEND"
STATE_KEY = "keras-backend"  # in the global state: the back end that its values are meant for
TENSORFLOW = "tensorflow"
PYTORCH = "torch"
# Each back end that can train is named after its module. These are their frameworks.
FRAMEWORKS = {TENSORFLOW: "tensorflow", "jax": "jax", PYTORCH: "pytorch"}


def of_job(clues: Clues) -> str:
    """Return the back end that the job's Keras is to have."""
    return clues.given_env.get(VARIABLE) or _of_submitter(clues)


def variables(clues: Clues) -> dict[str, str]:
    """Return the variables that give the job its back end."""
    backend = of_job(clues)
    values = {}
    if {backend, _configured()} != {TENSORFLOW}:
        values[VARIABLE] = backend
    submitters = _of_submitter(clues)
    if submitters != backend and importlib.util.find_spec(submitters):
        values[SUBMITTER_VARIABLE] = submitters
    return values


def loaded() -> str | None:
    """Return the back end of this process's Keras 3, if that has been imported."""
    config = getattr(sys.modules.get("keras"), "config", None)
    return config.backend() if config else None


def is_tensorflow() -> bool:
    """Tell whether the imported Keras runs on TensorFlow, as every Keras 2 does."""
    return loaded() in (TENSORFLOW, None)


def _of_submitter(clues: Clues) -> str:
    """Return the back end that the code would have, if it ran without a job."""
    from ..planning import assigned_variable

    if "tf_keras" in clues.words:
        return TENSORFLOW
    already_imported = None if clues.is_a_file else loaded()
    chosen = already_imported or assigned_variable(clues.trees, VARIABLE)
    of_earlier_steps = sorted(clues.fed_modules & FRAMEWORKS.keys() - {TENSORFLOW})
    if not chosen and "keras" in clues.fed_modules and of_earlier_steps:
        return of_earlier_steps[0]
    return chosen or _configured()


def _configured() -> str:
    """Return the back end that the environment names, or else keras.json."""
    if os.environ.get(VARIABLE):
        return os.environ[VARIABLE]
    path = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json")
    try:
        backend = json.loads(path.expanduser().read_bytes())["backend"]
    except (OSError, ValueError, KeyError, TypeError, RuntimeError):  # Keras does without it too
        return TENSORFLOW
    return backend if isinstance(backend, str) else TENSORFLOW
