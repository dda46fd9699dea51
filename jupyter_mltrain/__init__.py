"""One line turns a notebook cell into a distributed training job.

In a notebook, `%load_ext jupyter_mltrain` adds `%%tfjob`, `%%pytorchjob`, `%%experiment`,
`%%step`, `%pipeline` and `%mltrain`.
"""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from .errors import Error, RunFailed

if TYPE_CHECKING:
    from .api.apply import apply
    from .api.doctor import doctor
    from .api.experiment import Experiment, Trial
    from .api.jobs import experiment, pytorchjob, tfjob
    from .api.lookup import get, runs, runs_dataframe
    from .api.pipeline import Pipeline, Step
    from .api.run import Run
    from .api.steps import pipeline, step
    from .runtime.artifacts import (
        log_confusion_matrix,
        log_figure,
        log_file,
        log_html,
        log_image,
        log_markdown,
        log_roc,
        log_table,
        log_tensorboard,
    )
    from .runtime.events import Status
    from .runtime.job import checkpoint_dir, log, replica
    from .submit.schedules import Schedule, schedules

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Experiment",
    "Pipeline",
    "Run",
    "RunFailed",
    "Schedule",
    "Status",
    "Step",
    "Trial",
    "apply",
    "checkpoint_dir",
    "doctor",
    "experiment",
    "get",
    "log",
    "log_confusion_matrix",
    "log_figure",
    "log_file",
    "log_html",
    "log_image",
    "log_markdown",
    "log_roc",
    "log_table",
    "log_tensorboard",
    "pipeline",
    "pytorchjob",
    "replica",
    "runs",
    "runs_dataframe",
    "schedules",
    "step",
    "tfjob",
]

# Imported at first use: loading the extension stays quick, and a replica needs only the runtime.
_NAMES_BY_MODULE = {
    "api.apply": ["apply"],
    "api.doctor": ["doctor"],
    "api.experiment": ["Experiment", "Trial"],
    "api.jobs": ["experiment", "pytorchjob", "tfjob"],
    "api.lookup": ["get", "runs", "runs_dataframe"],
    "api.pipeline": ["Pipeline", "Step"],
    "api.run": ["Run"],
    "api.steps": ["pipeline", "step"],
    "runtime.artifacts": [name for name in __all__ if name.startswith("log_")],
    "runtime.events": ["Status"],
    "runtime.job": ["checkpoint_dir", "log", "replica"],
    "submit.schedules": ["Schedule", "schedules"],
}


def __getattr__(name: str) -> Any:
    """Import a public name from its module."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": "jupyter_mltrain.server"}]


def _jupyter_labextension_paths() -> list[dict[str, str]]:
    return [{"src": "labextension", "dest": "jupyter-mltrain"}]


def load_ipython_extension(shell: Any) -> None:
    """Add the magics to a shell. IPython calls this for `%load_ext jupyter_mltrain`."""
    if importlib.util.find_spec(f"{__name__}.magics"):  # a pod has only the runtime
        importlib.import_module(f"{__name__}.magics.extension").register(shell)
