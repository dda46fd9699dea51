"""Asks a run's replicas where they are in the code."""

from __future__ import annotations

import functools
from concurrent.futures import ThreadPoolExecutor

from ..backends import registry
from ..errors import Error
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.events import Status
from .live import LiveRun
from .outputs import untrusted

_JOBS_AT_ONCE = 8


def of_run(run: LiveRun, only: str | None = None) -> dict[str, str]:
    """Return the stacks by replica, or just those of the replica `only`.

    A search or a pipeline has those of its running trials or steps, as "NAME-KEY worker-0".
    """
    state = run.snapshot()
    if state.status.is_final:
        message = f"{run.name} has ended, so it has no stacks."
        raise Error("no-stacks", message, f"`mltrain show {run.name}` says how it ended.")
    if not (run.started_here or run.is_adopted):
        raise untrusted(run.name, "Asking for its stacks")
    if run.record.plan.foreign or run.record.plan.applied:
        message = f"{run.name} runs the commands of a spec, which cannot be asked for their stacks."
        raise Error("no-stacks", message, f"`mltrain logs {run.name}` shows what they print.")
    if isinstance(state, (SearchSnapshot, PipelineSnapshot)):
        return _of_parts(run, only)
    return _of_job(run, run.replica_names(only))


def _of_job(run: LiveRun, names: list[str]) -> dict[str, str]:
    with run.lock:
        state = run.snapshot()
        stacks = {name: _why_none(state, name) for name in names}
    running = [name for name in names if not stacks[name]]
    if running:
        backend = registry.of_plan(run.record.plan)
        stacks |= backend.stacks(run.folder, run.record, state.engine, running)
    return stacks


def _why_none(state: Snapshot, name: str) -> str:
    """Return why a replica has no stacks, or "" if it is running."""
    replica = state.replica(name)
    if replica is None or replica.status is Status.PENDING:
        return "It has not started the code yet."
    return "It has ended." if replica.status.is_final else ""


def _of_parts(run: LiveRun, only: str | None) -> dict[str, str]:
    jobs = _running_jobs(run)
    if only is not None and not run.record.is_pipeline:
        run.replica_names(only)  # raises if its trials have no such replica
    with ThreadPoolExecutor(_JOBS_AT_ONCE) as pool:
        answers = pool.map(functools.partial(_of_part, only=only), jobs)
        return {name: text for answer in answers for name, text in answer.items()}


def _of_part(job: LiveRun, only: str | None) -> dict[str, str]:
    names = [name for name in job.replica_names() if only in (None, name)]
    return {f"{job.name} {name}": text for name, text in _of_job(job, names).items()}


def _running_jobs(run: LiveRun) -> list[LiveRun]:
    """Return the run itself, or else its running trials and steps, and the trials of those."""
    with run.lock:
        state = run.snapshot()
        if isinstance(state, SearchSnapshot):
            keys = [key for key in state.active if state.trials[key].status is Status.RUNNING]
        elif isinstance(state, PipelineSnapshot):
            nodes = state.nodes.values()
            keys = [node.key for node in nodes if node.has_run and node.status is Status.RUNNING]
        else:
            return [run]
    return [job for key in keys for job in _running_jobs(run.part(key))]
