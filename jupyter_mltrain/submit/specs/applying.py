"""From a spec that the user brings to a run."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...api.run import as_run
from ...backends.kubernetes.applied.placement import create_companions
from ...errors import Error
from ...manifests.arguments import shown
from ...manifests.document import Diagnosis, Severity
from ...manifests.fixing import as_yaml
from ...monitor.live import LiveRun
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
        for dry_run in (True, False):
            for cluster in {
                a.cluster.namespace: a.cluster for a in self.applications if a.cluster
            }.values():
                updated += create_companions(cluster, self.file.companions, dry_run=dry_run)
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
    given["context"] = record.plan.get("target", {}).get("context")
    folder = Path(record.plan.get("workdir") or Path.cwd())
    applying = Applying(
        objects, given, title=title, folder=folder, label=original.name, cloned_from=original.name
    )
    applying.refuse_errors(force=not parameters)
    [run] = applying.start()
    assert isinstance(run, LiveRun)
    return run


def apply(spec: Source, name: str | None = None, *, force: bool = False, **given: Any) -> Any:
    """Run a TFJob, PyTorchJob, TrainJob, Job, Experiment, Workflow or Submarine spec.

    `spec` is a file's path, its text or a dict. It is checked first, and refused if it cannot
    work, unless `force` is true. The result is its `Run`, at once: a `Schedule` for a
    CronWorkflow, and a list if the file holds several.

    The keywords are `on`, `namespace`, `context`, `engine`, `env`, `image`, `description`,
    `dry_run`, and `set`, as in `set={"epochs": 5, "spec.maxTrialCount": 3}`.
    """
    applying = Applying(spec, given, title=name)
    applying.refuse_errors(force=force)
    if applying.options.dry_run:
        applying.print_plan()
        return None
    made = [as_run(each) if isinstance(each, LiveRun) else each for each in applying.start()]
    return made if made[1:] else made[0]
