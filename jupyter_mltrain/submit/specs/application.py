"""One spec of a file: checked where it would run, and then made into a run."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Sequence
from typing import Any

from ... import recorder
from ...backends.specs import SpecRequest
from ...capture.kernel import notebook_parameters, notebook_path
from ...config import names
from ...config.cron import Cron
from ...config.search import EXPERIMENT
from ...manifests import checks, kinds, searches, submarine
from ...manifests.arguments import credentials_in, shown
from ...manifests.checks.workflows import schedules_of
from ...manifests.collector import Collector
from ...manifests.document import Diagnosis, Severity
from ...manifests.loading import Spec
from ...manifests.overrides import parameters_of
from ...monitor.live import LiveRun
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import SubmarineRequest
from ...runtime.bundle import Bundle, Program
from ...runtime.events import Event, Finding, FindingAdded
from ...runtime.masking import MASK
from .. import schedules, starting
from .request import Request


class Application:
    def __init__(self, request: Request, spec: Spec, log: str) -> None:
        assert spec.job
        self._request, self._spec, self._document = request, spec, spec.job
        root = spec.job.root
        if request.title is not None and isinstance(root["metadata"].value, dict | None):
            root["metadata"]["name"].set(names.job_name(request.title)).apply(root.value)
        metadata, self._is_search = spec.job.root["metadata"], spec.job.kind == kinds.EXPERIMENT
        title = (
            metadata["labels"][submarine.NAME_LABEL] or metadata["name"] or metadata["generateName"]
        ).text
        self._title = request.title or title.rstrip("-")
        self._name = f"{names.job_name(self._title)}-{names.PLACEHOLDER_SUFFIX}"
        context = checks.Context(
            folder=request.file.folder, companions=request.file.companions, log=log
        )
        for node in () if request.is_examined else root.texts():
            if re.search(rf"(^|[=:])['\"]?{re.escape(MASK)}(?!\*)", node.text):
                node.error("bad-value", f"A credential is masked as {MASK}.", "Put its value back.")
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
        return self.placement.namespace or self._document.root["metadata"]["namespace"].text

    def documents(self) -> list[Any]:
        record, program, _ = self.draft()
        return self.placement.describe(record, program)

    def start(self, updated: Sequence[str]) -> LiveRun | schedules.Schedule:
        """`updated` names what the namespace had already, and the file has changed."""
        home = Home()
        with home.adding():
            created = self.placement.create()
            record, program, events = self.draft(updated)
            bundle = Bundle.of_commands(program, home.blobs)
            if self._spec.submarine:
                known = created["metadata"]["name"] if created else None
                record.plan = dataclasses.replace(record.plan, submarine=self._for_submarine(known))
            if created is None:
                return starting.start(home, record, {"": bundle}, events)
            record = self.placement.record_of(record, created)
            if self._document.kind == kinds.CRON_WORKFLOW:
                return self._as_schedule(home, record, events)
            return _follow(home, record, bundle, events + self._renaming(created))

    def draft(self, updated: Sequence[str] = ()) -> tuple[Record, Program, list[Finding]]:
        request, root, placement = self._request, self._document.root, self.placement
        objects = [root.value, *(each.data for each in request.file.companions)]
        program = Program("command", objects=json.loads(json.dumps(objects)))
        program.secrets = sorted({secret for secret, _ in credentials_in(root)})
        is_ours = not placement.is_as_it_is
        search, left_out = searches.search_of(root) if self._is_search and is_ours else (None, [])
        notes = [(f.code, f.placed, f.hint) for f in request.file.findings if _is_for_the_run(f)]
        planned = placement.plan(self._name, search, left_out)
        plan, left_out = planned.plan, planned.left_out
        if planned.commands:
            program.commands = planned.commands
        notes += [(finding.code, finding.message, finding.hint) for finding in planned.findings]
        if updated:
            message = f"It has changed {' and '.join(updated)}, which the namespace had."
            notes.append(
                ("updated", message, "Whatever else uses that gets the file's values too.")
            )
        if left_out:
            hint = "On a cluster with its operator, the spec runs as it is."
            message = f"{placement.where}, it runs without {'; '.join(left_out)}."
            notes.append(("left-out", message, hint))
        collector = Collector.of(root["spec"]) if self._is_search else None
        plan = dataclasses.replace(plan, applied=self._document.kind, collector=collector)
        options = {name: request.given.get(name) for name in ("engine", "context")}
        options |= {
            "on": request.backend.name,
            "namespace": placement.namespace,
        }
        record = Record(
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
            notebook=notebook_path(),
            notebook_parameters=notebook_parameters(),
            cloned_from=request.cloned_from,
            description=request.options.description,
        )
        return (
            record,
            program,
            [Finding(code=c, message=m, hint=h) for c, m, h in notes],
        )

    def _renaming(self, created: dict[str, Any]) -> list[Finding]:
        wanted, name = self._document.root["metadata"]["name"].text, created["metadata"]["name"]
        if wanted in ("", name, submarine.PLACEHOLDER_NAME):
            return []
        message = (
            f"The namespace has a {created['kind']} `{wanted}` already, so this one is `{name}`."
        )
        return [
            Finding(
                code="renamed",
                message=message,
                hint="Deleting the other run frees its name.",
            )
        ]

    def _as_schedule(self, home: Home, draft: Record, events: list[Finding]) -> schedules.Schedule:
        spec = self._document.root["spec"]
        cron = Cron(
            "; ".join(line.text for line in schedules_of(spec)), spec["timezone"].text or "UTC"
        )
        made = schedules.create(home, draft, {}, cron, events)
        if spec["suspend"].value:
            made.pause()
        return made

    def _for_submarine(self, object_name: str | None) -> SubmarineRequest:
        assert self._spec.submarine
        is_experiment = self._spec.submarine == submarine.EXPERIMENT_SPEC
        own = (is_experiment and object_name) or submarine.new_id()
        identity = own if is_experiment else own.replace("experiment", "job").replace("-", "_")
        return SubmarineRequest(identity, self._spec.submarine, shown(self._spec.written.root))


def _is_for_the_run(finding: Diagnosis) -> bool:
    return finding.severity is not Severity.NOTE or finding.code in ("repaired", "left-out")


def _follow(home: Home, record: Record, bundle: Bundle, events: list[Finding]) -> LiveRun:
    """The object exists already. Without this folder it would be listed as anyone's is."""
    if home.folder(record.name).path.exists():
        record.name = home.unused_name(record.job)
    record.seal = home.seal(record.name, record.token)

    def fill(folder: RunFolder) -> list[Event]:
        starting.write_bundles(folder, {"": bundle})
        return [FindingAdded(finding) for finding in events]

    with home.add(record, fill) as folder:
        folder.mark_submitted()
        recorder.ensure_running(home, folder)
    return LiveRun(home, folder)
