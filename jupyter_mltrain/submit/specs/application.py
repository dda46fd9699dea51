"""Checks one spec of a file where it would run, and makes it into a run or a schedule."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from ... import recorder
from ...backends.specs import SpecPlan, SpecRequest
from ...capture.kernel import notebook_parameters
from ...config import names
from ...config.cron import Cron
from ...config.search import EXPERIMENT
from ...manifests import checks, kinds, searches, submarine
from ...manifests.arguments import credentials_in, shown
from ...manifests.checks.workflows import schedules_of
from ...manifests.collector import Collector
from ...manifests.document import Diagnosis, Document, Severity
from ...manifests.loading import Spec
from ...manifests.overrides import parameters_of
from ...monitor.live import LiveRun
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import Plan, SubmarineRequest
from ...runtime.bundle import Bundle, Program
from ...runtime.events import Event, Finding, FindingAdded
from ...runtime.masking import MASK
from .. import origin, schedules, starting
from .request import Request

_MASKED_VALUE = re.compile(rf"(^|[=:])['\"]?{re.escape(MASK)}(?!\*)")


class Application:
    """One spec, checked where it would run. Nothing exists until `start`."""

    def __init__(self, request: Request, spec: Spec, log: str) -> None:
        assert spec.job
        self._request = request
        self._spec = spec
        self._document = spec.job
        self._is_search = spec.job.kind == kinds.EXPERIMENT
        if request.title is not None:
            _rename(spec.job, request.title)
        self._title = request.title or _title_of(spec.job)
        self._name = f"{names.job_name(self._title)}-{names.PLACEHOLDER_SUFFIX}"
        context = checks.Context(
            folder=request.file.folder, companions=request.file.companions, log=log
        )
        if not request.is_examined:
            _report_masked_credentials(spec.job)
        spec_request = SpecRequest(
            options=request.options,
            settings=request.settings,
            engine=request.given.get("engine"),
            folder=request.folder,
            companions=request.file.companions,
            is_examined=request.is_examined,
        )
        self.placement = request.backend.place(spec.job, spec_request)
        self.placement.check(context)

    @property
    def namespace(self) -> str:
        """The namespace that it goes to, or "" if that is not known."""
        return self.placement.namespace or self._document.root["metadata"]["namespace"].text

    def documents(self) -> list[Any]:
        """Return the documents that `--dry-run` prints."""
        record, program, _ = self.draft()
        return self.placement.describe(record, program)

    def start(self, updated: Sequence[str]) -> LiveRun | schedules.Schedule:
        """Start the spec. `updated` names the namespace's objects that the file has changed."""
        home = Home()
        with home.adding():
            created = self.placement.create()
            record, program, findings = self.draft(updated)
            bundle = Bundle.of_commands(program, home.blobs)
            if self._spec.submarine:
                request = self._submarine_request(self._spec.submarine, created)
                record.plan = dataclasses.replace(record.plan, submarine=request)
            if created is None:
                return starting.start(home, record, {starting.ONLY_BUNDLE: bundle}, findings)
            record = self.placement.record_of(record, created)
            if self._document.kind == kinds.CRON_WORKFLOW:
                return self._add_schedule(home, record, findings)
            findings += self._findings_about_name(created)
            return _follow(home, record, bundle, findings)

    def draft(self, updated: Sequence[str] = ()) -> tuple[Record, Program, list[Finding]]:
        """Return the record, the program and the findings of its run. Raise if it cannot run."""
        root = self._document.root
        objects = [root.value, *(each.data for each in self._request.file.companions)]
        program = Program("command", objects=json.loads(json.dumps(objects)))
        program.secrets = sorted({secret for secret, _ in credentials_in(root)})
        search = None
        left_out: list[str] = []
        if self._is_search and not self.placement.is_as_it_is:
            search, left_out = searches.search_of(root)
        findings = [
            Finding(diagnosis.code, diagnosis.with_evidence, diagnosis.hint)
            for diagnosis in self._request.file.findings
            if _is_for_the_run(diagnosis)
        ]
        planned = self.placement.plan(self._name, search, left_out)
        if planned.commands:
            program.commands = planned.commands
        findings += self._findings_of_plan(planned, updated)
        collector = Collector.of(root["spec"]) if self._is_search else None
        plan = dataclasses.replace(planned.plan, applied=self._document.kind, collector=collector)
        return self._record(plan), program, findings

    def _record(self, plan: Plan) -> Record:
        """Return the run's record, all but what it gets when it is started."""
        request = self._request
        options = {
            "engine": request.given.get("engine"),
            "context": request.given.get("context"),
            "on": request.backend.name,
            "namespace": self.placement.namespace,
        }
        return Record(
            name=self._name,
            job=names.job_name(self._title),
            title=self._title,
            kind=EXPERIMENT if self._is_search else self._document.kind.lower(),
            created=0,
            token="",
            seal="",
            options=options,
            parameters=parameters_of(self._document),
            plan=plan,
            notebook=origin.notebook(),
            notebook_parameters=notebook_parameters(),
            cloned_from=request.cloned_from,
            description=request.options.description,
            tags=request.options.tag,
        )

    def _findings_of_plan(self, planned: SpecPlan, updated: Sequence[str]) -> list[Finding]:
        """Return the plan's findings, and say what has been changed and what is left out."""
        findings = list(planned.findings)
        if updated:
            message = f"It has changed {' and '.join(updated)}, which the namespace had."
            hint = "Whatever else uses that gets the file's values too."
            findings.append(Finding("updated", message, hint))
        if planned.left_out:
            message = f"{self.placement.where}, it runs without {'; '.join(planned.left_out)}."
            hint = "On a cluster with its operator, the spec runs as it is."
            findings.append(Finding("left-out", message, hint))
        return findings

    def _findings_about_name(self, created: dict[str, Any]) -> list[Finding]:
        """Return a finding if the object could not have the name that the spec gives it."""
        wanted = self._document.root["metadata"]["name"].text
        name = created["metadata"]["name"]
        if wanted in ("", name, submarine.PLACEHOLDER_NAME):
            return []
        kind = created["kind"]
        message = f"The namespace has a {kind} `{wanted}` already, so this one is `{name}`."
        return [Finding("renamed", message, "Deleting the other run frees its name.")]

    def _add_schedule(
        self, home: Home, draft: Record, findings: list[Finding]
    ) -> schedules.Schedule:
        """List a CronWorkflow that has been created among the home folder's schedules."""
        spec = self._document.root["spec"]
        lines = "; ".join(line.text for line in schedules_of(spec))
        cron = Cron(lines, spec["timezone"].text or "UTC")
        schedule = schedules.create(home, draft, {}, cron, findings)
        if spec["suspend"].value:
            schedule.pause()
        return schedule

    def _submarine_request(self, form: str, created: dict[str, Any] | None) -> SubmarineRequest:
        """Return what Submarine's routes will say about the run."""
        if form != submarine.EXPERIMENT_SPEC:
            identity = submarine.new_id().replace("experiment", "job").replace("-", "_")
        elif created:
            identity = created["metadata"]["name"]
        else:
            identity = submarine.new_id()
        return SubmarineRequest(identity, form, shown(self._spec.written.root))


