"""Runs each step of a pipeline as a run of its own, on the back end that its plan is for."""

from __future__ import annotations

import time

from ..errors import OUT_OF_TOUCH, Error
from ..records.folder import Record, RunFolder
from ..runtime.events import Finding
from . import registry
from .base import Backend
from .runners import Execution, NotStarted, StepRunner, TrialRunner


class DirectStepRunner(StepRunner):
    """Submits each step to its back end, when the recorder finds that it is due."""

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return self._submit(folder, record).execute(self._home, folder, record)

    def trial_runner(self, folder: RunFolder, record: Record) -> TrialRunner:
        return self._submit(folder, record).trial_runner(self._home, folder, record)

    def _submit(self, folder: RunFolder, record: Record) -> Backend:
        """Submit a step once, waiting while its back end is out of reach. Return the back end."""
        backend = registry.of_plan(record.plan)
        while not folder.submitted_file.exists():
            try:
                backend.submit(self._home, folder, record)
                folder.mark_submitted()
                self.blocking_findings = []
            except Error as error:
                if error.code not in OUT_OF_TOUCH or folder.stop_file.exists():
                    raise NotStarted(error.code, error.message, error.hint) from None
                self.blocking_findings = [Finding(error.code, error.message, "It keeps trying.")]
                time.sleep(1)
        return backend
