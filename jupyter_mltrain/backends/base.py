"""Engines turn a spec into a plan, with no side effects, and then carry that plan out."""

from __future__ import annotations

import abc
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..config.job import JobSpec
from ..config.options import ARGO, DIRECT, OPTUNA, Options
from ..config.settings import Settings
from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Finding
from ..runtime.bundle import Program
from ..runtime.event_stream import Event
from ..runtime.spaces import Point

Plan = dict[str, Any]


class Execution(Protocol):
    """One run in one engine. A recorder that takes over makes a new one and replays the events."""

    # Whether the run is better left to the next recorder than ended, if this one fails.
    outlives_recorder: bool

    def observe(self, event: Event) -> None:
        """Called with every recorded event, old and new."""

    def read(self) -> Iterator[tuple[str, bytes]]:
        """The next piece of each replica's output, which starts from its beginning."""

    def advance(self) -> Iterator[Event]:
        """Start what is due and notice what is lost. An event is recorded before this resumes.

        A `verdict` event ends the run.
        """

    def halt(self) -> Iterator[Event]:
        """End every process, saying what delays that. Output stays readable. Safe to repeat."""

    def release(self) -> None:
        """Give back whatever the run still holds."""


@dataclass
class Proposal:
    """A trial that is to be followed."""

    point: Point
    plan: Plan = field(default_factory=dict)  # where its plan differs from the search's
    time: float | None = None  # when it was made, if that was not now
    is_numbered: bool = True  # whether its key is its number


class TrialRunner(abc.ABC):
    """Where the trials of one search run."""

    outlives_recorder = False

    def __init__(self) -> None:
        self.is_ready = False  # for trials
        self.is_closed = False  # no more will start
        self.proposes = False  # something else chooses the points, and starts the trials
        self.outcome: Event | None = None  # that of whatever proposes, once it has named them all
        self.blocking_findings: list[Finding] = []

    @abc.abstractmethod
    def advance(self) -> Iterator[Event]: ...

    @abc.abstractmethod
    def execute(self, folder: RunFolder, record: Record) -> Execution:
        """Of a trial. It is called on that trial's thread."""

    def observe(self, event: Event) -> None:  # noqa: B027
        """Called with every recorded event of the search, old and new."""

    def plan_for(self, key: str, point: Point) -> Plan:
        """Where the plan of a trial that we start differs from the search's."""
        return {}

    def proposals(self) -> list[tuple[str, Proposal]]:
        """Those since the last call, oldest first, each with its key."""
        return []

    def spare(self, key: str) -> None:  # noqa: B027
        """A trial has ended, and will never be the best."""

    def close(self) -> None:
        """Called until `is_closed`."""
        self.is_closed = True

    def release(self, outcome: Event | None) -> None:  # noqa: B027
        """Give back whatever the search still holds."""


class NotStarted(Error):
    """A step was refused. Its code and words become the step's failure."""


class StepRunner:
    """Where the steps of one pipeline run. On this one, each is a run of its own engine."""

    def __init__(self, home: Home, *, outlives_recorder: bool) -> None:
        self._home, self.outlives_recorder = home, outlives_recorder
        self.is_ready = True  # for steps to be followed
        self.is_closed = False  # no more will start
        self.starts_steps = True  # or else something else does, and we only follow them
        self.outcome: Event | None = None  # that of a pipeline that something else made
        self.blocking_findings: list[Finding] = []

    def observe(self, event: Event) -> None:
        """Called with every recorded event of the pipeline, old and new."""

    def advance(self) -> Iterator[Event]:
        return iter(())

    def plan_for(self, key: str) -> Plan:
        """What is added to the plan of a step."""
        return {}

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        """Of a step. It is called on that step's thread, as is `host`."""
        return self._submitted(folder, record).execute(self._home, folder, record)

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        return self._submitted(folder, record).trial_runner(self._home, folder, record)

    def close(self) -> None:
        """Called until `is_closed`."""
        self.is_closed = True

    def release(self, outcome: Event | None) -> None:
        """Give back whatever the pipeline still holds."""

    def _submitted(self, folder: RunFolder, record: Record) -> Backend:
        engine = named(record.plan["engine"])
        while not folder.submitted_file.exists():
            try:
                engine.submit(self._home, folder, record)
                folder.mark_submitted()
                self.blocking_findings = []
            except Error as error:
                if error.code not in OUT_OF_TOUCH or folder.stop_file.exists():
                    raise NotStarted(error.code, error.message, error.hint) from None
                self.blocking_findings = [Finding(error.code, error.message, "It keeps trying.")]
                time.sleep(1)
        return engine


class Backend(Protocol):
    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Event]]:
        """What would be started, and the findings about it. Raises if it cannot be."""

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        """The documents that `--dry-run` prints. `contents` names what is in the bundle."""

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:
        """Begin any slow groundwork, while the bundle is being stored."""

    def submit(self, home: Home, folder: RunFolder, record: Record) -> None:
        """Do what cannot be left to the recorder, as this machine may be switched off."""

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution: ...

    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        """In place of `execute`, for a search."""

    def discard(self, home: Home, folder: RunFolder, record: Record) -> None:
        """Remove what a run that has ended still has outside its folder."""


def named(name: str) -> Backend:
    if name in ("local", DIRECT):  # a direct pipeline has nothing of its own on the cluster
        from .local.backend import LocalBackend

        return LocalBackend()
    from .kubernetes.backend import KubernetesBackend

    return KubernetesBackend()


def step_runner_for(home: Home, folder: RunFolder, record: Record) -> StepRunner:
    if record.plan["engine"] != ARGO:
        return StepRunner(home, outlives_recorder=record.plan["engine"] == DIRECT)
    from .kubernetes.argo import foreign, step_runner

    kind = foreign.ForeignStepRunner if record.plan.get("foreign") else step_runner.ArgoStepRunner
    return kind(home, folder, record)


def choose(options: Options, settings: Settings) -> Backend:
    is_given = options.engine != settings["engine"]  # a default may be meant for the cluster
    if options.on == "local" and is_given and options.engine not in ("local", OPTUNA, DIRECT):
        message = f"`--engine {options.engine}` needs a cluster, and this run is local."
        raise Error("engine-unavailable", message, "Add `--on cluster`, or leave `--engine` out.")
    return named(options.on)
