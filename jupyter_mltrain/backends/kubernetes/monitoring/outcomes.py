"""Decides when a run is over, and why, from what its runtime reports and what its pods show."""

from __future__ import annotations

import importlib.metadata
import sys
from collections.abc import Set
from dataclasses import replace

from ....records.plans import KubernetesPlan
from ....runtime import failures
from ....runtime.events import Failure, Outcome, Status
from ..client.waiting import Timers
from .diagnosis import NODE_LOST
from .workload_state import Report

_GRACE_SECONDS = 2.0  # the runtime's outcome and the pods' states arrive by different routes
_NODE_SECONDS = 75.0  # Kubernetes may take a minute to give up a node that the replicas have missed
_QUEUE_CODES = ("queued", "suspended")  # a job that waits its turn is not stuck


class OutcomeDecider:
    """Decides the outcome of one job. With `may_give_up`, a job that never starts fails.

    `departed` holds the replicas that have said that they leave. The recorder adds to it.
    """

    def __init__(
        self, plan: KubernetesPlan, departed: Set[str] = frozenset(), *, may_give_up: bool
    ) -> None:
        self._plan = plan
        self._departed = departed
        self._may_give_up = may_give_up
        self._timers = Timers()

    def decide(self, report: Report, reported: Outcome | None) -> Outcome | None:
        """Return the outcome, or None while the job goes on. `reported` is the runtime's own."""
        if reported:
            if self._waits_for_cause(reported, report):
                return None
            return with_cause(reported, report)
        failure = _hopeless_failure(report) or self._start_failure(report)
        if failure:
            return with_cause(Outcome(failure), report)
        return self._outcome_from_pods(report)

    def _waits_for_cause(self, reported: Outcome, report: Report) -> bool:
        """Tell whether to wait, as the chief misses a peer a moment before Kubernetes says why."""
        failure = reported.failure
        if not failure or not (failure.is_unexplained or failure.needs_peer):
            return False
        loss = dict(report.losses).get(failure.replica) if failure.is_unexplained else None
        if loss and not loss.is_deleted:
            return False
        if self._may_have_lost_node(report, report.unended):
            return True
        is_unknown = failure.is_unexplained and not loss
        return is_unknown and not self._timers.held("cause", True, 2 * _GRACE_SECONDS)

    def _may_have_lost_node(self, report: Report, replicas: set[str]) -> bool:
        """Tell whether one of these replicas neither ends nor answers, with no word yet of why."""
        is_silent = bool((replicas & report.unended) - self._departed) and not report.stranded
        return is_silent and not self._timers.held("node", True, _NODE_SECONDS)

    def _start_failure(self, report: Report) -> Failure | None:
        """Return a failure if no replica has started in time. Any that has gives up by itself."""
        findings = report.blocking_findings
        is_held_up = bool(findings) or report.is_ignored
        is_queued = any(finding.code in _QUEUE_CODES for finding in findings)
        are_all_pending = all(state.status is Status.PENDING for state in report.replicas.values())
        is_stuck = is_held_up and not is_queued and are_all_pending
        timeout = self._plan.config.start_timeout
        if self._timers.held("stuck", is_stuck and self._may_give_up, timeout):
            return failures.never_started(list(report.replicas), timeout)
        return None

    def _outcome_from_pods(self, report: Report) -> Outcome | None:
        """Return a failure if the pods have ended and the runtime has reported nothing.

        It gives way to an outcome that is found in the store afterwards.
        """
        has_chief_succeeded = report.replicas[self._plan.chief.name].status is Status.SUCCEEDED
        has_ended = report.ended is not None or has_chief_succeeded
        is_lost = bool(report.losses) and not self._plan.config.retries
        if not self._timers.held("unreported", has_ended or is_lost, _GRACE_SECONDS):
            return None
        lacks_cause = bool(report.losses) and all(loss.is_consequence for _, loss in report.losses)
        if lacks_cause and self._may_have_lost_node(report, {self._plan.chief.name}):
            return None
        if report.losses or report.ended is Status.FAILED:
            return Outcome(report.failure(), report.ended_at)
        return Outcome(lost_results("it did not report an outcome"), report.ended_at)


def lost_results(why: str) -> Failure:
    """Return the failure of a job that has ended, but whose results are gone."""
    message = f"It has ended, but its results cannot be fetched: {why}."
    return Failure(
        "results-lost",
        message,
        "Next time, add `--store`, which keeps the results in a volume claim or in S3.",
    )


def is_unexplained(outcome: Outcome) -> bool:
    """Tell whether the chief knows only that a replica has gone, as when a job is stopped."""
    return outcome.failure is not None and outcome.failure.is_unexplained


def with_cause(outcome: Outcome, report: Report) -> Outcome:
    """Return the outcome with what only the cluster, or this machine, knows about its failure."""
    if not outcome.failure:
        return outcome
    return replace(outcome, failure=_explain(outcome.failure, report))


def _explain(failure: Failure, report: Report) -> Failure:
    # A chief that is cut off blames its peers, and may still reach the store to say so.
    if report.stranded and (failure.is_unexplained or failure.needs_peer):
        for name, problem in reversed(report.losses):
            if problem.code == NODE_LOST:
                return problem.as_failure(name)
    loss = dict(report.losses).get(failure.replica)
    if failure.is_unexplained and loss:
        return loss.as_failure(failure.replica)
    if failure.code == "start-timeout" and report.blocking_findings:
        # The first finding is made from the first problem.
        _, problem = report.problems()[0]
        message = f"{failure.message} {report.blocking_findings[0].message}"
        hint = f"{problem.advice} `--start-timeout` sets the wait."
        return replace(failure, message=message, hint=hint)
    if failure.module:
        hint = _how_to_install(failure.module, failure.python) or failure.hint
        return replace(failure, hint=hint)
    return failure


def _how_to_install(module: str, image_python: tuple[int, int] | None) -> str | None:
    """Return a hint that names the package with this module, if this machine has it."""
    top_level = module.partition(".")[0]
    packages = importlib.metadata.packages_distributions().get(top_level)
    if not packages:
        return None
    requirement = f"{packages[0]}=={importlib.metadata.version(packages[0])}"
    hint = f"Add `--pip {requirement}`, or use another `--image`."
    if image_python and image_python < sys.version_info[:2]:
        major, minor = image_python
        hint += f" Its Python {major}.{minor} may need an older version."
    return hint


def _hopeless_failure(report: Report) -> Failure | None:
    """Return the first problem that waiting cannot solve, as a failure."""
    for name, problem in report.problems():
        if problem.is_hopeless:
            return problem.as_failure(name)
    return None
