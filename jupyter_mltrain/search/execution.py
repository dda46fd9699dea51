"""Carries out a search. All that it knows is in its snapshot, so another recorder can go on."""

from __future__ import annotations

import functools
import itertools
import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..backends.runners import Execution, Proposal, TrialRunner
from ..errors import describe
from ..records import children
from ..records.children import ChildRun, Follower
from ..records.folder import Record, RunFolder
from ..records.snapshot import Snapshot
from ..records.trials import SearchSnapshot, Trial
from ..runtime import events
from ..runtime.events import Event, Finding, Outcome, Status
from ..views import wording
from . import ending, folders, importance, pruning, rows
from .sampling import Sampler

_EXTRA_FOLLOWED_TRIALS = 8  # beyond those that may run at once, to catch up with a backlog

# Starts to record a trial, given its folder and what makes its execution.
RecordTrial = Callable[[RunFolder, Callable[[Record], Execution]], ChildRun]


class SearchExecution:
    """Adds trials, keeps their rows up to date, and ends the search."""

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        state: SearchSnapshot,
        trial_runner: TrialRunner,
        follow: RecordTrial,
    ) -> None:
        def record_trial(trial: RunFolder) -> ChildRun:
            return follow(trial, functools.partial(trial_runner.execute, trial))

        self.outlives_recorder = trial_runner.outlives_recorder
        self._folder = folder
        self._record = record
        self._state = state
        self._search = state.search
        self._runner = trial_runner
        self._follower = Follower(folder.trial, record_trial)
        self._importance = importance.Estimator(state)
        self._sampler: Sampler | None = None
        self._early_ending: ending.Ending | None = None
        self._outcome: Outcome | None = None
        self._has_tried_every_point = False

    def observe(self, event: Event) -> None:
        if isinstance(event, events.OutcomeDecided) and self._outcome is None:
            self._outcome = event.outcome
        self._runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Iterator[Event]:
        yield from self._catch_up()
        if self._outcome or not self._runner.is_ready or self._folder.stop_file.exists():
            return
        if self._early_ending is None:
            self._early_ending = ending.early(self._state)
        if self._early_ending:
            self._stop_remaining_trials()
        elif not self._runner.proposes:
            yield from self._add_trials()
        end = None if self._state.active else self._ending()
        yield from self._importance.update(is_last=end is not None)
        if end:
            yield from end.events()

    def halt(self) -> Iterator[Event]:
        while not self._outcome and self._folder.path.exists():
            self._stop_remaining_trials()
            yield from self._catch_up()
            if self._runner.is_closed and not self._state.active:
                yield from self._importance.update(is_last=True)
                break
            time.sleep(children.POLL_SECONDS)
        if self._folder.path.exists():
            self._stop_remaining_trials()
        if not self.outlives_recorder:
            self._follower.wait()

    def release(self) -> None:
        self._runner.release(self._outcome)

    def _catch_up(self) -> Iterator[Event]:
        """Record what the trial runner and the trials have to tell."""
        yield from self._runner.advance()
        if self._runner.is_ready:
            for key, proposal in self._runner.proposals():
                if key not in self._state.trials:
                    yield from self._add_trial(key, proposal)
        self._follow_active_trials()
        yield from self._follower.poll(
            self._relay, self._give_up, outlives_recorder=self.outlives_recorder
        )
        blocking = self._blocking_findings()
        if blocking != self._state.blocking_findings:
            yield events.BlockingFindingsChanged(blocking)

    def _blocking_findings(self) -> list[Finding]:
        """Return those of the trial runner, and those of the first trial that is held up."""
        of_runner = self._runner.blocking_findings
        known_codes = {finding.code for finding in of_runner}
        of_trial: list[Finding] = next(filter(None, self._follower.blocking_findings.values()), [])
        return of_runner + [finding for finding in of_trial if finding.code not in known_codes]

    def _follow_active_trials(self) -> None:
        if self._runner.is_ready:
            most = self._search.parallel + _EXTRA_FOLLOWED_TRIALS
            for key in itertools.islice(self._state.active, most):
                self._follower.follow(key)

    def _relay(self, key: str, child: ChildRun) -> Iterator[Event]:
        """Bring a trial's row up to date, and then let the trial go or prune it, as is due."""
        trial = self._state.trials[key]
        with child.news() as run:
            if run is None:
                return
            changes = [
                *self._new_findings(trial, run),
                *rows.changes(trial, run, self._search.objective),
            ]
            blocking = [_about(trial, finding) for finding in run.blocking_findings]
            self._follower.blocking_findings[key] = blocking
        best_before = self._state.best
        yield from changes
        if trial.status.is_final:
            self._forget(trial)
            beaten = best_before if trial is self._state.best else trial
            if beaten:
                self._runner.note_beaten(beaten.key)
        elif self._should_prune(trial):
            self._follower.ask_to_stop(key, Status.PRUNED)

    def _should_prune(self, trial: Trial) -> bool:
        is_behind = self._sampler is not None and self._sampler.should_prune(trial)
        return is_behind and pruning.may_prune(trial, self._state)

    def _give_up(self, key: str, error: BaseException) -> Iterator[Event]:
        """Fail a trial whose recording has failed."""
        trial = self._state.trials[key]
        traceback.print_exception(error)
        shutil.rmtree(self._folder.trial(key).scratch, ignore_errors=True)  # so its replicas leave
        failure = children.lost(self._folder, getattr(error, "message", None) or describe(error))
        failed = replace(
            trial,
            status=Status.FAILED,
            reason=failure.message,
            failure=failure,
            finished=time.time(),
        )
        yield rows.state_event(failed)
        self._forget(trial)

    def _forget(self, trial: Trial) -> None:
        self._follower.forget(trial.key)
        if self._sampler:
            self._sampler.tell(trial)

    def _new_findings(self, trial: Trial, run: Snapshot) -> Iterator[Event]:
        """Pass a trial's findings on to the search. The first with each code stands for all."""
        known_codes = {finding.code for finding in self._state.findings}
        for finding in run.findings:
            if finding.code in known_codes or finding in run.blocking_findings:
                continue
            known_codes.add(finding.code)
            if wording.is_fatal(run, finding):
                message = wording.trial_failure(replace(trial, failure=run.failure))
                yield events.FindingAdded(replace(finding, message=message))
            else:
                yield events.FindingAdded(_about(trial, finding))

    def _add_trials(self) -> Iterator[Event]:
        """Choose points and start their trials, while there is room and budget."""
        state = self._state
        search = self._search
        while len(state.active) < search.parallel and len(state.trials) < search.trials:
            key = str(state.last_number + 1)
            point = self._ensure_sampler().ask(key)
            if point is None:
                self._has_tried_every_point = True
                return
            yield from self._add_trial(key, Proposal(point, self._runner.plan_for(key, point)))
            self._follow_active_trials()
        if search.early_stop:  # a recorder that takes over has to prune, even with nothing to ask
            self._ensure_sampler()

    def _add_trial(self, key: str, proposal: Proposal) -> Iterator[Event]:
        number = int(key) if proposal.is_numbered else self._state.last_number + 1
        folders.create(self._folder, self._record, key, proposal)
        yield events.TrialAdded(key, number, proposal.point)

    def _ensure_sampler(self) -> Sampler:
        if self._sampler is None:
            seed = self._search.seed
            if seed is None:
                seed = int(self._record.token[:7], 16)
            self._sampler = Sampler(self._search, seed, self._state.trials.values())
        return self._sampler

    def _ending(self) -> ending.Ending | None:
        """Return how the search ends, now that no trial runs, or None if more are to come."""
        if self._early_ending:
            return self._early_ending
        state = self._state
        has_budget = bool(self._record.options.get("trials"))
        if len(state.trials) >= self._search.trials and not self._search.is_foreign:
            return ending.after_last_trial(state, has_budget=has_budget)
        reported = self._runner.outcome  # by whatever proposes the trials
        if self._has_tried_every_point or (reported and reported.status is Status.SUCCEEDED):
            end = ending.after_last_trial(state, has_budget=has_budget)
            if reported:
                end.outcome = replace(end.outcome, finished=reported.finished)
            return end
        return ending.Ending(reported) if reported else None

    def _stop_remaining_trials(self) -> None:
        self._runner.close()
        for key in self._state.active:
            self._follower.ask_to_stop(key)


def _about(trial: Trial, finding: Finding) -> Finding:
    """Return a trial's finding as its search shows it."""
    return replace(finding, message=f"Trial {trial.number}: {finding.message}")
