"""Chooses the engine of a pipeline, and of a schedule."""

from __future__ import annotations

import dataclasses
import functools
import secrets

from ..backends import registry
from ..backends.base import RemoteBackend
from ..config.cron import Cron
from ..config.options import ARGO, DIRECT, LOCAL
from ..config.pipeline import PIPELINE, REPLICAS, StepPlan, Work
from ..config.search import Search
from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import FORMAT, Record
from ..runtime import event_stream
from ..runtime.spaces import Point

ONLY_STEP = "job"


def with_engine(
    draft: Record, cron: Cron | None, *, is_dry_run: bool = False
) -> tuple[Record, list[event_stream.Event]]:
    """A job comes back as it is, or as a pipeline of one step if Argo is to schedule it."""
    whole = draft if draft.is_pipeline else _as_pipeline(draft)
    own = {name: whole.plan[name] for name in ("replicas", "at_once")}
    steps = [dataclasses.replace(step, points=[]) for step in whole.steps]
    forced, findings = draft.options.get("engine"), []
    backends = (registry.of_plan(step.work.plan) for step in steps)
    remote = next((each for each in backends if isinstance(each, RemoteBackend)), None)
    if remote and forced != DIRECT:
        sample = functools.partial(_sample, default_seed=0 if is_dry_run else secrets.randbits(28))
        try:
            own_plan = own | {"cron": cron and vars(cron), "is_forced": forced == ARGO}
            whole = dataclasses.replace(whole, plan=own_plan)
            plan = remote.plan_pipeline(whole, steps, sample, is_dry_run=is_dry_run)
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
            findings.append(
                event_stream.event("finding", code="fallback", message=message, hint=hint)
            )
    plan = own | {"engine": DIRECT if remote else LOCAL, "steps": _stored(steps)}
    return dataclasses.replace(draft, plan=plan) if draft.is_pipeline else draft, findings


def _sample(search: Search, count: int, *, default_seed: int) -> list[Point]:
    from ..search.sampling import Sampler

    sampler = Sampler(search, default_seed if search.seed is None else search.seed, ())
    points = (sampler.ask(str(number)) for number in range(count))
    return [point for point in points if point]


def _as_pipeline(job: Record) -> Record:
    work = Work(job.kind, job.options, job.parameters, job.plan)
    steps = _stored([StepPlan(ONLY_STEP, job.title, [], [], [], [], work)])
    plan = {"replicas": REPLICAS, "at_once": 1, "steps": steps}
    return dataclasses.replace(job, kind=PIPELINE, plan=plan, format=FORMAT)


def _stored(steps: list[StepPlan]) -> list[dict[str, object]]:
    return list(map(dataclasses.asdict, steps))
