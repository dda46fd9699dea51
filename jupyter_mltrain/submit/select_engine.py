"""Chooses the engine of a pipeline, and of a schedule."""

from __future__ import annotations

import dataclasses
import functools
import secrets

from ..backends import registry
from ..backends.base import RemoteBackend
from ..config.cron import Cron
from ..config.options import ARGO, DIRECT, LOCAL
from ..config.pipeline import PIPELINE
from ..config.search import Search
from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import Record
from ..records.plans import PipelinePlan, StepPlan, Work
from ..runtime.events import Finding
from ..runtime.spaces import Point

ONLY_STEP = "job"


def with_engine(
    draft: Record, cron: Cron | None, *, is_dry_run: bool = False
) -> tuple[Record, list[Finding]]:
    """A job comes back as it is, or as a pipeline of one step if Argo is to schedule it."""
    whole = draft if draft.is_pipeline else _as_pipeline(draft)
    at_once = PipelinePlan.of(whole.plan).at_once
    steps = [dataclasses.replace(step, points=[]) for step in whole.steps]
    forced, findings = draft.options.get("engine"), []
    backends = (registry.of_plan(step.work.plan) for step in steps)
    remote = next((each for each in backends if isinstance(each, RemoteBackend)), None)
    own = PipelinePlan(engine=DIRECT if remote else LOCAL, steps=steps, at_once=at_once)
    if remote and forced != DIRECT:
        sample = functools.partial(_sample, default_seed=0 if is_dry_run else secrets.randbits(28))
        try:
            whole = dataclasses.replace(whole, plan=own)
            plan = remote.plan_pipeline(
                whole, sample, cron=cron, is_forced=forced == ARGO, is_dry_run=is_dry_run
            )
            return dataclasses.replace(whole, plan=plan), []
        except Error as error:
            if forced == ARGO or error.code in OUT_OF_TOUCH:
                raise
            starts = (
                "Its runs start only while a Jupyter server runs here"
                if cron
                else "Its steps start only while this machine is on"
            )
            hint = f"{starts}. `--engine direct` omits this note."
            message = f"It does not run on Argo. {error.message}"
            findings.append(Finding(code="fallback", message=message, hint=hint))
    return dataclasses.replace(draft, plan=own) if draft.is_pipeline else draft, findings


def _sample(search: Search, count: int, *, default_seed: int) -> list[Point]:
    from ..search.sampling import Sampler

    sampler = Sampler(search, default_seed if search.seed is None else search.seed, ())
    points = (sampler.ask(str(number)) for number in range(count))
    return [point for point in points if point]


def _as_pipeline(job: Record) -> Record:
    work = Work(job.kind, job.options, job.parameters, job.plan)
    steps = [StepPlan(ONLY_STEP, job.title, [], [], [], [], work)]
    plan = PipelinePlan(engine=LOCAL, steps=steps, at_once=1)
    return dataclasses.replace(job, kind=PIPELINE, plan=plan)
