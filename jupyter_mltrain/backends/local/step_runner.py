"""Starts the steps of a pipeline in the folder that it was started in, even after a rename."""

from __future__ import annotations

from dataclasses import replace

from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import LocalPlan
from ...runtime.events import Outcome
from ..direct import DirectStepRunner
from ..runners import Execution, TrialRunner
from .working_folder import PlanFolders


class LocalStepRunner(DirectStepRunner):
    """Follows the working folders of the steps that run on this machine."""

    def __init__(self, home: Home, pipeline: Record, *, outlives_recorder: bool) -> None:
        super().__init__(home, outlives_recorder=outlives_recorder)
        plans = [work.plan for step in pipeline.steps for _, work in step.works()]
        self._folders = PlanFolders(plan for plan in plans if isinstance(plan, LocalPlan))

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return super().execute(folder, self._followed(record))

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        return super().trial_runner(folder, self._followed(record))

    def release(self, outcome: Outcome | None) -> None:
        self._folders.close()

    def _followed(self, record: Record) -> Record:
        if isinstance(record.plan, LocalPlan):
            return replace(record, plan=self._folders.followed(record.plan))
        return record
