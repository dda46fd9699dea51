"""The same code on the same data again, with other parameters, now or on a schedule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..config import names
from ..config.cron import Cron
from ..config.options import SEARCH_OPTIONS
from ..errors import Error
from ..monitor.live import LiveRun
from ..monitor.outputs import untrusted
from ..pipelines import cache
from ..records.folder import Record
from ..records.plans import PipelinePlan, Plan, Work
from ..runtime import spaces
from ..runtime.bundle import Bundle, Program, share_secrets
from ..runtime.events import Finding
from . import schedules, select_engine
from .starting import read_bundles, start


@dataclass
class Clone:
    original: LiveRun
    parameters: Mapping[str, Any] = field(default_factory=dict)
    title: str | None = None
    description: str | None = None  # None keeps the original's

    def __post_init__(self) -> None:
        if self.original.is_adopted:
            message = (
                f"{self.original.name} was started elsewhere, and its code and data are not here."
            )
            raise Error("cannot-clone", message, "Clone it where it was started.")
        if not self.original.trusted:
            raise untrusted(self.original.name, "Cloning it")
        self.original.snapshot()  # it may have been deleted

    def start(self) -> LiveRun:
        if self.original.record.plan.applied:
            from .specs.applying import again

            return again(self.original, self.parameters, self.title, self.description)
        with self.original.home.adding():
            draft, bundles = self._draft()
            findings: list[Finding] = []
            if draft.is_pipeline and draft.plan.engine != "local":
                draft, findings = select_engine.with_engine(draft, None)
            return start(self.original.home, draft, bundles, findings)

    def schedule(self, cron: Cron) -> schedules.Schedule:
        if self.original.record.plan.applied:
            message = f"{self.original.name} is a spec's run, which we do not schedule."
            raise Error("bad-schedule", message, "Apply a CronWorkflow.")
        with self.original.home.adding():
            draft, bundles = self._draft()
            draft, findings = select_engine.with_engine(draft, cron)
            return schedules.create(self.original.home, draft, bundles, cron, findings)

    def _draft(self) -> tuple[Record, dict[str, Bundle]]:
        from ..capture.parameters import check_settable

        original, record = self.original, self.original.record
        bundles = read_bundles(original.folder, record)
        programs = {
            key: bundle.load_program(original.home.blobs) for key, bundle in bundles.items()
        }
        for name in self.parameters:
            check_settable(name, record.parameters, {n for p in programs.values() for n in p.reads})
        if original.parent:
            if record.plan.trial:
                programs[""].overrides |= spaces.values_of(record.plan.trial.point)
            record = _on_its_own(record, original.parent.record)
        whole = dataclasses.replace(record, parameters=dict(record.parameters))

        def change(key: str, work: Work) -> Work:
            shown = self._change(bundles[key], programs[key], work.parameters, work.plan)
            whole.parameters |= shown
            return dataclasses.replace(work, parameters=work.parameters | shown)

        if isinstance(record.plan, PipelinePlan):
            steps = [step.with_works(change) for step in record.steps]
            whole.plan = dataclasses.replace(record.plan, steps=steps)
        else:
            change("", Work(record.kind, record.options, record.parameters, record.plan))
        share_secrets(programs.values())
        for key, bundle in bundles.items():
            bundle.program = programs[key].store(original.home.blobs)
        return dataclasses.replace(
            whole,
            title=self.title or record.title,
            job=names.job_name(self.title) if self.title else record.job,
            cloned_from=original.name,
            description=record.description
            if self.description is None
            else self.description or None,
            schedule=None,
        ), bundles

    def _change(
        self, bundle: Bundle, program: Program, current: dict[str, Any], plan: Plan
    ) -> dict[str, Any]:
        """Return the changes as they may be shown."""
        from ..capture.parameters import check_varied, read_overrides

        own = {name: value for name, value in self.parameters.items() if name in program.reads}
        changes = read_overrides(own, current, program.reads)
        if plan.search:
            varied = plan.search.space
            check_varied(varied, dataclasses.replace(program, overrides=changes))
        program.overrides |= changes
        if bundle.recipe:
            bundle.recipe["values"] |= {name: cache.digest(v) for name, v in changes.items()}
        return {name: program.masker().named(name, value) for name, value in changes.items()}


def _on_its_own(part: Record, whole: Record) -> Record:
    """A trial becomes a job, and a step a job or a search."""
    is_trial = part.plan.trial is not None
    plan = dataclasses.replace(
        (whole if is_trial else part).plan.standalone(), search=part.plan.search
    )
    options = {n: v for n, v in part.options.items() if not (is_trial and n in SEARCH_OPTIONS)}
    return dataclasses.replace(part, plan=plan, options=options)
