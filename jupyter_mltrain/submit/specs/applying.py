"""From a spec that the user brings to a run."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import Error
from ...manifests.arguments import shown
from ...manifests.document import Diagnosis, Severity
from ...manifests.fixing import as_yaml
from ...monitor.live import LiveRun
from ...records.plans import KubernetesPlan, LocalPlan
from ...runtime.bundle import Bundle
from .. import schedules
from .application import Application
from .request import Request, Source

_MOST_ERRORS_TOLD = 5


class Applying:
    """All the specs of a file, checked where they would run. Nothing exists until `start`."""

    def __init__(self, source: Source, given: Mapping[str, Any], log: str = "", **how: Any) -> None:
        """`how` is for `Request`. `log` is what a run of the spec has printed."""
        request = Request(source, given, **how)
        self.file, self.options, self._is_local = request.file, request.options, request.is_local
        self.applications = [Application(request, spec, log) for spec in self.file.runnable]
        if not self._is_local:
            self._place_companions()

    @property
    def findings(self) -> list[Diagnosis]:
        return self.file.findings

    def refuse_errors(self, *, force: bool = False) -> None:
        """`force` overrules the checks, but not a spec that cannot be read."""
        errors = [finding for finding in self.findings if finding.severity is Severity.ERROR]
        is_readable = all(spec.job for spec in self.file.specs) and self.applications
        if not errors or (force and is_readable):
            return
        first, others = errors[0], errors[1:_MOST_ERRORS_TOLD]
        hints = [first.hint, *(f"Also, {other.placed} {other.hint}" for other in others)]
        closing = "`mltrain doctor` has all the findings"
        closing += ", and its `--fix` prints a corrected spec." if first.edits else "."
        closing += " `--force` applies it as it is." * bool(is_readable)
        raise Error(first.code, first.placed, "\n".join([*hints, closing]))

    def print_plan(self) -> None:
        for finding in self.findings:
            print(f"{finding.severity.title()}: {finding.placed} [{finding.code}]", file=sys.stderr)
        beside = [] if self._is_local else [shown(each.root) for each in self.file.companions]
        print(as_yaml([*(d for a in self.applications for d in a.documents()), *beside]), end="")

    def start(self) -> list[LiveRun | schedules.Schedule]:
        for application in self.applications:
            application.draft()  # whatever cannot run is refused before any is created
        updated: list[str] = []
        by_namespace = {each.placement.namespace: each.placement for each in self.applications}
        for dry_run in (True, False):
            for placement in by_namespace.values():
                updated += placement.create_companions(dry_run=dry_run)
        return [application.start(updated) for application in self.applications]

    def _place_companions(self) -> None:
        used = {application.namespace for application in self.applications}
        for document in self.file.companions:
            own = document.root["metadata"]["namespace"]
            if self.options.namespace:
                own.set(self.options.namespace).apply(document.data)
            elif own and used and not used & {own.text, ""}:
                message = f"The {document.kind} is for `{own.text}`, where no job of the file runs."
                own.error(
                    "bad-reference", message, "Give both one namespace, or use `--namespace`."
                )


def again(
    original: LiveRun, parameters: Mapping[str, Any], title: str | None, description: str | None
) -> LiveRun:
    record = original.record
    if original.parent:
        message = f"{original.name} is a part of a spec, and cannot run alone."
        raise Error("cannot-clone", message, f"Clone {original.parent.name}.")
    objects = Bundle.read(original.folder.bundle_file).load_program(original.home.blobs).objects
    note = record.description if description is None else description or None
    given = record.options | {"set": dict(parameters), "description": note}
    plan = record.plan
    assert isinstance(plan, LocalPlan | KubernetesPlan)
    given["context"] = plan.target.context if isinstance(plan, KubernetesPlan) else None
    folder = Path(plan.workdir or Path.cwd())
    applying = Applying(
        objects, given, title=title, folder=folder, label=original.name, cloned_from=original.name
    )
    applying.refuse_errors(force=not parameters)
    [run] = applying.start()
    assert isinstance(run, LiveRun)
    return run
