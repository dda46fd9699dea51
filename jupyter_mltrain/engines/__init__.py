"""Engines turn a spec into a plan, with no side effects, and then carry that plan out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from ..errors import Error
from ..runtime.wire import Event
from ..spec.job import JobSpec
from ..spec.options import Options
from ..spec.settings import Settings
from ..store.folder import Record, RunFolder
from ..store.home import Home

Plan = dict[str, Any]


class Execution(Protocol):
    """One run in one engine. A recorder that takes over makes a new one and replays the events."""

    def observe(self, event: Event) -> None:
        """Called with every recorded event, old and new."""

    def read(self) -> Iterator[tuple[str, bytes]]:
        """The next piece of each replica's output, which starts from its beginning."""

    def advance(self) -> Iterator[Event]:
        """Start what is due and notice what is lost. An event is recorded before this resumes.

        A `verdict` event ends the run.
        """

    def halt(self) -> None:
        """End every process. Output stays readable. Harmless when repeated."""

    def release(self) -> None:
        """Give back whatever the run still holds."""


class Engine(Protocol):
    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Event]]:
        """What would be started, and the findings about it. Raises if it cannot be."""

    def prepare(self, home: Home, plan: Plan, env: dict[str, str]) -> None:
        """Begin any slow groundwork, while the bundle is being stored."""

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution: ...


def named(name: str) -> Engine:
    if name != "local":
        raise Error(
            "engine-unavailable",
            f"This version has no engine `{name}`: it runs jobs on this machine only.",
            "Use `--on local`, and leave `--engine` out.",
        )
    from .local.engine import LocalEngine

    return LocalEngine()


def choose(options: Options) -> Engine:
    return named((options.engine or "local") if options.on == "local" else options.on)
