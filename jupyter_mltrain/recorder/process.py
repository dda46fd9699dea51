"""The recorder's own program."""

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
from .recording import Child, Recording

_OPEN_FILES = 10_240


def record(home_path: str, name: str) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each replica costs a few
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))
    files.wait_when_the_disk_is_full()
    home = Home(Path(home_path))
    folder = home.folder(name)
    Recording(home, folder, threading.Event()).run(
        functools.partial(_execution, home, folder, None)
    )


def _execution(
    home: Home,
    folder: RunFolder,
    step_runner: runners.StepRunner | None,
    record: Record,
    recording: Recording,
) -> runners.Execution:
    """Return what carries out the run. `step_runner` is its pipeline's, if it is a step."""
    backend = registry.of_plan(record.plan)
    state, wake = recording.snapshot, recording.wake.set
    if isinstance(state, PipelineSnapshot):
        from ..pipelines.execution import PipelineExecution
        from ..pipelines.foreign import WatchedPipeline

        own = backend.step_runner(home, folder, record)

        def follow_step(step: RunFolder) -> Child:
            return Child(home, step, functools.partial(_execution, home, step, own), wake)

        kind = WatchedPipeline if record.plan.get("foreign") else PipelineExecution
        return kind(home, folder, record, state, own, follow_step)
    if not isinstance(state, SearchSnapshot):
        return (
            step_runner.execute(folder, record)
            if step_runner
            else backend.execute(home, folder, record)
        )
    from ..search.execution import SearchExecution

    def follow_trial(trial: RunFolder, execute: Callable[[Record], runners.Execution]) -> Child:
        return Child(home, trial, lambda its_record, _: execute(its_record), wake)

    trial_runner = (
        step_runner.trial_runner(folder, record)
        if step_runner
        else backend.trial_runner(home, folder, record)
    )
    return SearchExecution(folder, record, state, trial_runner, follow_trial)
