"""The back end that runs replicas as processes on this machine."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...config.job import JobSpec
from ...config.options import DIRECT, LOCAL, Options
from ...config.settings import Settings
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...runtime import event_stream
from ...runtime.bundle import Program
from ..base import Backend
from ..direct import DirectStepRunner
from ..runners import Execution, Plan, StepRunner, TrialRunner
from ..specs import Placement, SpecRequest
from . import warm
from .execution import LocalExecution
from .planner import plan_job
from .trial_runner import LocalTrialRunner

if TYPE_CHECKING:  # the run of a cell has no use for these
    from ...manifests.document import Diagnosis, Document

_NOT_SHOWN = ("import_path", "preload")


class LocalBackend(Backend):
    name = LOCAL
    engines = (LOCAL, DIRECT)  # a direct pipeline has nothing of its own on a cluster
    settling_seconds = 1

    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[event_stream.Event]]:
        return plan_job(spec, settings)

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        plan = {key: value for key, value in record.plan.items() if key not in _NOT_SHOWN}
        settings = {"env": record.options["env"], "parameters": record.parameters}
        return [{"kind": record.kind, "name": record.name, **plan, **settings, **contents}]

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:
        if plan["warm_idle"]:
            warm.Server(home, plan, program).connect().close()

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution:
        return LocalExecution(home, folder, record)

    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        return LocalTrialRunner(home)

    def step_runner(self, home: Home, folder: RunFolder, record: Record) -> StepRunner:
        return DirectStepRunner(home, outlives_recorder=record.plan["engine"] == DIRECT)

    def place(self, document: Document, request: SpecRequest) -> Placement:
        from .applied import LocalPlacement

        return LocalPlacement(document, request)

    def clean(self, home: Home) -> str:
        return f"Warm servers stopped: {warm.stop_all(home)}."

    def diagnose(self, options: Options) -> Iterator[Diagnosis]:
        from . import machine_checks

        return machine_checks.diagnose()
