"""The part of the interface of a back end that runs the specs that users bring."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.options import Options
from ..config.search import Search
from ..config.settings import Settings
from ..records.folder import Record
from ..records.plans import Plan
from ..runtime.bundle import Program
from ..runtime.events import Finding

if TYPE_CHECKING:  # the run of a cell has no use for these
    from ..manifests.checks import Context
    from ..manifests.document import Document


@dataclass
class SpecRequest:
    """What the user gave together with a spec."""

    options: Options
    settings: Settings
    engine: str | None  # only if it was given outright: a default is meant for cells
    folder: Path
    companions: list[Document]  # the other objects of its file
    is_examined: bool  # if so, it is held to what its own operator needs, wherever it goes


@dataclass
class SpecPlan:
    """How a spec is to run."""

    plan: Plan
    left_out: list[str]  # what the spec asks for and will not get
    commands: dict[str, Any] | None = None  # for our runtime, if that runs them
    findings: list[Finding] = field(default_factory=list)


class Placement(abc.ABC):
    """One spec on one back end."""

    where: str  # begins the sentence that says what is left out
    namespace: str | None = None  # that of the cluster, if one has answered
    is_as_it_is = False  # whether its own operator runs it

    @abc.abstractmethod
    def check(self, context: Context) -> None:
        """Add what is wrong with the spec to its document."""

    @abc.abstractmethod
    def plan(self, name: str, search: Search | None, left_out: list[str]) -> SpecPlan:
        """Plan its run.

        `search` is set if we choose the points, and `left_out` then names what only Katib supports.
        """

    @abc.abstractmethod
    def describe(self, record: Record, program: Program) -> list[Any]:
        """Return the documents that `--dry-run` prints."""

    def create_companions(self, *, dry_run: bool) -> list[str]:
        """Create the other objects of its file. Return those that were there, and have changed."""
        return []

    def create(self) -> dict[str, Any] | None:
        """Hand the spec to its operator, and return the object. Return None if we are to run it."""
        return None

    def record_of(self, draft: Record, created: dict[str, Any]) -> Record:
        """Return the record of the run or the schedule that follows what `create` has returned."""
        return draft
