"""The recorder's own program, which chooses the execution for each kind of run."""

from __future__ import annotations

import contextlib
import functools
import resource
import threading
from collections.abc import Callable
from pathlib import Path

from ..backends import registry, runners
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime import files
from .child_recording import ChildRecording
from .recording import Recording

_OPEN_FILES = 10_240  # each replica costs a few


def record(home_path: str, name: str) -> None:
    """Record a run until it has ended. `ensure_running` calls this in a new process."""
    _raise_open_file_limit()
    files.wait_when_the_disk_is_full()
    home = Home(Path(home_path))
    folder = home.folder(name)
    execute = functools.partial(_execution, home, folder, None)
    Recording(home, folder, threading.Event()).run(execute)


def _raise_open_file_limit() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft_limit, min(hard_limit, _OPEN_FILES))
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))


def _execution(
    home: Home,
    folder: RunFolder,
    step_runner: runners.StepRunner | None,
    record: Record,
    recording: Recording,
) -> runners.Execution:
    """Return what carries out the run. `step_runner` is its pipeline's, if it is a step."""
    backend = registry.of_plan(record.plan)
    snapshot = recording.snapshot
    wake = recording.wake.set

    if isinstance(snapshot, PipelineSnapshot):
        from ..pipelines.execution import PipelineExecution
        from ..pipelines.foreign import ForeignPipelineExecution

        own_runner = backend.step_runner(home, folder, record)

        def follow_step(step: RunFolder) -> ChildRecording:
            execute_step = functools.partial(_execution, home, step, own_runner)
            return ChildRecording(home, step, execute_step, wake)

        execution_class = ForeignPipelineExecution if record.plan.foreign else PipelineExecution
        return execution_class(home, folder, record, snapshot, own_runner, follow_step)

    if isinstance(snapshot, SearchSnapshot):
        from ..search.execution import SearchExecution

        def follow_trial(
            trial: RunFolder, execute: Callable[[Record], runners.Execution]
        ) -> ChildRecording:
            return ChildRecording(home, trial, lambda trial_record, _: execute(trial_record), wake)

        if step_runner:
            trial_runner = step_runner.trial_runner(folder, record)
        else:
            trial_runner = backend.trial_runner(home, folder, record)
        return SearchExecution(folder, record, snapshot, trial_runner, follow_trial)

    if step_runner:
        return step_runner.execute(folder, record)
    return backend.execute(home, folder, record)
