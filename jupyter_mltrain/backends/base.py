"""The interface of a back end. The layers above use nothing else of one."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ..config.cron import Cron
from ..config.job import JobSpec
from ..config.options import Options
from ..config.search import Search
from ..config.settings import Settings
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.plans import Plan
from ..records.snapshot import Snapshot
from ..runtime.bundle import Program
from ..runtime.events import Finding, Status
from ..runtime.frameworks import Framework
from ..runtime.spaces import Point
from .runners import Execution, StepRunner, TrialRunner
from .specs import Placement, SpecRequest

if TYPE_CHECKING:  # the run of a cell has no use for these
    from ..manifests.checks import Context
    from ..manifests.document import Diagnosis, Document

# Draws up to so many points of a search, without seeing any result.
SamplePoints = Callable[[Search, int], list[Point]]


class Image(enum.Enum):
    """Who has chosen the image that a job runs in."""

    NAMED = "named"  # the user
    INHERITED = "inherited"  # it is that of the notebook's own pod
    DEFAULT = "default"  # it is the framework's


class Backend(abc.ABC):
    """A place where runs run. It holds no state, so any process can make one."""

    name: str  # as `--on` spells it
    engines: Sequence[str]  # the values of `Plan.engine` that it carries out
    settling_seconds: float  # how long a new recorder needs to tell a lasting problem

    def check_options(self, options: Options, settings: Settings) -> None:  # noqa: B027
        """Raise if the options of a new run ask for something that only another back end has."""

    @abc.abstractmethod
    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Finding]]:
        """Return what would be started and the findings about it, with no side effects."""

    def image_of(self, options: Options, plan: Plan) -> Image | None:
        """Tell where a planned job's image comes from, or None if it has our own packages."""
        return None

    @abc.abstractmethod
    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the documents that `--dry-run` prints. `contents` names what is in the bundle."""

    @abc.abstractmethod
    def for_this_machine(self, plan: Plan, options: Options) -> Plan:
        """Return the plan of a job from another home folder, as this user would have made it."""

    def warm_up(self, home: Home, framework: Framework, settings: Settings) -> None:  # noqa: B027
        """Begin what a job of this framework would wait for, though none has been asked for."""

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:  # noqa: B027
        """Begin any slow groundwork, while the bundle is being stored."""

    def submit(self, home: Home, folder: RunFolder, record: Record) -> None:  # noqa: B027
        """Do what cannot be left to the recorder, as this machine may be switched off."""

    @abc.abstractmethod
    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution:
        """Return what carries out a job."""

    @abc.abstractmethod
    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        """Return what runs the trials of a search."""

    @abc.abstractmethod
    def step_runner(self, home: Home, folder: RunFolder, record: Record) -> StepRunner:
        """Return what runs the steps of a pipeline."""

    def check_can_stop(self, record: Record, parent: Record | None, status: Status) -> None:  # noqa: B027
        """Raise if the run cannot be stopped. `parent` is the search or pipeline that it is in."""

    @abc.abstractmethod
    def stacks(
        self, folder: RunFolder, record: Record, engine: str, replicas: list[str]
    ) -> dict[str, str]:
        """Return the Python stacks of these running replicas of a job, or why one has none.

        `engine` is the one that the job has now. Only those who may run code in it may ask.
        """

    def discard(self, home: Home, folder: RunFolder, record: Record) -> None:  # noqa: B027
        """Remove what a run that has ended still has outside its folder."""

    @abc.abstractmethod
    def place(self, document: Document, request: SpecRequest) -> Placement:
        """Return how a spec that the user brings would run here."""

    @abc.abstractmethod
    def diagnose(self, options: Options) -> Iterator[Diagnosis]:
        """Tell the doctor whether runs would find what they need here."""

    @abc.abstractmethod
    def clean(self, home: Home) -> str:
        """End what is kept warm for this home folder. Return a sentence about it, or ""."""


class ListedRun(Protocol):
    """A run that a back end has, whoever started it."""

    name: str
    job: str
    engine: str
    status: Status
    created: float
    finished: float | None

    def as_snapshot(self) -> Snapshot:
        """Return as much as is known without following it."""


class RunDirectory(Protocol):
    """The runs that a back end has."""

    def runs(self) -> Sequence[ListedRun]:
        """Return them all, newest first."""

    def find(self, name: str) -> ListedRun | None:
        """Return the run of that name, or else the latest of the job of that name."""

    def adopt(self, home: Home, listed: Any) -> RunFolder:
        """Give a run from `runs` or `find` a folder in the home folder, so it can be followed."""


class RemoteBackend(Backend):
    """A back end that others share, and that goes on while this machine is off."""

    @abc.abstractmethod
    def is_configured(self, options: Options) -> bool:
        """Tell whether this machine knows where the back end is, without contacting it."""

    @abc.abstractmethod
    def directory(
        self, options: Options, *, watched: bool, is_asked_for: bool
    ) -> RunDirectory | None:
        """Return the directory of its runs, which keeps itself current if `watched`.

        Return None if the back end is out of reach, unless the user has asked for it.
        """

    @abc.abstractmethod
    def fetch_spec(self, plan: Plan, context: Context) -> Any:
        """Return the spec of a foreign run, or None. Add what its checks need to `context`."""

    @abc.abstractmethod
    def plan_pipeline(
        self,
        draft: Record,
        sample: SamplePoints,
        *,
        cron: Cron | None,
        is_forced: bool,
        is_dry_run: bool,
    ) -> Plan:
        """Return the plan under which it drives the pipeline itself. Raise if it cannot.

        The draft has a `PipelinePlan`, whose steps have no points yet.
        """

    @abc.abstractmethod
    def starts_runs_of(self, schedule: Record) -> bool:
        """Tell whether it starts the schedule's runs. A Jupyter server starts those of others."""

    @abc.abstractmethod
    def set_paused(self, schedule: Record, is_paused: bool) -> None:
        """Pause or resume a schedule whose runs it starts."""

    @abc.abstractmethod
    def runs_of(self, schedule: Record) -> tuple[RunDirectory, Sequence[ListedRun]]:
        """Return the runs that it has started for a schedule, and the directory that lists them."""
