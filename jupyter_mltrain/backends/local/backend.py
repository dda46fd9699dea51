"""The back end that runs replicas as processes on this machine."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.job import JobSpec
from ...config.options import DIRECT, LOCAL, OPTUNA, Options
from ...config.settings import Settings
from ...errors import Error
from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import LocalPlan, Plan
from ...runtime.bundle import Program
from ...runtime.events import Finding
from ...runtime.frameworks import Framework
from ...runtime.supervision import stack_requests
from ..base import Backend
from ..runners import Execution, StepRunner, TrialRunner
from ..specs import Placement, SpecRequest
from . import warm
from .execution import LocalExecution
from .planner import plan_job
from .step_runner import LocalStepRunner
from .trial_runner import LocalTrialRunner

if TYPE_CHECKING:  # the run of a cell has no use for these
    from ...manifests.document import Diagnosis, Document


class LocalBackend(Backend):
    """Runs jobs and searches here, and drives the pipelines whose steps the recorder starts."""

    name = LOCAL
    engines = (LOCAL, DIRECT)  # a direct pipeline has nothing of its own on a cluster
    settling_seconds = 1

    def check_options(self, options: Options, settings: Settings) -> None:
        is_given = options.engine != settings["engine"]  # a default may be meant for the cluster
        if is_given and options.engine not in (LOCAL, OPTUNA, DIRECT):
            message = f"`--engine {options.engine}` needs a cluster, and this run is local."
            hint = "Add `--on cluster`, or leave `--engine` out."
            raise Error("engine-unavailable", message, hint)

    def plan(self, spec: JobSpec, settings: Settings) -> tuple[Plan, list[Finding]]:
        return plan_job(spec, settings)

    def describe(self, record: Record, contents: dict[str, Any]) -> list[dict[str, Any]]:
        plan = LocalPlan.of(record.plan).for_dry_run()
        settings = {"env": record.options["env"], "parameters": record.parameters}
        return [{"kind": record.kind, "name": record.name, **plan, **settings, **contents}]

    def for_this_machine(self, plan: Plan, options: Options) -> Plan:
        local_plan = LocalPlan.of(plan)
        workdir = Path(local_plan.workdir)
        if not (workdir.is_dir() and workdir.stat().st_uid == os.getuid()):
            workdir = Path.cwd()
        own = [path for path in local_plan.import_path if Path(path).is_relative_to(workdir)]
        import_path = list(dict.fromkeys([*own, str(workdir), *map(os.path.abspath, sys.path)]))
        return replace(
            local_plan, workdir=str(workdir), python=sys.executable, import_path=import_path
        )

    def prepare(self, home: Home, plan: Plan, program: Program) -> None:
        local_plan = LocalPlan.of(plan)
        if local_plan.warm_idle:
            warm.Server.of(home, local_plan, program).connect().close()

    def warm_up(self, home: Home, framework: Framework, settings: Settings) -> None:
        if idle_seconds := warm.idle_seconds(settings, has_gpus=bool(settings["gpus"])):
            warm.Server(home, framework.name, {}, idle_seconds).connect().close()

    def execute(self, home: Home, folder: RunFolder, record: Record) -> Execution:
        return LocalExecution(home, folder, record)

    def trial_runner(self, home: Home, folder: RunFolder, record: Record) -> TrialRunner:
        return LocalTrialRunner(home, folder, LocalPlan.of(record.plan))

    def step_runner(self, home: Home, folder: RunFolder, record: Record) -> StepRunner:
        return LocalStepRunner(home, record, outlives_recorder=record.plan.engine == DIRECT)

    def stacks(
        self, folder: RunFolder, record: Record, engine: str, replicas: list[str]
    ) -> dict[str, str]:
        ask = functools.partial(stack_requests.ask, folder.scratch, token=record.token)
        with ThreadPoolExecutor(len(replicas)) as pool:
            return dict(zip(replicas, pool.map(ask, replicas), strict=True))

    def place(self, document: Document, request: SpecRequest) -> Placement:
        from .applied import LocalPlacement

        return LocalPlacement(document, request)

    def clean(self, home: Home) -> str:
        return f"Warm servers stopped: {warm.stop_all(home)}."

    def diagnose(self, options: Options) -> Iterator[Diagnosis]:
        from . import machine_checks

        return machine_checks.diagnose()
