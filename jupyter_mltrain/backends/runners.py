"""What a back end gives the recorder to carry out a job, a search or a pipeline."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ..errors import Error
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.plans import Plan
from ..runtime.events import Event, Finding, Outcome
from ..runtime.spaces import Point


class Execution(Protocol):
    """One run on a back end. A recorder that takes over makes a new one and replays the events."""

    # Whether the run is better left to the next recorder than ended, if this one fails.
    outlives_recorder: bool

    def observe(self, event: Event) -> None:
        """Take note of a recorded event. It is called with every one, old and new."""

    def read(self) -> Iterator[tuple[str, bytes]]:
        """Yield the next piece of each replica's output, which starts from its beginning."""

    def advance(self) -> Iterator[Event]:
        """Start what is due and notice what is lost. An event is recorded before this resumes.

        `OutcomeDecided` ends the run.
        """

    def halt(self) -> Iterator[Event]:
        """End every process, saying what delays that. Output stays readable. Safe to repeat."""

    def release(self) -> None:
        """Give back whatever the run still holds."""


@dataclass
class Proposal:
    """A trial that is to be followed."""

    point: Point
    plan: Plan | None = None  # the search's plan as it is for this trial; None if it is the same
    time: float | None = None  # when it was made, if that was not now
    is_numbered: bool = True  # whether its key is its number


class TrialRunner(abc.ABC):
    """Runs the trials of one search."""

    outlives_recorder = False

    def __init__(self) -> None:
        self.is_ready = False  # for trials
        self.is_closed = False  # no more will start
        self.proposes = False  # something else chooses the points, and starts the trials
        self.outcome: Outcome | None = None  # that of whatever proposes, once it has named them all
        self.blocking_findings: list[Finding] = []

    @abc.abstractmethod
    def advance(self) -> Iterator[Event]:
        """Set up what the trials need, and notice what has become of it."""

    @abc.abstractmethod
    def execute(self, folder: RunFolder, record: Record) -> Execution:
        """Start or follow one trial, and return its execution. It is called on its thread."""

    def observe(self, event: Event) -> None:  # noqa: B027
        """Take note of a recorded event of the search. It is called with every one, old and new."""

    def plan_for(self, key: str, point: Point) -> Plan | None:
        """Return the search's plan as it is for a trial that we start, or None if it is alike."""
        return None

    def proposals(self) -> list[tuple[str, Proposal]]:
        """Return the trials proposed since the last call, oldest first, each with its key."""
        return []

    def note_beaten(self, key: str) -> None:  # noqa: B027
        """Take note that a trial has ended, and will never be the best."""

    def close(self) -> None:
        """Let no more trials start. It is called again and again until `is_closed`."""
        self.is_closed = True

    def release(self, outcome: Outcome | None) -> None:  # noqa: B027
        """Give back whatever the search still holds."""


class NotStarted(Error):
    """A step was refused. Its code and words become the step's failure."""


class StepRunner(abc.ABC):
    """Runs the steps of one pipeline."""

    def __init__(self, home: Home, *, outlives_recorder: bool) -> None:
        self._home = home
        self.outlives_recorder = outlives_recorder
        self.is_ready = True  # for steps to be followed
        self.is_closed = False  # no more will start
        self.starts_steps = True  # or else something else does, and we only follow them
        self.outcome: Outcome | None = None  # that of a pipeline that something else made
        self.blocking_findings: list[Finding] = []

    def observe(self, event: Event) -> None:  # noqa: B027
        """Take note of a recorded event of the pipeline. It gets every one, old and new."""

    def advance(self) -> Iterator[Event]:
        """Set up what the steps need, and notice what has become of it."""
        return iter(())

    def plan_for(self, key: str, plan: Plan) -> Plan:
        """Return a step's plan with what this runner has to add to it."""
        return plan

    @abc.abstractmethod
    def execute(self, folder: RunFolder, record: Record) -> Execution:
        """Start or follow one step, and return its execution. It is called on the step's thread."""

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        """Take the place of `execute` for a step that is a search, where steps can be searches."""
        raise NotImplementedError

    def close(self) -> None:
        """Let no more steps start. It is called again and again until `is_closed`."""
        self.is_closed = True

    def release(self, outcome: Outcome | None) -> None:  # noqa: B027
        """Give back whatever the pipeline still holds."""
