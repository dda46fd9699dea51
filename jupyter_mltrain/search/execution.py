"""Carries out a search. All that it knows is in its snapshot, so another recorder can go on."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

from ..backends.runners import Execution, Proposal, TrialRunner
from ..errors import describe
from ..records.folder import Record, RunFolder
from ..records.snapshot import Failure, Finding, Snapshot, Status
from ..records.trials import SearchSnapshot, Trial
from ..runtime import event_stream
from ..views import wording
from . import ending, folders, importance, rows
from .following import Followed
from .sampling import Sampler

_CATCHING_UP = 8  # trials that are followed besides those that may run at once
_IMPORTANCE_GROWTH, _IMPORTANCE_SECONDS = 1.25, 10


Follow = Callable[[RunFolder, Callable[[Record], Execution]], Followed]


class SearchExecution:
    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        state: SearchSnapshot,
        trial_runner: TrialRunner,
        follow: Follow,
    ) -> None:
        self._folder, self._record, self._state, self._search = folder, record, state, state.search
        self._trial_runner, self._follow = trial_runner, follow
        self.outlives_recorder = trial_runner.outlives_recorder
        self._followed: dict[str, Followed] = {}
        self._blocking_findings: dict[str, list[Finding]] = {}  # by trial
        self._sampler: Sampler | None = None
        self._last_events: list[event_stream.Event] | None = None
        self._outcome: event_stream.Event | None = None
        self._is_exhausted, self._weighed, self._weighed_at = False, 0, time.monotonic()

    def observe(self, event: event_stream.Event) -> None:
        if event["type"] == "verdict":
            self._outcome = self._outcome or event
        self._trial_runner.observe(event)

    def read(self) -> Iterator[tuple[str, bytes]]:
        return iter(())

    def advance(self) -> Iterator[event_stream.Event]:
        yield from self._tend()
        if self._outcome or not self._trial_runner.is_ready or self._folder.stop_file.exists():
            return
        self._last_events = self._last_events or ending.early(self._state)
        if self._last_events:
            self._stop_the_rest()
        elif not self._trial_runner.proposes:
            yield from self._add_trials()
        if not self._state.active and (last_events := self._last_events or self._ending()):
            yield from self._weigh(is_last=True)
            yield from last_events
        else:
            yield from self._weigh(is_last=False)

    def halt(self) -> Iterator[event_stream.Event]:
        while not self._outcome and self._folder.path.exists():
            self._stop_the_rest()
            yield from self._tend()
            if self._trial_runner.is_closed and not self._state.active:
                yield from self._weigh(is_last=True)
                break
            time.sleep(0.02)
        if self._folder.path.exists():
            self._stop_the_rest()
        while not (self.outlives_recorder or all(t.is_done for t in self._followed.values())):
            time.sleep(0.02)

    def release(self) -> None:
        self._trial_runner.release(self._outcome)

    def _tend(self) -> Iterator[event_stream.Event]:
        yield from self._trial_runner.advance()
        for key, proposal in self._trial_runner.proposals() if self._trial_runner.is_ready else ():
            if key not in self._state.trials:
                yield from self._add(key, proposal)
        self._start_following()
        for key, followed in list(self._followed.items()):
            if (error := followed.error) is None:
                yield from self._relay(self._state.trials[key], followed)
            elif self.outlives_recorder and getattr(error, "code", "") != "damaged-run":
                raise error  # the next recorder may do better
            else:
                yield from self._give_up(self._state.trials[key], error)
        of_a_trial = next(filter(None, self._blocking_findings.values()), [])
        known = {finding.code for finding in self._trial_runner.blocking_findings}
        found = [
            *self._trial_runner.blocking_findings,
            *(f for f in of_a_trial if f.code not in known),
        ]
        if found != self._state.blocking_findings:
            yield event_stream.event("obstacles", findings=[asdict(finding) for finding in found])

    def _start_following(self) -> None:
        most = self._search.parallel + _CATCHING_UP
        for key in itertools.islice(self._state.active, most * self._trial_runner.is_ready):
            if key not in self._followed:
                folder = self._folder.trial(key)
                execute = functools.partial(self._trial_runner.execute, folder)
                self._followed[key] = self._follow(folder, execute)

    def _relay(self, trial: Trial, followed: Followed) -> Iterator[event_stream.Event]:
        with followed.news() as run:
            if run is None:
                return
            events = [
                *self._findings(trial, run),
                *rows.changes(trial, run, self._search.objective),
            ]
            self._blocking_findings[trial.key] = [
                _about(trial, finding) for finding in run.blocking_findings
            ]
        best_before = self._state.best
        yield from events
        if trial.status.is_final:
            self._forget(trial)
            if beaten := best_before if trial is self._state.best else trial:
                self._trial_runner.spare(beaten.key)
        elif (
            self._sampler
            and self._sampler.should_prune(trial)
            and not self._is_chief_replica(trial)
        ):
            self._ask_to_stop(trial.key, Status.PRUNED)

    def _is_chief_replica(self, trial: Trial) -> bool:
        """A pruner goes by the latest value, and `--score best` by the best."""
        best = self._state.best
        return best is None or self._state.cost(trial)[1] < self._state.cost(best)[1]

    def _give_up(self, trial: Trial, error: BaseException) -> Iterator[event_stream.Event]:
        traceback.print_exception(error)
        shutil.rmtree(self._folder.trial(trial.key).scratch, ignore_errors=True)  # replicas leave
        message = f"It could not be followed: {getattr(error, 'message', None) or describe(error)}"
        failure = Failure("recorder-failed", message, f"See {self._folder.recorder_log}.")
        lost = replace(trial, status=Status.FAILED, reason=message, failure=failure)
        yield rows.state_event(replace(lost, finished=time.time()))
        self._forget(trial)

    def _forget(self, trial: Trial) -> None:
        self._followed.pop(trial.key, None)
        self._blocking_findings.pop(trial.key, None)
        if self._sampler:
            self._sampler.tell(trial)

    def _findings(self, trial: Trial, run: Snapshot) -> Iterator[event_stream.Event]:
        """The first of each kind stands for all."""
        known = {finding.code for finding in self._state.findings}
        for finding in run.findings:
            if finding.code not in known and finding not in run.blocking_findings:
                known.add(finding.code)
                if wording.is_fatal(run, finding):
                    message = wording.trial_failure(replace(trial, failure=run.failure))
                    yield event_stream.event("finding", **asdict(finding) | {"message": message})
                else:
                    yield event_stream.event("finding", **asdict(_about(trial, finding)))

    def _add_trials(self) -> Iterator[event_stream.Event]:
        state, search = self._state, self._search
        while len(state.active) < search.parallel and len(state.trials) < search.trials:
            self._sampler = self._sampler or Sampler(search, self._seed, state.trials.values())
            key = str(state.last_number + 1)
            if (point := self._sampler.ask(key)) is None:
                self._is_exhausted = True
                return
            yield from self._add(key, Proposal(point, self._trial_runner.plan_for(key, point)))
            self._start_following()
        if search.early_stop:  # a recorder that takes over may have nothing to ask for
            self._sampler = self._sampler or Sampler(search, self._seed, state.trials.values())

    def _add(self, key: str, proposal: Proposal) -> Iterator[event_stream.Event]:
        number = int(key) if proposal.is_numbered else self._state.last_number + 1
        folders.create(self._folder, self._record, key, proposal)
        yield event_stream.event("trial", key=key, number=number, params=proposal.point)

    @property
    def _seed(self) -> int:
        seed = self._search.seed
        return int(self._record.token[:7], 16) if seed is None else seed

    def _ending(self) -> list[event_stream.Event] | None:
        """Asked when no trial runs."""
        state, outcome = self._state, self._trial_runner.outcome
        has_budget = bool(self._record.options.get("trials"))
        if len(state.trials) >= self._search.trials and not self._search.is_foreign:
            return ending.after_last_trial(state, has_budget=has_budget)
        if self._is_exhausted or (outcome and Status.of_outcome(outcome) is Status.SUCCEEDED):
            *notes, own = ending.after_last_trial(state, has_budget=has_budget)
            return [*notes, own | {"finished": outcome and outcome.get("finished")}]
        return [outcome] if outcome else None

    def _stop_the_rest(self) -> None:
        self._trial_runner.close()
        for key in self._state.active:
            self._ask_to_stop(key, Status.STOPPED)

    def _ask_to_stop(self, key: str, how: Status) -> None:
        folder = self._folder.trial(key)
        with contextlib.suppress(FileNotFoundError):  # the search has been deleted
            if not folder.stop_file.exists():
                folder.ask_to_stop(how)

    def _weigh(self, *, is_last: bool) -> Iterator[event_stream.Event]:
        """Ever more rarely, so that its cost stays in proportion."""
        count, now = self._state.counts[Status.SUCCEEDED], time.monotonic()
        is_due = (
            count > self._weighed * _IMPORTANCE_GROWTH
            and now > self._weighed_at + _IMPORTANCE_SECONDS
        )
        if is_due or (is_last and count > self._weighed):
            self._weighed, self._weighed_at = count, now
            with contextlib.suppress(ValueError, ArithmeticError):  # no reason to end a search
                if shares := importance.shares(self._state):
                    yield event_stream.event("importance", shares=shares)


def _about(trial: Trial, finding: Finding) -> Finding:
    return replace(finding, message=f"Trial {trial.number}: {finding.message}")