def _rename(document: Document, title: str) -> None:
    metadata = document.root["metadata"]
    if isinstance(metadata.value, dict | None):  # the checks report anything else
        metadata["name"].set(names.job_name(title)).apply(document.root.value)


def _title_of(document: Document) -> str:
    metadata = document.root["metadata"]
    name = metadata["labels"][submarine.NAME_LABEL] or metadata["name"] or metadata["generateName"]
    return name.text.rstrip("-")


def _report_masked_credentials(document: Document) -> None:
    """Add an error for each value that is masked, as in a spec that we have printed."""
    for node in document.root.texts():
        if _MASKED_VALUE.search(node.text):
            node.error("bad-value", f"A credential is masked as {MASK}.", "Put its value back.")


def _is_for_the_run(diagnosis: Diagnosis) -> bool:
    """Tell whether the run keeps this as a finding. Most notes are only for the doctor."""
    return diagnosis.severity is not Severity.NOTE or diagnosis.code in ("repaired", "left-out")


def _follow(home: Home, record: Record, bundle: Bundle, findings: list[Finding]) -> LiveRun:
    """Give an object that has been created a folder, or it would be listed as anyone's is."""
    if home.folder(record.name).path.exists():
        record.name = home.unused_name(record.job)
    record.seal = home.seal(record.name, record.token)

    def fill(folder: RunFolder) -> list[Event]:
        starting.write_bundles(folder, {starting.ONLY_BUNDLE: bundle})
        return [FindingAdded(finding) for finding in findings]

    with home.add(record, fill) as folder:
        folder.mark_submitted()
        recorder.ensure_running(home, folder)
    return LiveRun(home, folder)
