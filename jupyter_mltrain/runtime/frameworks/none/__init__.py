"""Plain Python: a job that is set up for no framework."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..base import Framework, Session, python_image
from ..tensorflow import environment

if TYPE_CHECKING:
    from ...bundle import Bundle
    from ...job import Job


class NoFramework(Framework):
    """Describes a job that runs plain Python."""

    name = "none"
    title = "Python"
    workloads = ("tfjob", "job")

    def __init__(self, frameworks: Sequence[Framework]) -> None:
        # One that its own name does not select, such as JAX, is at home in a plain job.
        self._alternatives = [each for each in frameworks if each.is_named_in({each.module})]

    def default_image(self, with_gpus: bool) -> str:
        return python_image()

    def environment(self, job: Job) -> dict[str, str]:
        """Set TF_CONFIG, which plain code reads to find its peers, as it would in a TFJob."""
        return environment.variables(job)

    def start_session(self, job: Job, bundle: Bundle, below: Session) -> Session:
        return _PlainSession(job, self._alternatives)


class _PlainSession(Session):
    """Reports a framework that the code imported although the job was not set up for it."""

    def __init__(self, job: Job, alternatives: list[Framework]) -> None:
        self._job = job
        self._alternatives = alternatives

    def finish(self) -> None:
        imported = [each for each in self._alternatives if each.module in sys.modules]
        if imported and self._job.replica.world_size > 1:
            self._job.finding(
                "separate-copies",
                f"The code imported {imported[0].title}, but the job was not set up for "
                "it. If the workers trained a model, each trained its own copy, and only the "
                "chief's comes back.",
                f"Add `--framework {imported[0].name}`.",
            )
