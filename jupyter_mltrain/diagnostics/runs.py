"""Why a run waits or has failed, from what its recorder sees and from its spec."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..backends import registry
from ..backends.base import RemoteBackend
from ..errors import Error, WaitTimeout
from ..manifests import checks
from ..manifests.arguments import shown
from ..manifests.document import Diagnosis, Document, Severity, by_severity
from ..manifests.fixing import as_yaml, fixed
from ..manifests.loading import SpecFile
from ..monitor.live import LiveRun
from ..recorder.scraping import as_the_code_printed
from ..records import logs
from ..records.snapshot import Snapshot
from ..records.steps import PipelineSnapshot
from ..records.trials import SearchSnapshot
from ..runtime.bundle import Bundle
from ..runtime.events import Finding, Status
from ..runtime.masking import MASK
from ..views import wording
from .report import Report

_PASSING = ("queued", "suspended", "claim-pending")
_HARMLESS = (
    "repaired",
    "left-out",
    "fallback",
    "renamed",
    "updated",
    "goal-reached",
    "space-covered",
    "ignored-locally",
)
_QUIET_SECONDS, _LOG_LINES = 600, 2000


def examine(run: LiveRun) -> Report:
    state = _settled(run)
    telling = _telling(run)
    with run.lock:
        findings = [_graded(finding, state, telling) for finding in state.findings]
        findings += _of_its_silence(run, state)
    tail = logs.page(telling.folder.log_file(telling.snapshot().chief.name), _LOG_LINES)[0]
    file = _spec_of(run.parent or run, as_printed("\n".join(tail)))
    for own in file.findings if file else ():
        twins = [finding for finding in findings if own.message in finding.message]
        if own.code != "repaired":
            findings = [*(f for f in findings if f not in twins), own]
        if own.severity is Severity.ERROR and state.status is Status.SUCCEEDED:
            own.severity = Severity.WARNING  # it has worked all the same
    findings = by_severity(findings)
    return Report(f"{run.name} ({state.status})", findings, lambda: _fixed(file) if file else None)


def _fixed(file: SpecFile) -> str:
    text = fixed(file)
    return f"# Put each credential back in place of {MASK}.\n" * (MASK in text) + text


def as_printed(log: str) -> str:
    lines = map(as_the_code_printed, logs.as_left_on_screen(log).split("\n"))
    return "\n".join(line for line in lines if line is not None)


def _settled(run: LiveRun) -> Snapshot:
    """A recorder that has only just started needs a while to tell what lasts from what passes."""
    plans = [run.record.plan, *(step.work.plan for step in run.record.steps)]
    patience = max(registry.of_plan(plan).settling_seconds for plan in plans)
    with contextlib.suppress(WaitTimeout):
        for state in run.follow(patience):
            if state.blocking_findings:
                break
    return run.snapshot()


def _telling(run: LiveRun) -> LiveRun:
    """The trial or the step whose log says most."""
    state = run.snapshot()
    if isinstance(state, PipelineSnapshot):
        failed = [node for node in state.nodes.values() if node.failure and node.has_run]
        return _telling(run.step(failed[0].key)) if failed else run
    if isinstance(state, SearchSnapshot) and state.failures:
        return run.trial(next(iter(state.failures.values())).key)
    return run.telling_run()


def _graded(finding: Finding, state: Snapshot, telling: LiveRun) -> Diagnosis:
    told, severity = (
        telling.snapshot(),
        Severity.NOTE if finding.code in _HARMLESS else Severity.WARNING,
    )
    evidence = ""
    if finding in state.blocking_findings:
        severity = Severity.WARNING if finding.code in _PASSING else Severity.ERROR
        waiting = (r for r in told.replicas if r.reason and r.status is Status.PENDING)
        evidence = next((f"{r.name} is Pending: {r.reason}" for r in waiting), "")
        evidence = (
            evidence
            or f"{state.name} has been {state.status} for {wording.duration(state.elapsed)}"
        )
    elif told.failure and told.failure.code == finding.code:
        is_going_well = getattr(state, "best", None) or state.status is Status.SUCCEEDED
        severity = Severity.WARNING if is_going_well else Severity.ERROR
    if wording.is_fatal(state, finding):
        severity = Severity.ERROR
    if not evidence and (
        severity is Severity.ERROR or (told.failure and told.failure.code == finding.code)
    ):
        replica = wording.most_telling_replica(told).name
        lines = as_printed("\n".join(logs.page(telling.folder.log_file(replica), 20)[0])).strip()
        last = lines.rpartition("\n")[2][:300]
        evidence = f"{telling.name}, {replica}'s last line: {last}" if last else ""
    return Diagnosis(severity, finding.code, finding.message, finding.hint, evidence)


def _of_its_silence(run: LiveRun, state: Snapshot) -> Iterator[Diagnosis]:
    if state.status.is_final or state.blocking_findings:
        return
    written = [*run.folder.path.rglob("logs/*.log"), run.folder.events_file]
    quiet = time.time() - max(path.stat().st_mtime for path in written)
    if state.status is Status.PENDING:
        reason = state.reason or state.chief.reason or "It has not started yet"
        yield Diagnosis(Severity.NOTE, "waiting", f"{reason}.", "", state.name)
    elif quiet > _QUIET_SECONDS:
        message = f"It has printed nothing for {wording.duration(quiet)}."
        hint = "It may wait for a peer or for data, or buffer its output: set PYTHONUNBUFFERED=1."
        yield Diagnosis(Severity.WARNING, "silent", message, hint, state.name)


def _spec_of(run: LiveRun, log: str) -> SpecFile | None:
    """As the cluster has it, or as it was applied. A cell's run has none but our own."""
    plan, objects, context = run.record.plan, list[Any](), checks.Context(log=log)
    backend = registry.of_plan(plan)
    if plan.foreign and isinstance(backend, RemoteBackend):
        with contextlib.suppress(Error):
            objects = [backend.fetch_spec(plan, context)]
    if plan.applied and run.trusted and not any(objects):
        objects = Bundle.read(run.folder.bundle_file).load_program(run.home.blobs).objects
        context.has_katib = context.has_operator = bool(plan.foreign)
    if not any(objects):
        return None
    file = SpecFile(as_yaml([shown(Document(each).root) for each in objects]), run.name, Path.cwd())
    context.companions = file.companions
    for spec in file.specs:
        spec.written.has_lines = False
        if spec in file.runnable and spec.job:
            checks.check(spec.job, context)
    return file
