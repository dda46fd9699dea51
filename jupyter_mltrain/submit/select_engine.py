"""Chooses what drives a pipeline or a schedule: a remote back end, or this machine."""

from __future__ import annotations

import dataclasses
import functools
import secrets

from ..backends import registry
from ..backends.base import RemoteBackend
from ..config.cron import Cron
from ..config.options import DIRECT, LOCAL, ORCHESTRATORS
from ..config.pipeline import PIPELINE
from ..config.search import Search
from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import Record
from ..records.plans import PipelinePlan, StepPlan, Work
from ..runtime.events import Finding
from ..runtime.spaces import Point

ONLY_STEP = "job"  # the key of the step that a scheduled job becomes


def with_engine(
    draft: Record, cron: Cron | None, *, is_dry_run: bool = False
) -> tuple[Record, list[Finding]]:
    """Return the draft with its final plan, and a finding if it falls back on this machine.

    A job comes back as it is, or as a pipeline of one step if a remote back end is to schedule it.
    """
    pipeline = draft if draft.is_pipeline else _as_pipeline(draft)
    steps = [dataclasses.replace(step, points=[]) for step in pipeline.steps]
    remote = _remote_backend_of(steps)
    at_once = PipelinePlan.of(pipeline.plan).at_once
    plan = PipelinePlan(engine=DIRECT if remote else LOCAL, steps=steps, at_once=at_once)
    pipeline = dataclasses.replace(pipeline, plan=plan)
    driven_from_here = pipeline if draft.is_pipeline else draft

    requested = draft.options.get("engine")
    if remote is None or requested == DIRECT:
        return driven_from_here, []
    is_forced = requested in ORCHESTRATORS and requested in remote.engines
    sample = functools.partial(_sample, default_seed=0 if is_dry_run else secrets.randbits(28))
    try:
        remote_plan = remote.plan_pipeline(
            pipeline, sample, cron=cron, is_forced=is_forced, is_dry_run=is_dry_run
        )
    except Error as error:
        if is_forced or error.code in OUT_OF_TOUCH:
            raise
        return driven_from_here, [_fallback_finding(error, cron)]
    return dataclasses.replace(pipeline, plan=remote_plan), []


def _as_pipeline(job: Record) -> Record:
    """Return a pipeline whose only step is the job."""
    work = Work(job.kind, job.options, job.parameters, job.plan)
    step = StepPlan(
        ONLY_STEP, job.title, after=[], explicit_after=[], reads=[], assigns=[], work=work
    )
    plan = PipelinePlan(engine=LOCAL, steps=[step], at_once=1)
    return dataclasses.replace(job, kind=PIPELINE, plan=plan)


def _remote_backend_of(steps: list[StepPlan]) -> RemoteBackend | None:
    """Return the back end of the first step that does not run on this machine."""
    for step in steps:
        backend = registry.of_plan(step.work.plan)
        if isinstance(backend, RemoteBackend):
            return backend
    return None


def _sample(search: Search, count: int, *, default_seed: int) -> list[Point]:
    """Draw up to `count` points of a search, without seeing any result."""
    from ..search.sampling import Sampler

    seed = default_seed if search.seed is None else search.seed
    sampler = Sampler(search, seed, ())
    points = (sampler.ask(str(number)) for number in range(count))
    return [point for point in points if point]


def _fallback_finding(refusal: Error, cron: Cron | None) -> Finding:
    """Say why the remote back end does not drive the pipeline, and what follows from that."""
    if cron:
        consequence = "Its runs start only while a Jupyter server runs here."
    else:
        consequence = "Its steps start only while this machine is on."
    message = f"It does not run on Argo. {refusal.message}"
    return Finding("fallback", message, f"{consequence} `--engine direct` omits this note.")
