"""Says why a run waits or has failed, from what its recorder sees and from its spec."""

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
from ..tracking import outbox
from ..views import wording
from .report import Report

# The codes of blocking findings that usually pass by themselves.
_TRANSIENT = ("queued", "suspended", "claim-pending")
# The codes of findings that are only for information.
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
_QUIET_SECONDS = 600
_LOG_LINES = 2000


def examine(run: LiveRun) -> Report:
    """Return the report on a run."""
    state = _wait_until_settled(run)
    part = _part_to_examine(run)
    with run.lock:
        findings = [_diagnose(finding, state, part) for finding in state.findings]
        findings += _diagnose_silence(run, state)
        findings += [_diagnose(problem, state, part) for problem in outbox.problems(run.folder)]
    log = _log_tail(part, part.snapshot().chief.name, _LOG_LINES)
    file = _checked_spec(run.parent or run, log)
    subject = f"{run.name} ({state.status})"
    if file is None:
        return Report(subject, by_severity(findings))
    for spec_finding in file.findings:
        if spec_finding.code != "repaired":  # it replaces the run's findings that quote it
            findings = [each for each in findings if spec_finding.message not in each.message]
            findings.append(spec_finding)
        if spec_finding.severity is Severity.ERROR and state.status is Status.SUCCEEDED:
            spec_finding.severity = Severity.WARNING  # it has worked all the same
    return Report(subject, by_severity(findings), fix=lambda: _fixed_text(file))


def as_printed(log: str) -> str:
    """Return a log as the code printed it and a screen would show it."""
    lines = map(as_the_code_printed, logs.as_left_on_screen(log).split("\n"))
    return "\n".join(line for line in lines if line is not None)


def _log_tail(run: LiveRun, replica: str, count: int) -> str:
    lines, _ = logs.page(run.folder.log_file(replica), count)
    return as_printed("\n".join(lines))


def _fixed_text(file: SpecFile) -> str:
    text = fixed(file)
    if MASK in text:
        return f"# Put each credential back in place of {MASK}.\n{text}"
    return text


def _wait_until_settled(run: LiveRun) -> Snapshot:
    """Return the run's state, once a new recorder has had time to tell a lasting problem."""
    plans = [run.record.plan, *(step.work.plan for step in run.record.steps)]
    timeout = max(registry.of_plan(plan).settling_seconds for plan in plans)
    with contextlib.suppress(WaitTimeout):
        for state in run.follow(timeout):
            if state.blocking_findings:
                break
    return run.snapshot()


def _part_to_examine(run: LiveRun) -> LiveRun:
    """Return the trial or the step whose log says most, or else the run itself."""
    state = run.snapshot()
    if isinstance(state, PipelineSnapshot):
        failed = [node for node in state.nodes.values() if node.failure and node.has_run]
        return _part_to_examine(run.step(failed[0].key)) if failed else run
    if isinstance(state, SearchSnapshot) and state.failures:
        first_failed = next(iter(state.failures.values()))
        return run.trial(first_failed.key)
    return run.representative_run()


def _diagnose(finding: Finding, state: Snapshot, part: LiveRun) -> Diagnosis:
    """Give one of a run's findings a severity, and evidence from `part`."""
    part_state = part.snapshot()
    part_failed_so = part_state.failure is not None and part_state.failure.code == finding.code
    severity = _severity(finding, state, part_failed_so=part_failed_so)
    if finding in state.blocking_findings:
        evidence = _evidence_of_waiting(state, part_state)
    elif severity is Severity.ERROR or part_failed_so:
        evidence = _evidence_from_log(part, wording.replica_to_show(part_state).name)
    else:
        evidence = ""
    return Diagnosis(severity, finding.code, finding.message, finding.hint, evidence)


def _severity(finding: Finding, state: Snapshot, *, part_failed_so: bool) -> Severity:
    """Grade a finding. With `part_failed_so`, the part that is examined failed with its code."""
    if wording.is_fatal(state, finding):
        return Severity.ERROR
    if finding in state.blocking_findings:
        return Severity.WARNING if finding.code in _TRANSIENT else Severity.ERROR
    if part_failed_so:
        has_best_trial = isinstance(state, SearchSnapshot) and state.best is not None
        is_going_well = has_best_trial or state.status is Status.SUCCEEDED
        return Severity.WARNING if is_going_well else Severity.ERROR
    return Severity.NOTE if finding.code in _HARMLESS else Severity.WARNING


def _evidence_of_waiting(state: Snapshot, part_state: Snapshot) -> str:
    for replica in part_state.replicas:
        if replica.reason and replica.status is Status.PENDING:
            return f"{replica.name} is Pending: {replica.reason}"
    return f"{state.name} has been {state.status} for {wording.duration(state.elapsed)}"


def _evidence_from_log(run: LiveRun, replica: str) -> str:
    last_line = _log_tail(run, replica, 20).strip().rpartition("\n")[2]
    return f"{run.name}, {replica}'s last line: {last_line[:300]}" if last_line else ""


def _diagnose_silence(run: LiveRun, state: Snapshot) -> Iterator[Diagnosis]:
    """Tell of a run that has not started, or has long been quiet, with no finding to say why."""
    if state.status.is_final or state.blocking_findings:
        return
    files = [*run.folder.path.rglob("logs/*.log"), run.folder.events_file]
    quiet_seconds = time.time() - max(path.stat().st_mtime for path in files)
    if state.status is Status.PENDING:
        reason = state.reason or state.chief.reason or "It has not started yet"
        yield Diagnosis(Severity.NOTE, "waiting", f"{reason}.", "", state.name)
    elif quiet_seconds > _QUIET_SECONDS:
        message = f"It has printed nothing for {wording.duration(quiet_seconds)}."
        hint = "It may wait for a peer or for data, or buffer its output: set PYTHONUNBUFFERED=1."
        yield Diagnosis(Severity.WARNING, "silent", message, hint, state.name)


def _checked_spec(run: LiveRun, log: str) -> SpecFile | None:
    """Return the run's spec with its findings, or None for a run that was not made from one."""
    context = checks.Context(log=log)
    objects = _spec_objects(run, context)
    if not any(objects):
        return None
    text = as_yaml([shown(Document(each).root) for each in objects])
    file = SpecFile(text, run.name, Path.cwd())
    context.companions = file.companions
    for spec in file.specs:
        spec.written.has_lines = False
        if spec in file.runnable and spec.job:
            checks.check(spec.job, context)
    return file


def _spec_objects(run: LiveRun, context: checks.Context) -> list[Any]:
    """Return the spec as the cluster has it, or else as it was applied, and fill in `context`."""
    plan = run.record.plan
    backend = registry.of_plan(plan)
    objects: list[Any] = []
    if plan.foreign and isinstance(backend, RemoteBackend):
        with contextlib.suppress(Error):
            objects = [backend.fetch_spec(plan, context)]
    if plan.applied and run.trusted and not any(objects):
        objects = Bundle.read(run.folder.bundle_file).load_program(run.home.blobs).objects
        context.has_katib = bool(plan.foreign)
        context.has_operator = bool(plan.foreign)
    return objects
