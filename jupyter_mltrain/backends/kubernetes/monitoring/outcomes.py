"""When a run is over, and why, from the runtime's own account and from its pods."""

from __future__ import annotations

import importlib.metadata
import sys
from dataclasses import replace

from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import failures
from ....runtime.events import Failure, Outcome, Status
from ..client.waiting import Timers
from .workload_state import FILE_SERVER, Report, as_failure

_LAST_WORD_SECONDS = 2.0  # the two accounts arrive by different roads
_WAITS_ITS_TURN = ("queued", "suspended")


class OutcomeDecider:
    def __init__(self, plan: KubernetesPlan, *, may_give_up: bool) -> None:
        self._plan, self._may_give_up, self._timers = plan, may_give_up, Timers()

    def decide(self, report: Report, heard: Outcome | None) -> Outcome | None:
        """None while it goes on."""
        if heard:
            # The leader knows that a peer has gone a moment before Kubernetes says why.
            lacks_cause = (
                is_vague(heard)
                and heard.failure
                and heard.failure.replica not in dict(report.losses)
            )
            is_settled = not lacks_cause or self._timers.held("cause", True, 2 * _LAST_WORD_SECONDS)
            return sharpened(heard, report) if is_settled else None
        if failure := _hopeless(report) or self._never_starts(report):
            return sharpened(Outcome(failure), report)
        has_ended = (
            report.ended or report.replicas[self._plan.chief.name].status is Status.SUCCEEDED
        )
        is_lost = report.losses and not self._plan.config.retries
        if self._timers.held("last word", has_ended or is_lost, _LAST_WORD_SECONDS):
            # Either gives way to an outcome in the depot.
            is_clean = not report.losses and report.ended is not Status.FAILED
            failure = lost_results("it left no word") if is_clean else report.failure()
            return Outcome(failure, report.ended_at)
        return None

    def _never_starts(self, report: Report) -> Failure | None:
        """Replicas that have started give up by themselves. This is for when none has."""
        codes = [finding.code for finding in report.blocking_findings]
        is_stuck = (codes or report.is_ignored) and not set(codes) & set(_WAITS_ITS_TURN)
        is_stuck = is_stuck and all(s.status is Status.PENDING for s in report.replicas.values())
        if self._timers.held(
            "stuck", is_stuck and self._may_give_up, self._plan.config.start_timeout
        ):
            return failures.never_started(list(report.replicas), self._plan.config.start_timeout)
        return None


def lost_results(why: str) -> Failure:
    message = f"It has ended, but its results cannot be fetched: {why}."
    return Failure("results-lost", message, "With `--store`, results are kept.")


def is_vague(outcome: Outcome) -> bool:
    """All that the leader knows is that a replica has gone, as they do when a job is stopped."""
    return outcome.failure is not None and outcome.failure.is_unexplained


def sharpened(outcome: Outcome, report: Report) -> Outcome:
    """With what only the cluster, or only this machine, knows."""
    failure = outcome.failure
    if not failure:
        return outcome
    if is_vague(outcome) and (problem := dict(report.losses).get(failure.replica)):
        failure = as_failure(failure.replica, problem)
    elif failure.code == "start-timeout" and report.blocking_findings:
        cause = report.blocking_findings[0]
        hint = f"{cause.hint.partition(': ')[0].rstrip('.')}. `--start-timeout` sets the wait."
        failure = replace(failure, message=f"{failure.message} {cause.message}", hint=hint)
    elif failure.module:
        failure = replace(failure, hint=_how_to_install(failure) or failure.hint)
    return replace(outcome, failure=failure)


def _how_to_install(failure: Failure) -> str | None:
    packages = importlib.metadata.packages_distributions().get((failure.module or "").split(".")[0])
    if not packages:
        return None
    requirement = f"{packages[0]}=={importlib.metadata.version(packages[0])}"
    hint = f"Add `--pip {requirement}`, or use another `--image`."
    if failure.python and failure.python < sys.version_info[:2]:
        hint += " Its Python {}.{} may need an older version.".format(*failure.python)
    return hint


def _hopeless(report: Report) -> Failure | None:
    for name, state in [*report.replicas.items(), (FILE_SERVER, report.file_server)]:
        if state and state.problem and state.problem.is_hopeless:
            return as_failure(name, state.problem)
    return None
