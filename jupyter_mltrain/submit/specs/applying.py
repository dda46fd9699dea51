"""Checks all the specs of a file, and starts a run or a schedule for each."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import Error
from ...manifests.arguments import shown
from ...manifests.document import Diagnosis, Severity
from ...manifests.fixing import as_yaml
from ...manifests.loading import Spec
from ...monitor.live import LiveRun
from ...records.plans import KubernetesPlan, LocalPlan
from ...runtime.bundle import Bundle
from .. import handed_over, schedules
from .application import Application
from .request import Request, Source

_MOST_ERRORS_TOLD = 5


class SpecSubmission:
    """All the specs of a file, checked where they would run. Nothing exists until `start`."""

    def __init__(
        self, source: Source, given: Mapping[str, Any], log: str = "", **for_request: Any
    ) -> None:
        """Read and check the file. `log` is what a run of the spec has printed."""
        request = Request(source, given, **for_request)
        self.file = request.file
        self.options = request.options
        self.settings = request.settings
        self._is_local = request.is_local
        self.applications = [
            Application(request, spec, log) for spec in self.file.runnable if _is_readable(spec)
        ]
        if not self._is_local:
            self._place_companions()

    @property
    def findings(self) -> list[Diagnosis]:
        return self.file.findings

    def refuse_errors(self, *, force: bool = False) -> None:
        """Raise if the checks have found an error. `force` overrules that for a readable file."""
        errors = [finding for finding in self.findings if finding.severity is Severity.ERROR]
        is_readable = all(map(_is_readable, self.file.specs)) and bool(self.applications)
        if not errors or (force and is_readable):
            return
        first, *others = errors[:_MOST_ERRORS_TOLD]
        hints = [first.hint]
        hints += [f"Also, {other.with_evidence} {other.hint}" for other in others]
        closing = "`mltrain doctor` has all the findings"
        closing += ", and its `--fix` prints a corrected spec." if first.edits else "."
        if is_readable:
            closing += " `--force` applies it as it is."
        raise Error(first.code, first.with_evidence, "\n".join([*hints, closing]))

    def print_plan(self) -> None:
        """Print what `--dry-run` shows, with the findings on standard error."""
        for finding in self.findings:
            print(
                f"{finding.severity.title()}: {finding.with_evidence} [{finding.code}]",
                file=sys.stderr,
            )
        companions = [] if self._is_local else [shown(each.root) for each in self.file.companions]
        documents = []
        for application in self.applications:
            documents += application.documents()
        print(as_yaml([*documents, *companions]), end="")

    def start(self) -> list[LiveRun | schedules.Schedule]:
        """Create the file's other objects, and then start each spec."""
        for application in self.applications:
            application.draft()  # whatever cannot run is refused before any is created
        by_namespace = {each.placement.namespace: each.placement for each in self.applications}
        for placement in by_namespace.values():
            placement.create_companions(dry_run=True)
        updated = []
        for placement in by_namespace.values():
            updated += placement.create_companions(dry_run=False)
        return [application.start(updated) for application in self.applications]

    def _place_companions(self) -> None:
        """Move the file's other objects to `--namespace`, or check that they are with a job."""
        job_namespaces = {application.namespace for application in self.applications}
        are_all_known = bool(job_namespaces) and "" not in job_namespaces
        for document in self.file.companions:
            namespace = document.root["metadata"]["namespace"]
            if self.options.namespace:
                namespace.set(self.options.namespace).apply(document.data)
            elif namespace and are_all_known and namespace.text not in job_namespaces:
                message = (
                    f"The {document.kind} is for `{namespace.text}`, where no job of the file runs."
                )
                hint = "Give both one namespace, or use `--namespace`."
                namespace.error("bad-reference", message, hint)


def _is_readable(spec: Spec) -> bool:
    """Tell whether a spec can be checked and run. `--set` may have given a field the wrong type."""
    if spec.job is None:
        return False
    return all(finding.code != "wrong-type" for finding in spec.job.findings)


def apply_again(
    original: LiveRun, parameters: Mapping[str, Any], title: str | None, notes: dict[str, Any]
) -> LiveRun:
    """Clone the run of a spec, by applying the spec that it has stored.

    `notes` has the options `description` and `tag`.
    """
    if original.parent:
        message = f"{original.name} is a part of a spec, and cannot run alone."
        raise Error("cannot-clone", message, f"Clone {original.parent.name}.")
    record = original.record
    plan = (record if original.started_here else handed_over.for_this_machine(record)).plan
    assert isinstance(plan, LocalPlan | KubernetesPlan)
    program = Bundle.read(original.folder.bundle_file).load_program(original.home.blobs)
    given = record.options | {
        "set": dict(parameters),
        **notes,
        "context": plan.target.context if isinstance(plan, KubernetesPlan) else None,
    }
    applying = SpecSubmission(
        program.objects,
        given,
        title=title,
        folder=Path(plan.workdir or Path.cwd()),
        label=original.name,
        cloned_from=original.name,
    )
    applying.refuse_errors(force=not parameters)
    [run] = applying.start()
    assert isinstance(run, LiveRun)
    return run
