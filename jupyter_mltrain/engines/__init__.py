"""Engines turn a spec into a plan, with no side effects, and then carry that plan out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from ..errors import Error
from ..runtime.bundle import Program
from ..runtime.wire import Event
from ..spec.job import JobSpec
from ..spec.options import Options
from ..spec.settings import Settings
from ..store.folder import Record, RunFolder
from ..store.home import Home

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


class Engine(Protocol):
    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Event]]:
        """What would be started, and the findings about it. Raises if it cannot be."""

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        """The documents that `--dry-run` prints. `contents` names what is in the bundle."""

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:
        """Begin any slow groundwork, while the bundle is being stored."""

    def submit(self, home: Home, folder: RunFolder, record: Record) -> None:
        """Do what cannot be left to the recorder, as this machine may be switched off."""

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution: ...

    def discard(self, home: Home, folder: RunFolder, record: Record) -> None:
        """Remove what a run that has ended still has outside its folder."""


def named(name: str) -> Engine:
    if name == "local":
        from .local.engine import LocalEngine

        return LocalEngine()
    from .cluster.engine import ClusterEngine

    return ClusterEngine()


def choose(options: Options, settings: Settings) -> Engine:
    is_given = options.engine != settings["engine"]  # a default may be meant for the cluster
    if options.on == "local" and is_given and options.engine != "local":
        message = f"`--engine {options.engine}` needs a cluster, and this run is local."
        raise Error("engine-unavailable", message, "Add `--on cluster`, or leave `--engine` out.")
    return named(options.on)
