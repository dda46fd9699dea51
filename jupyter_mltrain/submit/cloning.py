"""Runs the same code on the same data again, with other parameters, now or on a schedule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..config import names
from ..config.cron import Cron
from ..config.options import SEARCH_OPTIONS
from ..errors import Error
from ..monitor import provenance
from ..monitor.live import LiveRun
from ..monitor.outputs import untrusted
from ..pipelines import cache
from ..records import archive
from ..records.folder import Record
from ..records.plans import PipelinePlan, Work
from ..runtime import spaces
from ..runtime.bundle import Bundle, Program, share_secrets
from ..runtime.events import Finding
from . import handed_over, schedules, select_engine
from .resuming import Resumed
from .starting import ONLY_BUNDLE, read_bundles, start

# Among the values of a step's recipe, if it went on from a checkpoint with other parameters.
RESUMED_INPUT = "the run that it resumed"


@dataclass
class Clone:
    """A copy of a run that is yet to be started or scheduled."""

    original: LiveRun
    parameters: Mapping[str, Any] = field(default_factory=dict)
    title: str | None = None
    description: str | None = None  # None keeps the original's, and "" removes it
    tags: list[str] = field(default_factory=list)  # it has none of the original's
    findings: list[Finding] = field(default_factory=list, init=False)  # that it starts with
    earlier_search: Resumed | None = field(default=None, init=False)  # whose trials it takes over

    def __post_init__(self) -> None:
        name = self.original.name
        if self.original.is_adopted:
            message = f"{name} was started elsewhere, and its code and data are not here."
            raise Error("cannot-clone", message, "Clone it where it was started.")
        if not self.original.trusted:
            raise untrusted(name, "Cloning it")
        self.original.snapshot()  # raises if it has been deleted
        archive.check_has_blobs(self.original.home, self.original.folder)

    def start(self) -> LiveRun:
        """Start the copy now."""
        if self.original.record.plan.applied:
            from .specs.applying import apply_again

            notes = {"description": self._description(), "tag": self.tags}
            return apply_again(self.original, self.parameters, self.title, notes)
        with self.original.home.adding():
            draft, bundles = self._draft()
            findings: list[Finding] = []
            if draft.is_pipeline:
                draft, findings = select_engine.with_engine(draft, None)
            findings += [*self.findings, *handed_over.findings(self.original)]
            findings += provenance.findings_for_a_clone(self.original)
            return start(self.original.home, draft, bundles, findings, self.earlier_search)

    def schedule(self, cron: Cron) -> schedules.Schedule:
        """Make a schedule that starts the copy."""
        if self.original.record.plan.applied:
            message = (
                f"{self.original.name} was started from a spec, and such a run cannot be scheduled."
            )
            raise Error("bad-schedule", message, "Apply a CronWorkflow.")
        with self.original.home.adding():
            draft, bundles = self._draft()
            draft, findings = select_engine.with_engine(draft, cron)
            return schedules.create(self.original.home, draft, bundles, cron, findings)

    def _description(self) -> str | None:
        if self.description is None:
            return self.original.record.description
        return self.description or None

    def _draft(self) -> tuple[Record, dict[str, Bundle]]:
        """Return the record and the bundles of the copy, with the new parameters in them."""
        from ..capture.parameters import check_settable

        original = self.original
        record = original.record
        blobs = original.home.blobs
        bundles = read_bundles(original.folder, record)
        programs = {key: bundle.load_program(blobs) for key, bundle in bundles.items()}
        settable = {name for program in programs.values() for name in program.reads}
        for name in self.parameters:
            check_settable(name, record.parameters, settable)
        handed_over.put_back_credentials(original, programs.values(), self.parameters)
        if original.parent:
            if record.plan.trial:
                programs[ONLY_BUNDLE].overrides |= spaces.values_of(record.plan.trial.point)
            record = _standalone(record, original.parent.record)
        if not original.started_here:
            record = handed_over.for_this_machine(record)
        record = self._with_parameters(record, bundles, programs)
        share_secrets(programs.values())
        for key, bundle in bundles.items():
            bundle.program = programs[key].store(blobs)
            bundle.resumed = {}  # it starts from the beginning, although the original did not
            bundle.recipe.get("values", {}).pop(RESUMED_INPUT, None)
        draft = dataclasses.replace(
            record,
            title=self.title or record.title,
            job=names.job_name(self.title) if self.title else record.job,
            cloned_from=original.name,
            resumed_from=None,
            description=self._description(),
            schedule=None,
            tags=self.tags,
        )
        return draft, bundles

    def _with_parameters(
        self, record: Record, bundles: dict[str, Bundle], programs: dict[str, Program]
    ) -> Record:
        """Give each program the new parameters, and return a record that shows them."""
        parameters = dict(record.parameters)

        def change(key: str, work: Work) -> Work:
            shown = self._override(bundles[key], programs[key], work)
            parameters.update(shown)
            return dataclasses.replace(work, parameters=work.parameters | shown)

        plan = record.plan
        if isinstance(plan, PipelinePlan):
            plan = dataclasses.replace(plan, steps=[step.with_works(change) for step in plan.steps])
        else:
            change(ONLY_BUNDLE, Work(record.kind, record.options, record.parameters, plan))
        return dataclasses.replace(record, parameters=parameters, plan=plan)

    def _override(self, bundle: Bundle, program: Program, work: Work) -> dict[str, Any]:
        """Set those new parameters that the program reads, and return them with secrets masked."""
        from ..capture.parameters import check_varied, read_overrides

        given = {name: value for name, value in self.parameters.items() if name in program.reads}
        current = work.parameters | program.examples  # a record keeps no tuples and no paths
        changes = read_overrides(given, current, program.reads)
        if work.plan.search:
            check_varied(work.plan.search.space, dataclasses.replace(program, overrides=changes))
        program.overrides |= changes
        if bundle.recipe:
            digests = {name: cache.digest_value(value) for name, value in changes.items()}
            bundle.recipe["values"] |= digests
        return {name: program.masker().named(name, value) for name, value in changes.items()}


def _standalone(part: Record, parent: Record) -> Record:
    """Return the record of a trial as that of a job, or of a step as that of a job or a search."""
    if not part.plan.trial:
        return dataclasses.replace(part, plan=part.plan.standalone())
    plan = dataclasses.replace(parent.plan.standalone(), search=part.plan.search)
    options = {name: value for name, value in part.options.items() if name not in SEARCH_OPTIONS}
    return dataclasses.replace(part, plan=plan, options=options)
