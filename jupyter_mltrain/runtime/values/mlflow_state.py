"""Carries what MLflow keeps for a process: its settings, its open runs and what it autologs.

With these, the code's own calls record what they would in the notebook. The settings travel as
environment variables, which MLflow keeps current, because they may hold credentials.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import sys
from typing import Any

from ..job import Job
from ..launch import TRAINING_ROLES

AUTOLOG = "autolog"

_PREFIXES = ("MLFLOW_", "DATABRICKS_")
_SET_BY_GLOBAL_AUTOLOG = "globally_configured"
_STORES_IN_FILES = ("/", "file:", "sqlite:")

_notebooks_runs: set[str] = set()  # in a job: the open runs that it was given


def variables() -> dict[str, str]:
    """Return MLflow's settings, as this process has them."""
    return {name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}


def with_own_settings(env: dict[str, str]) -> dict[str, str]:
    """Replace another user's settings as a whole, or our password could go to their server."""
    others = {name: value for name, value in env.items() if not name.startswith(_PREFIXES)}
    return env if others == env else others | variables()


def autologging() -> dict[str, dict[str, Any]]:
    """Return the arguments of each call of `autolog`, by library, if any has turned it on."""
    module = sys.modules.get("mlflow.utils.autologging_utils")
    calls = {
        name: arguments
        for name, arguments in getattr(module, "AUTOLOGGING_INTEGRATIONS", {}).items()
        if arguments and not arguments.get(_SET_BY_GLOBAL_AUTOLOG)
    }
    return {} if all(arguments["disable"] for arguments in calls.values()) else calls


def read(mlflow: Any) -> dict[str, Any]:
    """Return the state, in the order in which it has to be written."""
    fluent = mlflow.tracking.fluent
    return {
        "tracking uri": os.environ.get("MLFLOW_TRACKING_URI"),
        "experiment": os.environ.get("MLFLOW_EXPERIMENT_ID"),
        "open runs": [run.info.run_id for run in fluent._active_run_stack.get()],
        "last run": fluent._last_active_run_id.get(),
        AUTOLOG: autologging(),
    }


def not_sent_to_a_job(mlflow: Any) -> dict[str, Any]:
    """Return the state that a job has without being told, from its variables or by default."""
    return read(mlflow) | {"open runs": [], "last run": None, AUTOLOG: {}}


def write(mlflow: Any, name: str, value: Any) -> None:
    """Take on one part of the state."""
    if name == "tracking uri":
        mlflow.set_tracking_uri(value)
    elif name == "experiment":
        mlflow.set_experiment(experiment_id=value)
    elif name == "open runs":
        _open_only(mlflow, value)
    elif name == "last run":
        mlflow.tracking.fluent._last_active_run_id.set(value)
    elif value != autologging():
        for library, arguments in value.items():
            module = mlflow if library == "mlflow" else importlib.import_module(f"mlflow.{library}")
            module.autolog(**arguments)


def prepare_in_job(mlflow: Any, job: Job) -> None:
    """Have only one of the workers record, and end the runs that the code leaves open."""
    is_a_follower = job.replica.role in TRAINING_ROLES and not job.replica.is_chief
    if is_a_follower and job.launch.config.strategy != "none":
        from . import mlflow_scratch

        mlflow_scratch.divert_writes()
    atexit.register(_end_own_runs, mlflow)  # it runs before MLflow's, which would end any run
    if job.launch.moved_from and job.replica.is_chief:
        atexit.register(_report_store_in_pod, mlflow, job)


def _open_only(mlflow: Any, run_ids: list[str]) -> None:
    """Make these the open runs. Whoever has closed one of the others has also ended it."""
    stack = mlflow.tracking.fluent._active_run_stack.get()
    stack[:] = [run for run in stack if run.info.run_id in run_ids]
    for run_id in run_ids[len(stack) :]:
        if not Job.current:  # the job has ended it, in case no notebook takes it over
            mlflow.start_run(run_id, nested=True)
            continue
        run = mlflow.get_run(run_id)
        if run.info.status == "RUNNING":  # for a clone or a schedule, it has long ended
            stack.append(mlflow.ActiveRun(run))
            _notebooks_runs.add(run_id)


def _end_own_runs(mlflow: Any) -> None:
    stack = mlflow.tracking.fluent._active_run_stack.get()
    stack[:] = [run for run in stack if run.info.run_id not in _notebooks_runs]
    with contextlib.suppress(Exception):  # as MLflow does at exit
        while stack:
            mlflow.end_run()


def _report_store_in_pod(mlflow: Any, job: Job) -> None:
    state = read(mlflow)
    has_recorded = state["open runs"] or state["last run"]
    if has_recorded and mlflow.get_tracking_uri().startswith(_STORES_IN_FILES):
        job.finding(
            "mlflow-in-pod",
            "MLflow has recorded the run in files of the pod, which the notebook's MLflow sees "
            "only if they are on a volume that both have.",
            "Set MLflow's tracking URI to a server that pods can reach, or use `--track mlflow`.",
        )
