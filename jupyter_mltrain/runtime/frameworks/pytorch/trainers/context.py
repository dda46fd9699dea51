"""What the adapters of all libraries share in one process."""

from __future__ import annotations

import weakref
from typing import Any

from ....job import Job
from ...fits import Fits
from .group import Group
from .reporting import Reporter


class Context:
    """Holds the job, its reports and its checkpoints, and knows which objects are set up for it."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.group = Group(job)
        self.reporter = Reporter(job)
        self.fits = Fits(job)
        self.may_distribute = job.launch.config.strategy != "none"
        self.distributes = self.may_distribute and job.replica.world_size > 1
        self._set_up: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def note_set_up(self, value: Any) -> None:
        self._set_up[id(value)] = value

    def is_set_up(self, value: Any) -> bool:
        """Tell whether an object was set up in this process, and not in the notebook."""
        return id(value) in self._set_up
