"""Chooses the engine of a pipeline, and of a schedule."""

from __future__ import annotations

import dataclasses
import secrets

from ..config.cron import Cron
from ..config.options import ARGO, DIRECT, KATIB
from ..config.pipeline import PIPELINE, REPLICAS, StepPlan, Work
from ..config.search import Search
from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import FORMAT, Record
from ..runtime import event_stream

ONLY_STEP = "job"

_MOST_POINTS = 500
_NEED_NO_RESULTS = ("grid", "random", "sobol")


def with_engine(
    draft: Record, cron: Cron | None, *, is_dry_run: bool = False
) -> tuple[Record, list[event_stream.Event]]:
    """A job comes back as it is, or as a pipeline of one step if Argo is to schedule it."""
    whole = draft if draft.is_pipeline else _as_pipeline(draft)
    own = {name: whole.plan[name] for name in ("replicas", "at_once")}
    steps = [dataclasses.replace(step, points=[]) for step in whole.steps]
    forced, findings = draft.options.get("engine"), []
    is_local = all(step.work.plan["engine"] == "local" for step in steps)
    if not (is_local or forced == DIRECT):
        try:
            own_plan = own | {"cron": cron and vars(cron), "is_forced": forced == ARGO}
            return _on_argo(dataclasses.replace(whole, plan=own_plan), steps, is_dry_run), []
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
    plan = own | {"engine": "local" if is_local else DIRECT, "steps": _stored(steps)}
    return dataclasses.replace(draft, plan=plan) if draft.is_pipeline else draft, findings


def _on_argo(draft: Record, steps: list[StepPlan], is_dry_run: bool) -> Record:
    from ..backends.kubernetes.argo import preflight

    cluster = preflight.cluster_with_argo(steps, is_dry_run=is_dry_run)
    seed = 0 if is_dry_run else secrets.randbits(28)
    drawn = [dataclasses.replace(step, points=_points(step, seed)) for step in steps]
    draft = dataclasses.replace(draft, plan=draft.plan | {"steps": _stored(drawn)})
    account, is_forced = draft.options.get("service_account"), draft.plan["is_forced"]
    return dataclasses.replace(
        draft, plan=preflight.admit(cluster, draft, account, is_forced=is_forced)
    )


def _points(step: StepPlan, seed: int) -> list[dict[str, str]]:
    """Without Katib, Argo can run a search whose points do not depend on its results."""
    search = Search.of(step.work.plan["search"]) if step.work.plan.get("search") else None
    if search is None or search.engine == KATIB:
        return []
    from ..search.sampling import Sampler

    reasons = {
        f"`--algorithm {search.algorithm}`": search.algorithm not in _NEED_NO_RESULTS
        and not search.covers_space,
        "`--early-stop`": search.early_stop,
        "`--goal`": search.goal is not None,
        "`--max-failed`": search.max_failed,
        f"more than {_MOST_POINTS} trials": min(search.trials, search.space.size or search.trials)
        > _MOST_POINTS,
    }
    for reason in filter(reasons.get, reasons):
        message = f"The step `{step.title}` is a search with {reason}, and Katib cannot run it."
        hint = "Use `--algorithm random` or `grid` alone, or `--engine direct`."
        raise Error("engine-unavailable", message, hint)
    if search.covers_space:
        search = dataclasses.replace(search, algorithm="grid")
    sampler = Sampler(search, seed if search.seed is None else search.seed, ())
    return list(
        filter(None, (sampler.ask(str(n)) for n in range(min(search.trials, _MOST_POINTS))))
    )


def _as_pipeline(job: Record) -> Record:
    work = Work(job.kind, job.options, job.parameters, job.plan)
    steps = _stored([StepPlan(ONLY_STEP, job.title, [], [], [], [], work)])
    plan = {"replicas": REPLICAS, "at_once": 1, "steps": steps}
    return dataclasses.replace(job, kind=PIPELINE, plan=plan, format=FORMAT)


def _stored(steps: list[StepPlan]) -> list[dict[str, object]]:
    return list(map(dataclasses.asdict, steps))
